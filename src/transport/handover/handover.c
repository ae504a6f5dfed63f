/* A handover is allocated together with its `replaced` future, and shares that future's reference
 * count. The user's thread owns it until gyre_handover_ready. Then only the loop's thread uses it,
 * and the loop holds a reference until on_completed. */
#include "base/os.h"
#include "executor/future/free_list.h"
#include "executor/loop/thread.h"
#include "transport/datagram/open.h"
#include "transport/handover/socket_table.h"
#include "util/validator.h"
#include <gyre/deadline.h>
#include <gyre/handover.h>
#include <gyre/services.h>
#include <gyre/task.h>
#include <gyre/timer.h>
#include <stdio.h>
#include <unistd.h>

static constexpr int64_t DEFAULT_TIMEOUT = GYRE_SECONDS(30);
static constexpr int64_t ACCEPT_BACKOFF = GYRE_MS(100);
enum { BACKLOG = 16 };

struct gyre_handover {
    gyre_future replaced;
    gyre__listener completion_listener;
    int64_t timeout, drain_timeout;
    int listener_fd, old_process_fd, new_process_fd; /* or -1 */
    bool is_ready;                                   /* for the user's thread */
    gyre_watcher *watcher;  /* on `new_process_fd` if that is open, else on `listener_fd` */
    gyre_deadline deadline; /* for the new process to become ready */
    gyre_timer backoff_timer;
    gyre_handover_fn observer; /* or null */
    void *observer_arg;
    pid_t new_pid;
    gyre__listener_set inherited;
    gyre__socket_table sockets;
};

static void retain_handover(gyre_handover *self) {
    gyre_future_retain(&self->replaced);
}

static void release_handover(gyre_handover *self) {
    gyre_future_release(&self->replaced);
}

static void close_if_open(int *fd) {
    if (*fd >= 0) gyre__os->close(*fd);
    *fd = -1;
}

static void release_resources(gyre_handover *self) {
    if (self->listener_fd >= 0)
        gyre__endpoint_close(self->listener_fd, &self->sockets.handover_file);
    self->listener_fd = -1;
    close_if_open(&self->old_process_fd);
    gyre__listener_set_close(&self->inherited);
    gyre__socket_table_clear(&self->sockets);
}

static void complete_handover(gyre_handover *self, int status) {
    gyre__future_complete(&self->replaced, status, (gyre_value){});
}

/* A completed future's listeners may already have freed `observer_arg`. */
static void notify_observer(gyre_handover *self, gyre_handover_event event) {
    if (self->observer && gyre_future_status(&self->replaced) == GYRE_EPENDING)
        self->observer(self->observer_arg, event, self->new_pid);
}

static void stop_waiting(gyre_handover *self) {
    gyre_deadline_stop(&self->deadline);
    gyre_timer_stop(&self->backoff_timer);
    gyre_watcher_free(self->watcher);
    self->watcher = nullptr;
}

static void on_readable(void *arg, int status, unsigned events);

static int watch_fd(gyre_handover *self, int fd) {
    return gyre_watcher_new(self->replaced.loop, fd, GYRE_READABLE, on_readable, self,
                            &self->watcher);
}

/* An immediate retry could spin, for example after EMFILE. */
static void log_failure_and_back_off(gyre_handover *self, const char *reason) {
    gyre_loop_log_limited(self->replaced.loop, GYRE_LOG_WARNING,
                          "handover failed, and this process continues to serve: %s", reason);
    if (gyre_timer_start(&self->backoff_timer, ACCEPT_BACKOFF)) complete_handover(self, -ECANCELED);
}

static void wait_for_new_process(gyre_handover *self) {
    int error = watch_fd(self, self->listener_fd);
    if (error) log_failure_and_back_off(self, gyre_strerror(error));
}

/* For a new process that has received the sockets. */
static void commit_or_abort(gyre_handover *self, const char *failure_reason) {
    bool is_committed = gyre__handover_receive_ready(self->new_process_fd);
    close_if_open(&self->new_process_fd);
    notify_observer(self, is_committed ? GYRE_HANDOVER_COMMITTED : GYRE_HANDOVER_ABORTED);
    if (is_committed) {
        gyre__socket_table_drain(&self->sockets, self->drain_timeout);
        complete_handover(self, 0);
    } else {
        gyre__socket_table_set_shared(&self->sockets, false);
        log_failure_and_back_off(self, failure_reason);
    }
}

static int send_sockets(gyre_handover *self) {
    gyre__listener_set listeners = {};
    gyre__socket_table_set_shared(&self->sockets, true);
    int error = gyre__socket_table_export(&self->sockets, self->listener_fd, &listeners);
    if (!error) error = gyre__handover_send_listeners(self->new_process_fd, &listeners);
    gyre__listener_set_close(&listeners);
    if (error) gyre__socket_table_set_shared(&self->sockets, false);
    return error;
}

static void accept_new_process(gyre_handover *self) {
    self->new_process_fd =
        accept4(self->listener_fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    int error = self->new_process_fd < 0 ? -errno : send_sockets(self);
    if (error) {
        /* Ignore anything sent by a peer that did not receive the sockets. */
        close_if_open(&self->new_process_fd);
        log_failure_and_back_off(self, gyre_strerror(error));
        return;
    }
    self->new_pid = gyre__handover_get_peer_pid(self->new_process_fd);
    notify_observer(self, GYRE_HANDOVER_STARTED);
    error = watch_fd(self, self->new_process_fd);
    if (!error) error = gyre_deadline_start(&self->deadline, self->timeout);
    if (!error) return;
    stop_waiting(self);
    commit_or_abort(self, gyre_strerror(error));
}

static void on_readable(void *arg, int status, unsigned) {
    gyre_handover *self = arg;
    stop_waiting(self);
    if (status)
        complete_handover(self, status);
    else if (self->new_process_fd >= 0)
        commit_or_abort(self, "the new process disconnected before it was ready");
    else
        accept_new_process(self);
}

static void on_timeout(void *arg, int status) {
    gyre_handover *self = arg;
    stop_waiting(self);
    if (status)
        complete_handover(self, status);
    else if (self->new_process_fd >= 0)
        commit_or_abort(self, "the new process was not ready within the timeout");
    else
        wait_for_new_process(self);
}

static void on_completed(void *arg, gyre_future *) {
    gyre_handover *self = arg;
    stop_waiting(self);
    /* Closing without HANDOVER_ABORTED lets a new process that is still starting proceed. */
    close_if_open(&self->new_process_fd);
    release_resources(self);
    release_handover(self);
}

static void start_waiting(void *arg, int status) {
    gyre_handover *self = arg;
    gyre__future_attach(&self->replaced, &self->completion_listener, on_completed, self);
    if (status)
        complete_handover(self, status);
    else
        wait_for_new_process(self);
}

int gyre_handover_ready(gyre_handover *handover) {
    gyre_loop *loop = handover->replaced.loop;
    if (handover->is_ready) {
        gyre_loop_log(loop, GYRE_LOG_ERROR, "gyre_handover_ready: called twice for one handover");
        return -EINVAL;
    }
    handover->is_ready = true;
    int error =
        handover->old_process_fd >= 0 ? gyre__handover_send_ready(handover->old_process_fd) : 0;
    close_if_open(&handover->old_process_fd);
    gyre__listener_set_close(&handover->inherited);
    if (!error) gyre__socket_table_take_over(&handover->sockets, loop);
    retain_handover(handover);
    if (!error) error = gyre_loop_try_submit(loop, start_waiting, handover);
    if (!error) return 0;
    release_resources(handover);
    complete_handover(handover, error);
    release_handover(handover);
    return error;
}

int gyre_handover_set_observer(gyre_handover *handover, gyre_handover_fn fn, void *arg) {
    gyre__validator validator = {.function = __func__};
    if (handover->is_ready) gyre__validator_fail(&validator, "called after gyre_handover_ready");
    gyre__validate_not_null(&validator, "fn", fn);
    int error = gyre__validator_report(&validator, handover->replaced.loop);
    if (error || handover->observer) return error ? error : -EEXIST;
    handover->observer = fn;
    handover->observer_arg = arg;
    return 0;
}

/* `address` and `encoded_fd` are the user's options. Closes that descriptor on failure. */
static int validate_socket(gyre__validator *validator, const gyre_handover *self,
                           const char *address, int encoded_fd) {
    if (self->is_ready) gyre__validator_fail(validator, "called after gyre_handover_ready");
    if (self->sockets.count == GYRE__HANDOVER_MAX_SERVER_COUNT)
        gyre__validator_fail(validator, "the handover already has the maximum of %d sockets",
                             GYRE__HANDOVER_MAX_SERVER_COUNT);
    if (encoded_fd) gyre__validator_fail(validator, "fd is set; expected only address");
    gyre__validate_not_null(validator, "options->address", address);
    if (encoded_fd > 0) gyre__os->close(encoded_fd - 1);
    return gyre__validator_report(validator, self->replaced.loop);
}

/* Closes `inherited` if it was not used, and adds `entry` unless opening it failed with `error`. */
static int finish_entry(gyre_handover *self, const gyre__socket_entry *entry,
                        gyre__inherited_socket *inherited, int error) {
    close_if_open(&inherited->fd);
    if (!error) self->sockets.entries[self->sockets.count++] = *entry;
    return error;
}

int gyre_handover_server_sized(gyre_handover *handover, const gyre_server_options *user_options,
                               size_t size, const gyre_channel_options *channel_options,
                               size_t channel_options_size, size_t handler_size,
                               gyre_server **server) {
    gyre_server_options options;
    gyre__validator validator = {.function = "gyre_handover_server"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    int error = validate_socket(&validator, handover, options.address, options.fd);
    if (error) return error;
    gyre__socket_entry entry = {};
    (void)snprintf(entry.name, sizeof entry.name, "%s", options.address);
    gyre__inherited_socket inherited = gyre__socket_entry_inherit(&entry, &handover->inherited);
    error = gyre__server_new(&options, sizeof options, channel_options, channel_options_size,
                             handler_size, &inherited, &entry.server);
    if (!error) {
        gyre__server_retain(entry.server);
        *server = entry.server;
    }
    return finish_entry(handover, &entry, &inherited, error);
}

int gyre_handover_open_udp_sized(gyre_handover *handover, const gyre_udp_options *user_options,
                                 size_t size, const gyre_channel_options *channel_options,
                                 size_t channel_options_size, size_t handler_size,
                                 gyre_future **opened) {
    gyre_udp_options options;
    gyre__validator validator = {.function = "gyre_handover_open_udp"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    int error = validate_socket(&validator, handover, options.address, options.fd);
    if (error) return error;
    gyre__socket_entry entry = {};
    (void)snprintf(entry.name, sizeof entry.name, "udp %s %s", options.address,
                   options.peer ? options.peer : "");
    gyre__inherited_socket inherited = gyre__socket_entry_inherit(&entry, &handover->inherited);
    error = gyre__udp_open(&options, sizeof options, channel_options, channel_options_size,
                           handler_size, &inherited, &entry.datagram_handle, opened);
    return finish_entry(handover, &entry, &inherited, error);
}

static int acquire_listener(gyre_handover *self, const gyre_handover_options *options,
                            const gyre_address *address) {
    gyre__inherited_socket inherited = {.fd = -1};
    int result = gyre__handover_fetch_listeners(address, self->timeout, &self->inherited);
    /* A listener that closes resets its backlog. If the old process has exited, the second attempt
     * finds no listener, and this process starts as if it had connected later. */
    if (result == -ECONNRESET)
        result = gyre__handover_fetch_listeners(address, self->timeout, &self->inherited);
    if (result < 0 && result != -ENOENT) return result;
    self->sockets.has_old_process = result >= 0;
    if (result >= 0) {
        self->old_process_fd = result;
        inherited = gyre__listener_set_take(&self->inherited, 0);
    }
    gyre__endpoint_options endpoint = {.loop = options->loop,
                                       .function = "gyre_handover_new",
                                       .address = options->address,
                                       .bind.type = SOCK_SEQPACKET,
                                       .inherited = &inherited};
    self->listener_fd =
        gyre__endpoint_open(&endpoint, &(gyre_channel_options){}, &self->sockets.handover_file);
    close_if_open(&inherited.fd);
    if (self->listener_fd < 0) return self->listener_fd;
    return result < 0 && listen(self->listener_fd, BACKLOG) ? -errno : 0;
}

static int validate_options(gyre__validator *validator, gyre_handover_options *options,
                            gyre_address *address) {
    gyre__validate_not_null(validator, "options->loop", options->loop);
    GYRE__RESOLVE_TIMEOUT(validator, options, timeout, DEFAULT_TIMEOUT);
    GYRE__RESOLVE_TIMEOUT(validator, options, drain_timeout, GYRE_DEFAULT_SHUTDOWN_TIMEOUT);
    if (!gyre__validator_has_failed(validator)) {
        int error = gyre__parse_address_option(options->loop, validator->function, "address",
                                               options->address, address);
        if (error) return error;
        if (gyre_address_get_kind(address) != GYRE_ADDRESS_UNIX)
            gyre__validator_fail(validator, "address is \"%.120s\"; expected a Unix socket",
                                 options->address);
    }
    int error = gyre__validator_report(validator, options->loop);
    return error ? error : gyre__loop_ensure_started(options->loop, GYRE__LOOP_DRAINING);
}

static void dispose_handover(gyre_future *replaced) {
    release_resources(GYRE__CONTAINER(replaced, gyre_handover, replaced));
    gyre__future_delete(replaced, sizeof(gyre_handover));
}

int gyre_handover_new_sized(const gyre_handover_options *user_options, size_t size,
                            gyre_handover **handover) {
    static const gyre__future_vtable vtable = {.dispose = dispose_handover};
    gyre_handover_options options;
    gyre_address address;
    gyre__validator validator = {.function = "gyre_handover_new"};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    int error = validate_options(&validator, &options, &address);
    if (error) return error;
    gyre_handover *self =
        gyre__future_new(options.loop, sizeof *self, &vtable, GYRE__FUTURE_REFERENCE);
    if (!self) return -ENOMEM;
    self->timeout = options.timeout;
    self->drain_timeout = options.drain_timeout;
    self->listener_fd = self->old_process_fd = self->new_process_fd = -1;
    gyre_deadline_init_on_loop(&self->deadline, options.loop, on_timeout, self);
    gyre_timer_init(&self->backoff_timer, options.loop, on_timeout, self);
    error = acquire_listener(self, &options, &address);
    if (error)
        dispose_handover(&self->replaced);
    else
        *handover = self;
    return error;
}

gyre_future *gyre_handover_replaced(gyre_handover *handover) {
    return &handover->replaced;
}

void gyre_handover_free(gyre_handover *handover) {
    if (!handover) return;
    if (!handover->is_ready) release_resources(handover);
    gyre_future_cancel(&handover->replaced);
    release_handover(handover);
}
