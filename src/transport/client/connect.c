/* gyre_client_connect, with Happy Eyeballs (RFC 8305).
 *
 * The request is allocated together with its future. The calling thread initializes it. From
 * start_connect on, only the loop's thread uses it, and the loop holds a reference until
 * on_completed. */
#include "base/os.h"
#include "channel/options.h"
#include "executor/future/free_list.h"
#include "executor/loop/thread.h"
#include "executor/shutdown/hold.h"
#include "transport/client/address_candidates.h"
#include "transport/socket/socket.h"
#include "transport/socket/socket_channel.h"
#include "transport/stream/stream_channel.h"
#include "util/math.h"
#include "util/validator.h"
#include <gyre/deadline.h>
#include <gyre/services.h>
#include <gyre/task.h>
#include <gyre/timer.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <sys/ioctl.h>

static constexpr char FUNCTION_NAME[] = "gyre_client_connect";
static constexpr int64_t DEFAULT_TIMEOUT = GYRE_SECONDS(30);
static constexpr int64_t RESOLUTION_DELAY = GYRE_MS(50);
static constexpr int64_t ATTEMPT_DELAY = GYRE_MS(250);
static constexpr int64_t MIN_BACKLOG_RETRY_DELAY = GYRE_MS(1);
static constexpr int64_t MAX_BACKLOG_RETRY_DELAY = GYRE_MS(100);

typedef struct {
    gyre_future future;
    gyre__listener completion_listener;
    gyre__candidates candidates;
    gyre__list attempts;
    gyre_deadline deadline;
    gyre_timer attempt_timer; /* while this is active, no attempt starts */
    int64_t timeout, request_time, backlog_retry_delay;
    int error; /* the error with the highest priority so far */
    bool has_attempted, logs_failure;
    gyre_address local_address;
    gyre__channel_options channel_options;
} connect_request;

typedef struct {
    gyre__list link;
    connect_request *request;
    gyre__registration registration;
} connect_attempt;

/* Ranks errors by how informative they are. A missing address or route in one family says little
 * about why the server is unreachable. */
static int get_error_priority(int error) {
    switch (error) {
    case 0:
        return 0;
    case GYRE_EHOSTNOTFOUND:
        return 1;
    case GYRE_EDNS:
        return 2;
    case -EAFNOSUPPORT:
    case -EADDRNOTAVAIL:
    case -ENETUNREACH:
        return 3;
    default:
        return 4;
    }
}

static void record_error(connect_request *self, int error) {
    if (get_error_priority(error) > get_error_priority(self->error)) self->error = error;
}

/* Frees `attempt`, and returns its socket, which the caller then owns. */
static int detach_attempt(connect_attempt *attempt) {
    int fd = attempt->registration.io.fd;
    gyre__list_remove(&attempt->link);
    gyre__registration_stop(attempt->request->future.loop, &attempt->registration);
    gyre_buffer_pool_free(attempt->request->future.loop->buffers, attempt, sizeof *attempt);
    return fd;
}

static void stop_connect(connect_request *self) {
    gyre_deadline_stop(&self->deadline);
    gyre_timer_stop(&self->attempt_timer);
    gyre__candidates_clear(&self->candidates);
    while (!gyre__list_is_empty(&self->attempts))
        gyre__os->close(
            detach_attempt(GYRE__CONTAINER(self->attempts.next, connect_attempt, link)));
}

static void fail_connect(connect_request *self, int error) {
    stop_connect(self);
    gyre__complete_open_future(&self->future, error, nullptr);
}

static void complete_connect(connect_request *self, int fd) {
    stop_connect(self);
    if (gyre_promise_begin_completion(gyre__as_promise(&self->future))) {
        gyre__os->close(fd);
        return;
    }
    gyre_channel *channel = nullptr;
    int error = gyre__stream_open(self->future.loop, fd, &self->channel_options, &channel);
    gyre__complete_open_future(&self->future, error, channel);
}

static int bind_local_address(int fd, const gyre_address *address) {
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    if (!name) return 0;
    /* With port 0, connect selects the port, so one port can serve many peers. An explicit port may
     * still be in TIME_WAIT from an earlier connection. */
    if (name->sa_family != AF_UNIX && gyre_address_port(address))
        gyre__socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    else if (name->sa_family != AF_UNIX)
        gyre__socket_set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return gyre__os->bind(fd, name, size) ? -errno : 0;
}

static void on_attempt_ready(gyre__io *io, unsigned events);
static void on_attempt_finished(gyre__io *io, int error);

static int watch_attempt(connect_request *self, int fd) {
    /* An attempt never reads. It is GYRE__IO_STREAM because GYRE__IO_POLL would cost io_uring extra
     * system calls. */
    static const gyre__io_callbacks callbacks = {.on_ready = on_attempt_ready,
                                                 .on_unregistered = on_attempt_finished};
    gyre_loop *loop = self->future.loop;
    connect_attempt *attempt = gyre_buffer_pool_allocate(loop->buffers, sizeof *attempt);
    if (!attempt) return -ENOMEM;
    *attempt = (connect_attempt){
        .request = self,
        .registration.io = {
            .callbacks = &callbacks, .type = GYRE__IO_STREAM, .fd = fd, .interest = GYRE_WRITABLE}};
    int error = gyre__registration_start(loop, &attempt->registration);
    if (error)
        gyre_buffer_pool_free(loop->buffers, attempt, sizeof *attempt);
    else
        gyre__list_append(&self->attempts, &attempt->link);
    return error;
}

/* Returns 0 if the attempt is in progress or has connected. */
static int start_attempt(connect_request *self, const gyre_address *address) {
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    int fd = name ? gyre__socket_open(name->sa_family, SOCK_STREAM, &self->channel_options.values)
                  : GYRE_EADDRESS;
    if (fd < 0) return fd;
    int error = bind_local_address(fd, &self->local_address);
    if (!error && gyre__os->connect(fd, name, size)) error = -errno;
    if (!error) {
        complete_connect(self, fd);
        return 0;
    }
    if (error == -EINPROGRESS) error = watch_attempt(self, fd);
    if (error)
        gyre__os->close(fd);
    else
        gyre_timer_start(&self->attempt_timer, ATTEMPT_DELAY);
    return error;
}

/* No event tells a non-blocking Unix socket that the listener's backlog has space again. */
static void retry_after_full_backlog(connect_request *self) {
    self->backlog_retry_delay = gyre__next_backoff(
        self->backlog_retry_delay, MIN_BACKLOG_RETRY_DELAY, MAX_BACKLOG_RETRY_DELAY);
    gyre__candidates_queue_target(&self->candidates);
    gyre_timer_start(&self->attempt_timer, self->backlog_retry_delay);
}

/* Starts the next attempt, or fails the connect if no attempt or lookup remains. */
static void advance_connect(connect_request *self) {
    gyre_timer_stop(&self->attempt_timer);
    if (gyre__future_get_status(&self->future) != GYRE_EPENDING) return;
    for (gyre_address address; gyre__candidates_take(&self->candidates, &address);) {
        self->has_attempted = true;
        int error = start_attempt(self, &address);
        if (!error) return;
        if (error == -EAGAIN && gyre_address_get_kind(&address) == GYRE_ADDRESS_UNIX) {
            retry_after_full_backlog(self);
            return;
        }
        record_error(self, error);
    }
    if (gyre__list_is_empty(&self->attempts) &&
        !gyre__candidates_has_pending_lookup(&self->candidates))
        fail_connect(self, self->error);
}

static void on_attempt_finished(gyre__io *io, int error) {
    connect_attempt *attempt = GYRE__CONTAINER(io, connect_attempt, registration.io);
    connect_request *self = attempt->request;
    int fd = detach_attempt(attempt);
    if (!error) {
        complete_connect(self, fd);
        return;
    }
    gyre__os->close(fd);
    record_error(self, error);
    advance_connect(self);
}

static void on_attempt_ready(gyre__io *io, unsigned events) {
    int socket_error = 0;
    /* Writability without an error means connected, which saves a getsockopt. Pending input also
     * means connected: the channel delivers the input, and then the error. */
    if (events & (GYRE_IO_ERROR | GYRE_HANGUP) && !gyre__os->get_queued_bytes(io->fd, SIOCINQ))
        gyre__os->getsockopt(io->fd, SOL_SOCKET, SO_ERROR, &socket_error,
                             &(socklen_t){sizeof socket_error});
    on_attempt_finished(io, -socket_error);
}

static void on_lookup(void *arg, gyre_future *lookup) {
    connect_request *self = arg;
    int error = gyre__candidates_add(&self->candidates, lookup);
    record_error(self, error);
    if (!error && self->candidates.families[GYRE__FAMILY_IPV6].is_lookup_pending)
        gyre_timer_start(&self->attempt_timer, RESOLUTION_DELAY);
    else if (!self->has_attempted || !gyre_timer_is_active(&self->attempt_timer))
        advance_connect(self);
}

static void on_attempt_timer(void *self, int status) {
    if (!status) advance_connect(self);
}

static void on_deadline(void *arg, int status) {
    connect_request *self = arg;
    bool is_only_resolving = gyre__list_is_empty(&self->attempts) &&
                             gyre__candidates_has_pending_lookup(&self->candidates);
    record_error(self, GYRE_EDNS);
    fail_connect(self, status ? status : is_only_resolving ? self->error : -ETIMEDOUT);
}

static void on_completed(void *arg, gyre_future *future) {
    connect_request *self = arg;
    char text[GYRE_ADDRESS_TEXT_SIZE];
    int status = gyre__future_get_status(future);
    stop_connect(self);
    if (status && self->logs_failure)
        gyre_loop_log_limited(future->loop, GYRE_LOG_WARNING, "could not connect to %s: %s",
                              gyre_address_format(&self->candidates.target, text),
                              gyre_strerror(status));
    gyre__active_request_end(future->loop);
    gyre_future_release(future);
}

/* Time spent in the loop's task queue is not charged to the peer. As in gyre/deadline.h, that time
 * counts only with a custom clock. */
static int64_t get_remaining_timeout(const connect_request *self) {
    const gyre_loop *loop = self->future.loop;
    if (!loop->options.clock.now || self->timeout == GYRE_FOREVER) return self->timeout;
    return self->timeout - (gyre__loop_read_clock(loop) - self->request_time);
}

static void start_connect(void *arg, int status) {
    connect_request *self = arg;
    gyre__active_request_begin(self->future.loop);
    gyre__future_attach(&self->future, &self->completion_listener, on_completed, self);
    if (status || gyre_deadline_start(&self->deadline, get_remaining_timeout(self))) {
        fail_connect(self, -ECANCELED);
        return;
    }
    gyre__candidates_listen(&self->candidates, on_lookup, self);
    advance_connect(self);
}

static int parse_local_address(connect_request *self, const char *text) {
    int error = gyre__parse_address_option(self->future.loop, FUNCTION_NAME, "local_address", text,
                                           &self->local_address);
    if (error) return error;
    gyre_address_kind local_kind = gyre_address_get_kind(&self->local_address);
    gyre_address_kind target_kind = gyre_address_get_kind(&self->candidates.target);
    bool is_ip = local_kind == GYRE_ADDRESS_IPV4 || local_kind == GYRE_ADDRESS_IPV6;
    bool is_compatible = target_kind == GYRE_ADDRESS_NAME || target_kind == GYRE_ADDRESS_ANY
                             ? is_ip
                             : local_kind == target_kind;
    gyre__validator validator = {.function = FUNCTION_NAME};
    if (!is_compatible)
        gyre__validator_fail(
            &validator,
            "local_address is \"%.120s\"; expected an address of the same family as address", text);
    return gyre__validator_report(&validator, self->future.loop);
}

static int init_request(connect_request *self, const gyre_client_options *options) {
    gyre_loop *loop = options->loop;
    self->timeout = options->timeout;
    self->request_time = gyre__loop_read_clock(loop);
    gyre__list_init(&self->attempts);
    gyre_deadline_init_on_loop(&self->deadline, loop, on_deadline, self);
    gyre_timer_init(&self->attempt_timer, loop, on_attempt_timer, self);
    int error = gyre__parse_address_option(loop, FUNCTION_NAME, "address", options->address,
                                           &self->candidates.target);
    if (!error && options->local_address) error = parse_local_address(self, options->local_address);
    return error ? error
                 : gyre__candidates_start(&self->candidates, options,
                                          gyre_address_get_kind(&self->local_address));
}

static void dispose_request(gyre_future *future) {
    gyre__future_delete(future, sizeof(connect_request));
}

int gyre_client_connect_sized(const gyre_client_options *user_options, size_t size,
                              const gyre_channel_options *user_channel_options,
                              size_t channel_options_size, size_t handler_size,
                              gyre_future **connected) {
    static const gyre__future_vtable vtable = {.dispose = dispose_request};
    gyre_client_options options;
    gyre__validator validator = {.function = FUNCTION_NAME};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    gyre_loop *loop = options.loop;
    gyre__validate_not_null(&validator, "options->loop", loop);
    GYRE__RESOLVE_TIMEOUT(&validator, &options, timeout, DEFAULT_TIMEOUT);
    gyre__channel_options channel_options;
    gyre__channel_resolve_options(&validator, &channel_options, user_channel_options,
                                  channel_options_size, handler_size, false);
    int error = gyre__validator_report(&validator, loop);
    if (!error) error = gyre__loop_ensure_started(loop, GYRE__LOOP_QUIET_PERIOD);
    if (error) return error;
    /* One reference for the caller, and one for the loop. */
    connect_request *self =
        gyre__future_new(loop, sizeof *self, &vtable, 2 * GYRE__FUTURE_REFERENCE);
    if (!self) return -ENOMEM;
    self->logs_failure = !connected;
    self->channel_options = channel_options;
    error = init_request(self, &options);
    if (!error) error = gyre_loop_try_submit(loop, start_connect, self);
    if (error) {
        gyre__candidates_clear(&self->candidates);
        dispose_request(&self->future);
        return error;
    }
    gyre__future_return_or_release(&self->future, connected);
    return 0;
}
