#include "transport/server/acceptor.h"

#include "base/os.h"
#include "executor/loop/time_slice.h"
#include "transport/server/distribution.h"
#include "util/math.h"
#include <gyre/services.h>

static constexpr int64_t MIN_BACKOFF = GYRE_MS(10);
static constexpr int64_t MAX_BACKOFF = GYRE_SECONDS(1);
static constexpr int64_t STANDBY_INTERVAL = GYRE_MS(10);
enum { MAX_ACCEPTS_PER_EVENT = 16, MAX_CONSECUTIVE_ERRORS = 256, MAX_FINAL_ACCEPT_COUNT = 1 << 16 };

static gyre__server_shard *get_shard(gyre__io *io) {
    return GYRE__CONTAINER(io, gyre__server_shard, listener.io);
}

/* The listener stays readable after the error, so an immediate retry would spin. */
void gyre__acceptor_back_off(gyre__server_shard *shard, int error) {
    char text[GYRE_ADDRESS_TEXT_SIZE];
    if (!atomic_exchange(&shard->server->is_backing_off, true))
        gyre_loop_log_limited(
            shard->config.loop, GYRE_LOG_WARNING, "cannot accept on %s for now: %s",
            gyre_address_format(&shard->server->address, text), gyre_strerror(error));
    shard->backoff_delay = gyre__next_backoff(shard->backoff_delay, MIN_BACKOFF, MAX_BACKOFF);
    gyre_timer_start(&shard->retry_timer, shard->backoff_delay);
}

static bool is_full(const gyre_server *server) {
    return atomic_load(&server->slot_count) >= server->max_connections;
}

static bool reserve_slot(gyre_server *server) {
    size_t count = atomic_load(&server->slot_count);
    while (count < server->max_connections)
        if (atomic_compare_exchange_weak(&server->slot_count, &count, count + 1)) return true;
    return false;
}

/* EPOLLEXCLUSIVE wakes one loop for a connection. If another loop has reached max_connections
 * meanwhile, the woken loop cannot accept, and no other waiter, such as a server that shares the
 * listener, would be woken. */
static bool can_wait_exclusively(const gyre_server *server) {
    return server->max_connections == SIZE_MAX || server->shard_count == 1;
}

/* Every waiting loop is woken when a full server gets a free slot, and for each connection unless
 * the wait is exclusive. On io_uring no wait is exclusive: EPOLLEXCLUSIVE has no effect on an epoll
 * set that is itself polled. */
static bool wakes_every_loop(const gyre__server_shard *shard) {
    const gyre_server *server = shard->server;
    if (is_full(server)) return true;
    return !server->accept_on_all_loops &&
           (!can_wait_exclusively(server) ||
            gyre_loop_backend(shard->config.loop, nullptr) == GYRE_BACKEND_IO_URING);
}

static void enter_standby_if_redundant(gyre__server_shard *shard) {
    uint64_t accept_count = atomic_load(&shard->server->accepted_count);
    if (accept_count != shard->observed_accept_count &&
        atomic_load(&shard->server->last_acceptor) != shard && wakes_every_loop(shard))
        gyre_timer_start(&shard->standby_timer, STANDBY_INTERVAL);
    shard->observed_accept_count = accept_count;
}

static bool is_suspended(const gyre__server_shard *shard) {
    return gyre_timer_is_active(&shard->retry_timer) || gyre_timer_is_active(&shard->standby_timer);
}

void gyre__acceptor_update(gyre__server_shard *shard) {
    gyre_loop *loop = shard->config.loop;
    if (!is_suspended(shard)) enter_standby_if_redundant(shard);
    /* Set before `slot_count` is read, so that no released slot is missed. */
    atomic_store(&shard->is_waiting_for_slot, !is_suspended(shard));
    bool is_enabled = !is_suspended(shard) && !is_full(shard->server);
    if (is_enabled) atomic_store(&shard->is_waiting_for_slot, false);
    if (is_enabled == gyre__registration_is_active(&shard->listener)) return;
    gyre__registration_stop(loop, &shard->listener);
    int error = is_enabled ? gyre__registration_start(loop, &shard->listener) : 0;
    /* After GYRE_ESHUTDOWN, the loop is about to stop the shard. */
    if (error && error != GYRE_ESHUTDOWN) gyre__acceptor_back_off(shard, error);
}

/* accept(2) passes on errors that concern only the connection that it was about to return. */
static bool is_per_connection_error(int error) {
    return error == -ECONNABORTED || error == -EINTR || error == -EPROTO || error == -EPERM ||
           error == -ENETDOWN || error == -ENETUNREACH || error == -EHOSTDOWN ||
           error == -EHOSTUNREACH || error == -ENONET || error == -ENOPROTOOPT ||
           error == -EOPNOTSUPP || error == -ETIMEDOUT;
}

/* Returns 0 if the caller may accept again at once, -EAGAIN if no connection is pending or the
 * server is full, or an error that requires a backoff. */
static int accept_connection(gyre__server_shard *shard) {
    gyre_server *server = shard->server;
    if (!reserve_slot(server)) return -EAGAIN;
    int fd = gyre__os->accept4(server->fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0) {
        int error = -errno;
        gyre__server_release_slot(server);
        /* A security policy can return such an error every time, without dequeuing a connection. */
        bool may_retry = is_per_connection_error(error) &&
                         ++shard->consecutive_error_count < MAX_CONSECUTIVE_ERRORS;
        if (!may_retry) shard->consecutive_error_count = 0;
        return may_retry ? 0 : error;
    }
    shard->backoff_delay = 0;
    shard->consecutive_error_count = 0;
    atomic_store(&server->is_backing_off, false);
    atomic_store(&server->last_acceptor, shard);
    gyre__distribution_add(shard, fd);
    return 0;
}

static void accept_connections(gyre__server_shard *shard) {
    int error = 0;
    for (int i = 0; !error && i < MAX_ACCEPTS_PER_EVENT; i++) {
        if (i && gyre__io_slice_is_over(shard->config.loop)) break;
        error = atomic_load(&shard->server->is_stopping) ? -EAGAIN : accept_connection(shard);
    }
    /* An update is pending, and another shard may already have shut the listener down. */
    if (atomic_load(&shard->server->is_stopping)) return;
    if (error && error != -EAGAIN) gyre__acceptor_back_off(shard, error);
    gyre__acceptor_update(shard);
}

static void on_listener_ready(gyre__io *io, unsigned) {
    accept_connections(get_shard(io));
}

static void on_listener_unregistered(gyre__io *io, int error) {
    if (error != -ECANCELED) gyre__acceptor_back_off(get_shard(io), error);
}

static void on_standby_timer(void *shard, int status) {
    if (!status) accept_connections(shard);
}

/* Ignores cancellation, because a shard whose start has failed needs an update at shutdown too. */
static void on_retry_timer(void *shard, int) {
    gyre__shard_schedule_update(shard);
}

/* Closing the listener would reset the connections in its backlog, so they are accepted first. The
 * exception is a shared listener after the drain deadline: this server would abort connections that
 * the new process can serve. */
static void accept_remaining_connections(gyre__server_shard *shard) {
    gyre_server *server = shard->server;
    pthread_mutex_lock(&server->lock);
    bool is_shared = server->is_shared;
    pthread_mutex_unlock(&server->lock);
    if (shard->is_loop_terminating ||
        (is_shared && shard->config.loop->now >= atomic_load(&server->drain_deadline)))
        return;
    for (int i = 0; i < MAX_FINAL_ACCEPT_COUNT && !accept_connection(shard); i++) continue;
}

void gyre__acceptor_stop(gyre__server_shard *shard) {
    gyre_server *server = shard->server;
    gyre__registration_stop(shard->config.loop, &shard->listener);
    gyre_timer_stop(&shard->standby_timer);
    atomic_store(&shard->is_waiting_for_slot, false);
    accept_remaining_connections(shard);
    shard->is_acceptor = false;

    pthread_mutex_lock(&server->lock);
    bool is_last = atomic_fetch_sub(&server->acceptor_count, 1) == 1;
    if (is_last) {
        gyre__endpoint_close(server->fd, &server->file);
        server->fd = -1;
    } else if (!server->is_shared && !server->is_shut_down && !shard->is_loop_terminating) {
        /* A blocked loop keeps `fd` open. Until it stops, shutdown makes the kernel refuse new
         * connections. */
        server->is_shut_down = gyre__os->shutdown(server->fd, SHUT_RD) == 0;
    }
    pthread_mutex_unlock(&server->lock);
    if (!is_last) return;
    atomic_store(&server->is_listener_closed, true);
    gyre__server_schedule_updates(server);
}

void gyre__acceptor_init(gyre__server_shard *shard) {
    static const gyre__io_callbacks callbacks = {.on_ready = on_listener_ready,
                                                 .on_unregistered = on_listener_unregistered};
    shard->is_acceptor = true;
    shard->listener.io =
        (gyre__io){.callbacks = &callbacks,
                   .type = can_wait_exclusively(shard->server) ? GYRE__IO_ACCEPT : GYRE__IO_POLL,
                   .fd = shard->server->fd,
                   .interest = GYRE_READABLE};
    gyre_timer_init(&shard->retry_timer, shard->config.loop, on_retry_timer, shard);
    gyre_timer_init(&shard->standby_timer, shard->config.loop, on_standby_timer, shard);
}
