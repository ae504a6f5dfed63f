#include "os/systemd/loop_monitor.h"
#include "os/systemd/sender.h"
#include <gyre/future.h>
#include <gyre/group.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* The loops' timers are not aligned, so two pings can be up to two intervals apart. */
enum { PINGS_PER_TIMEOUT = 4 };
enum { MAX_STATE_SIZE = 64 };

static size_t get_notifier_size(size_t monitor_count) {
    return sizeof(gyre_systemd_notifier) + monitor_count * sizeof(gyre__loop_monitor);
}

void gyre__notifier_release(gyre_systemd_notifier *notifier) {
    if (!gyre__refcount_decrement(&notifier->refcount)) return;
    for (size_t i = 0; i < notifier->monitor_count; i++)
        gyre_loop_release_weak(notifier->monitors[i].loop);
    pthread_mutex_destroy(&notifier->lock);
    gyre_buffer_pool_free(notifier->pool, notifier, get_notifier_size(notifier->monitor_count));
}

/* This and the next three functions require `lock`. */
static int send_state(gyre_systemd_notifier *self, const char *state) {
    return gyre__notifier_send(self, state, GYRE__NOTIFIER_MAX_BACKLOG);
}

/* `main_pid` is 0 to leave the main process as it is. */
static int send_ready(gyre_systemd_notifier *self, pid_t main_pid) {
    char state[MAX_STATE_SIZE] = "READY=1";
    if (main_pid) (void)snprintf(state, sizeof state, "MAINPID=%d\nREADY=1", (int)main_pid);
    return send_state(self, state);
}

static int send_reloading(gyre_systemd_notifier *self) {
    struct timespec now;
    char state[MAX_STATE_SIZE];
    clock_gettime(CLOCK_MONOTONIC, &now);
    (void)snprintf(state, sizeof state, "RELOADING=1\nMONOTONIC_USEC=%" PRId64,
                   (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000);
    return send_state(self, state);
}

static int send_stopping(gyre_systemd_notifier *self) {
    if (self->is_stopping) return 0;
    int error = send_state(self, "STOPPING=1");
    self->is_stopping = !error;
    return error;
}

/* A new process that fails before it is ready must not stop the old process's service. */
void gyre__notifier_on_shutdown(gyre_systemd_notifier *notifier) {
    pthread_mutex_lock(&notifier->lock);
    int error = notifier->is_ready ? send_stopping(notifier) : 0;
    pthread_mutex_unlock(&notifier->lock);
    gyre__notifier_log_error(notifier, error);
}

/* The old process sends MAINPID before it can exit, or systemd would stop the service. */
static void on_handover_event(void *arg, gyre_handover_event event, pid_t pid) {
    gyre_systemd_notifier *self = arg;
    int error = 0;
    pthread_mutex_lock(&self->lock);
    if (event == GYRE_HANDOVER_COMMITTED) {
        error = send_ready(self, pid);
        self->is_enabled = false;
    } else if (self->is_ready && !self->is_stopping) {
        error = event == GYRE_HANDOVER_STARTED ? send_reloading(self) : send_ready(self, 0);
    }
    pthread_mutex_unlock(&self->lock);
    gyre__notifier_log_error(self, error);
}

static void on_handover_completed(void *notifier, gyre_future *) {
    gyre__notifier_release(notifier);
}

static int observe_handover(gyre_systemd_notifier *self, gyre_handover *handover) {
    gyre__refcount_increment(&self->refcount);
    int error = gyre_future_listen(gyre_handover_replaced(handover), on_handover_completed, self);
    if (error) gyre__notifier_release(self);
    return error ? error : gyre_handover_set_observer(handover, on_handover_event, self);
}

int gyre_systemd_notify(gyre_systemd_notifier *notifier, const char *state) {
    gyre__validator validator = {.function = __func__};
    if (!state || !*state) {
        gyre__validator_fail(&validator, "state is %s", state ? "empty" : "NULL");
        return gyre__validator_report(&validator, notifier->monitors[0].loop);
    }
    pthread_mutex_lock(&notifier->lock);
    int error = gyre__notifier_send(notifier, state, GYRE__NOTIFIER_MAX_USER_BACKLOG);
    pthread_mutex_unlock(&notifier->lock);
    return error;
}

int gyre_systemd_notify_ready(gyre_systemd_notifier *notifier) {
    pthread_mutex_lock(&notifier->lock);
    notifier->is_ready = notifier->may_ping = true;
    int error = send_ready(notifier, notifier->has_handover ? getpid() : 0);
    pthread_mutex_unlock(&notifier->lock);
    return error;
}

int gyre_systemd_notify_reloading(gyre_systemd_notifier *notifier) {
    pthread_mutex_lock(&notifier->lock);
    int error = send_reloading(notifier);
    pthread_mutex_unlock(&notifier->lock);
    return error;
}

int gyre_systemd_notify_stopping(gyre_systemd_notifier *notifier) {
    pthread_mutex_lock(&notifier->lock);
    int error = send_stopping(notifier);
    pthread_mutex_unlock(&notifier->lock);
    return error;
}

/* Returns the group's loops, then `options->loop`, and then null. */
static gyre_loop *get_loop(const gyre_systemd_options *options, size_t index) {
    size_t group_size = options->group ? gyre_group_size(options->group) : 0;
    if (index < group_size) return gyre_group_loop(options->group, index);
    return index == group_size ? options->loop : nullptr;
}

static int64_t resolve_ping_interval(gyre__validator *validator,
                                     const gyre_systemd_options *options,
                                     const gyre__systemd_environment *environment) {
    bool has_watchdog = environment->watchdog_timeout &&
                        (options->handover || !environment->is_watchdog_for_other_process);
    int64_t timeout =
        gyre__resolve_optional(validator, "watchdog_timeout", options->watchdog_timeout,
                               has_watchdog ? environment->watchdog_timeout : GYRE_OFF, 0);
    return timeout > 0 ? GYRE__MAX(timeout / PINGS_PER_TIMEOUT, GYRE_MS(1)) : 0;
}

static gyre_systemd_notifier *create_notifier(const gyre_systemd_options *options,
                                              const gyre__systemd_environment *environment,
                                              int64_t ping_interval) {
    size_t monitor_count = 1;
    while (get_loop(options, monitor_count)) monitor_count++;
    gyre_buffer_pool *pool = gyre_loop_buffers(get_loop(options, 0));
    gyre_systemd_notifier *self = gyre_buffer_pool_allocate(pool, get_notifier_size(monitor_count));
    if (!self) return nullptr;
    *self = (gyre_systemd_notifier){.pool = pool,
                                    .environment = *environment,
                                    .ping_interval = ping_interval,
                                    .has_handover = options->handover,
                                    .fd = -1,
                                    .may_ping = !options->handover ||
                                                !environment->is_watchdog_for_other_process,
                                    .monitor_count = monitor_count};
    gyre__refcount_init(&self->refcount, 1);
    STAILQ_INIT(&self->backlog);
    pthread_mutex_init(&self->lock, nullptr);
    for (size_t i = 0; i < monitor_count; i++)
        self->monitors[i] = (gyre__loop_monitor){
            .notifier = self, .loop = gyre_loop_retain_weak(get_loop(options, i))};
    return self;
}

static int start_notifier(gyre_systemd_notifier *self, gyre_handover *handover) {
    self->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (self->fd < 0) return -errno;
    self->is_enabled = true;
    while (self->started_count < self->monitor_count) {
        int error = gyre__loop_monitor_start(&self->monitors[self->started_count]);
        if (error) return error;
        self->started_count++;
    }
    return handover ? observe_handover(self, handover) : 0;
}

int gyre_systemd_notifier_new_sized(const gyre_systemd_options *user_options, size_t size,
                                    gyre_systemd_notifier **notifier) {
    gyre_systemd_options options;
    gyre__validator validator = {.function = "gyre_systemd_notifier_new"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    if (!options.group && !options.loop)
        gyre__validator_fail(&validator, "group and loop are both NULL; expected at least one");
    gyre__systemd_environment environment = gyre__systemd_read_environment(&validator);
    int64_t ping_interval = resolve_ping_interval(&validator, &options, &environment);
    int error = gyre__validator_report(&validator, get_loop(&options, 0));
    if (error) return error;
    gyre_systemd_notifier *self = create_notifier(&options, &environment, ping_interval);
    if (!self) return -ENOMEM;
    error = environment.address_size ? start_notifier(self, options.handover) : 0;
    if (error)
        gyre_systemd_notifier_free(self);
    else
        *notifier = self;
    return error;
}

void gyre_systemd_notifier_free(gyre_systemd_notifier *notifier) {
    if (!notifier) return;
    pthread_mutex_lock(&notifier->lock);
    notifier->is_enabled = false;
    pthread_mutex_unlock(&notifier->lock);
    /* The backlog is then empty, so no other thread uses `fd`. */
    gyre__notifier_flush(notifier);
    if (notifier->fd >= 0) close(notifier->fd);
    for (size_t i = 0; i < notifier->started_count; i++)
        gyre__loop_monitor_request_stop(&notifier->monitors[i]);
    gyre__notifier_release(notifier);
}
