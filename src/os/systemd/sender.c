#include "os/systemd/sender.h"

#include <gyre/services.h>
#include <poll.h>
#include <string.h>

enum { RETRY_INTERVAL_MS = 10, FLUSH_TIMEOUT_MS = 1000 };

struct gyre__notification {
    STAILQ_ENTRY(gyre__notification) link;
    char state[];
};

static size_t get_notification_size(const char *state) {
    return sizeof(struct gyre__notification) + strlen(state) + 1;
}

void gyre__notifier_log_error(gyre_systemd_notifier *notifier, int error) {
    if (error)
        gyre_loop_log(notifier->monitors[0].loop, GYRE_LOG_WARNING, "could not notify systemd: %s",
                      gyre_strerror(error));
}

/* The socket is not connected, so that it still works if systemd binds the address again. That is
 * also why no event reports space in the queue. */
int gyre__notifier_try_send(gyre_systemd_notifier *notifier, const char *state) {
    const gyre__systemd_environment *environment = &notifier->environment;
    ssize_t size =
        sendto(notifier->fd, state, strlen(state), MSG_NOSIGNAL,
               (const struct sockaddr *)&environment->address, environment->address_size);
    return size < 0 ? -errno : 0;
}

/* Requires `lock`. Stops at a full queue, unless `is_last_attempt`. Returns an error of a message
 * that was dropped, or 0. */
static int send_backlog(gyre_systemd_notifier *self, bool is_last_attempt) {
    int last_error = 0;
    while (!STAILQ_EMPTY(&self->backlog)) {
        struct gyre__notification *first = STAILQ_FIRST(&self->backlog);
        int error = gyre__notifier_try_send(self, first->state);
        if (error == -EAGAIN && !is_last_attempt) break;
        if (error) last_error = error == -EAGAIN ? -ETIMEDOUT : error;
        STAILQ_REMOVE_HEAD(&self->backlog, link);
        self->backlog_count--;
        gyre_buffer_pool_free(self->pool, first, get_notification_size(first->state));
    }
    return last_error;
}

void gyre__notifier_flush(gyre_systemd_notifier *notifier) {
    for (int waited_ms = 0;; waited_ms += RETRY_INTERVAL_MS) {
        pthread_mutex_lock(&notifier->lock);
        int error = send_backlog(notifier, waited_ms >= FLUSH_TIMEOUT_MS);
        bool is_empty = !notifier->backlog_count;
        pthread_mutex_unlock(&notifier->lock);
        gyre__notifier_log_error(notifier, error);
        if (is_empty) return;
        poll(nullptr, 0, RETRY_INTERVAL_MS);
    }
}

static void on_retry(void *arg, int status) {
    gyre_systemd_notifier *self = arg;
    pthread_mutex_lock(&self->lock);
    int error = send_backlog(self, false);
    bool has_backlog = self->backlog_count;
    bool is_retrying = has_backlog && !status &&
                       gyre_timer_start(&self->retry_timer, GYRE_MS(RETRY_INTERVAL_MS)) == 0;
    self->is_retrying = is_retrying;
    pthread_mutex_unlock(&self->lock);
    gyre__notifier_log_error(self, error);
    if (is_retrying) return;
    /* The loop is terminating, and the process may exit without freeing the notifier. */
    if (has_backlog) gyre__notifier_flush(self);
    gyre__notifier_release(self);
}

/* Requires `lock`. If no loop accepts the task, gyre_systemd_notifier_free sends the backlog. */
static void start_retrying(gyre_systemd_notifier *self) {
    for (size_t i = 0; i < self->monitor_count && !self->is_retrying; i++) {
        gyre_timer_init(&self->retry_timer, self->monitors[i].loop, on_retry, self);
        self->is_retrying = gyre_loop_try_submit(self->monitors[i].loop, on_retry, self) == 0;
        /* The task takes `lock` before it releases this reference. */
        if (self->is_retrying) gyre__refcount_increment(&self->refcount);
    }
}

int gyre__notifier_send(gyre_systemd_notifier *notifier, const char *state,
                        size_t max_backlog_count) {
    if (!notifier->is_enabled) return 0;
    int error = notifier->backlog_count ? -EAGAIN : gyre__notifier_try_send(notifier, state);
    if (error != -EAGAIN) return error;
    if (notifier->backlog_count >= max_backlog_count) return -ENOBUFS;
    struct gyre__notification *notification =
        gyre_buffer_pool_allocate(notifier->pool, get_notification_size(state));
    if (!notification) return -ENOMEM;
    memcpy(notification->state, state, strlen(state) + 1);
    STAILQ_INSERT_TAIL(&notifier->backlog, notification, link);
    notifier->backlog_count++;
    start_retrying(notifier);
    return 0;
}
