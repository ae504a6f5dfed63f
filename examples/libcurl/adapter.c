#include "libcurl/adapter.h"

#include "support/check.h"
#include <gyre/watcher.h>
#include <stdlib.h>

typedef struct {
    libcurl_adapter *adapter;
    gyre_watcher *watcher;
    int fd;
} watched_socket;

static void run_transfers(libcurl_adapter *self, int fd, int events) {
    int count;
    CURLMcode code = curl_multi_socket_action(self->multi, fd, events, &count);
    if (code) exit_with_error(1, "cannot run the transfers: %s", curl_multi_strerror(code));
    for (const CURLMsg *message; (message = curl_multi_info_read(self->multi, &count));) {
        const CURLMsg done = *message; /* Removing the transfer frees `message`. */
        curl_multi_remove_handle(self->multi, done.easy_handle);
        self->on_done(self->arg, done.easy_handle, done.data.result);
    }
}

static void on_ready(void *arg, int status, unsigned events) {
    const watched_socket *entry = arg;
    if (status) return;
    run_transfers(entry->adapter, entry->fd,
                  (events & GYRE_READABLE ? CURL_CSELECT_IN : 0) |
                      (events & GYRE_WRITABLE ? CURL_CSELECT_OUT : 0));
}

static void on_timer(void *self, int status) {
    if (!status) run_transfers(self, CURL_SOCKET_TIMEOUT, 0);
}

static void watch_socket(libcurl_adapter *self, int fd, unsigned interest) {
    watched_socket *entry = malloc(sizeof *entry);
    if (!entry) exit_with_error(1, "out of memory");
    *entry = (watched_socket){.adapter = self, .fd = fd};
    exit_on_error(gyre_watcher_new(self->loop, fd, interest, on_ready, entry, &entry->watcher),
                  "watch a socket");
    curl_multi_assign(self->multi, fd, entry);
}

/* libcurl may have closed `fd` before this call, and may have opened a socket with the same number.
 */
static int update_socket(CURL *, curl_socket_t fd, int action, void *self, void *socket_arg) {
    watched_socket *entry = socket_arg;
    unsigned interest = (action & CURL_POLL_IN ? GYRE_READABLE : 0U) |
                        (action & CURL_POLL_OUT ? GYRE_WRITABLE : 0U);
    if (action == CURL_POLL_REMOVE) {
        if (entry) gyre_watcher_free(entry->watcher);
        free(entry);
    } else if (entry) {
        exit_on_error(gyre_watcher_set_fd(entry->watcher, fd, interest), "watch a socket");
    } else {
        watch_socket(self, fd, interest);
    }
    return 0;
}

/* Starting the timer fails only when the loop is terminating, and no transfer can continue. */
static int update_timer(CURLM *, long timeout_ms, void *arg) {
    libcurl_adapter *self = arg;
    if (timeout_ms < 0)
        gyre_timer_stop(&self->timer);
    else
        gyre_timer_start(&self->timer, GYRE_MS(timeout_ms));
    return 0;
}

void libcurl_adapter_init(libcurl_adapter *self, gyre_loop *loop, libcurl_done_fn on_done,
                          void *arg) {
    *self =
        (libcurl_adapter){.multi = curl_multi_init(), .loop = loop, .on_done = on_done, .arg = arg};
    if (!self->multi) exit_with_error(1, "out of memory");
    gyre_timer_init(&self->timer, loop, on_timer, self);
    curl_multi_setopt(self->multi, CURLMOPT_SOCKETFUNCTION, update_socket);
    curl_multi_setopt(self->multi, CURLMOPT_SOCKETDATA, self);
    curl_multi_setopt(self->multi, CURLMOPT_TIMERFUNCTION, update_timer);
    curl_multi_setopt(self->multi, CURLMOPT_TIMERDATA, self);
}

void libcurl_adapter_destroy(libcurl_adapter *self) {
    curl_multi_cleanup(self->multi);
    gyre_timer_stop(&self->timer);
}
