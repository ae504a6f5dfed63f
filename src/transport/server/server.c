#include "base/allocator.h"
#include "base/os.h"
#include "channel/options.h"
#include "executor/future/future.h"
#include "executor/loop/loop.h"
#include "executor/loop/thread.h"
#include "transport/server/migrated_connection.h"
#include "transport/server/shard.h"
#include "transport/socket/socket.h"
#include "transport/socket/socket_channel.h"
#include "util/validator.h"
#include <gyre/group.h>
#include <limits.h>

static constexpr char FUNCTION_NAME[] = "gyre_server_new";

static size_t get_server_size(size_t shard_count) {
    return sizeof(gyre_server) + shard_count * sizeof(gyre__server_shard);
}

static gyre_server *get_server(const gyre_future *closed) {
    return GYRE__CONTAINER(closed, gyre_server, closed);
}

static void dispose_server(gyre_future *closed) {
    gyre_server *server = get_server(closed);
    gyre_loop *first_loop = closed->loop;
    for (size_t i = 1; i < server->shard_count; i++)
        gyre_loop_release_weak(server->shards[i].config.loop);
    pthread_mutex_destroy(&server->lock);
    gyre__free(&first_loop->options.allocator, server, get_server_size(server->shard_count));
    gyre_loop_release_weak(first_loop);
}

static bool needs_this_thread(const gyre_future *closed) {
    const gyre_server *server = get_server(closed);
    for (size_t i = 0; i < server->shard_count; i++)
        if (gyre_loop_in_thread(server->shards[i].config.loop)) return true;
    return false;
}

static gyre_loop *get_loop(const gyre_server_options *options, size_t index) {
    return options->group ? gyre_group_loop(options->group, index)
           : index == 0   ? options->loop
                          : nullptr;
}

static void validate_options(gyre__validator *validator, gyre_server_options *options) {
    if (!options->group == !options->loop)
        gyre__validator_fail(validator, "group and loop are both %s; expected exactly one",
                             options->loop ? "set" : "NULL");
    if (!options->address == !options->fd)
        gyre__validator_fail(validator, "address and fd are both %s; expected exactly one",
                             options->fd ? "set" : "unset");
    /* The kernel limits the backlog to net.core.somaxconn. */
    GYRE__RESOLVE_OPTION(validator, options, backlog, INT_MAX, 1, INT_MAX);
}

static gyre__endpoint_options get_endpoint_options(const gyre_server_options *options,
                                                   gyre__inherited_socket *inherited) {
    return (gyre__endpoint_options){.loop = get_loop(options, 0),
                                    .function = FUNCTION_NAME,
                                    .address = options->address,
                                    .bind = {.type = SOCK_STREAM,
                                             .reuse_port = options->reuse_port,
                                             .ipv6_only = options->ipv6_only,
                                             .file_mode = options->file_mode},
                                    .keep_file = options->keep_file,
                                    .inherited = inherited};
}

static bool is_listening(int fd) {
    return gyre__socket_get_option(fd, SOL_SOCKET, SO_ACCEPTCONN) > 0;
}

/* Returns the listening socket, or an error. Does not close `options->fd`. */
static int adopt_listener(const gyre_server_options *options,
                          const gyre_channel_options *channel_options) {
    int fd = options->fd - 1, error = gyre__socket_adopt(fd, SOCK_STREAM, channel_options);
    if (error || is_listening(fd)) return error ? error : fd;
    gyre__validator validator = {.function = FUNCTION_NAME};
    gyre__validator_fail(&validator, "fd is GYRE_FD(%d), which is not a listening socket", fd);
    return gyre__validator_report(&validator, get_loop(options, 0));
}

/* As adopt_listener, for any options. */
static int open_listener(const gyre_server_options *options, const gyre__endpoint_options *endpoint,
                         const gyre_channel_options *channel_options, gyre__socket_file *file) {
    if (options->fd) return adopt_listener(options, channel_options);
    int fd = gyre__endpoint_open(endpoint, channel_options, file);
    if (fd < 0 || (endpoint->inherited && is_listening(fd)) ||
        gyre__os->listen(fd, options->backlog) == 0)
        return fd;
    int error = -errno;
    gyre__endpoint_close(fd, file);
    return error;
}

static gyre_server *create_server(const gyre_server_options *options,
                                  const gyre__channel_options *channel_options, int fd) {
    static const gyre__future_vtable vtable = {.dispose = dispose_server,
                                               .needs_this_thread = needs_this_thread};
    size_t shard_count = options->group ? gyre_group_size(options->group) : 1;
    gyre_loop *first_loop = get_loop(options, 0);
    gyre_server *server =
        gyre__allocate_zeroed(&first_loop->options.allocator, get_server_size(shard_count));
    if (!server) return nullptr;
    gyre__future_init(&server->closed, first_loop, &vtable, GYRE__FUTURE_REFERENCE);
    gyre_promise_set_uncancellable(gyre__as_promise(&server->closed));
    gyre__socket_get_address(fd, false, &server->address);
    server->max_connections = options->max_connections ? options->max_connections : SIZE_MAX;
    pthread_mutex_init(&server->lock, nullptr);
    gyre__list_init(&server->migrated_connections);
    server->accept_on_all_loops = options->accept_on_all_loops;
    server->fd = fd;
    server->shard_count = shard_count;
    atomic_init(&server->drain_deadline, GYRE_FOREVER);
    atomic_init(&server->acceptor_count, shard_count);
    atomic_init(&server->unfinished_shard_count, shard_count);
    for (size_t i = 0; i < shard_count; i++)
        gyre__shard_init(&server->shards[i], server, get_loop(options, i), channel_options);
    return server;
}

/* Starts the thread of each of the server's loops. Fails if a loop is shutting down. */
static int start_loops(const gyre_server_options *options) {
    int error = 0;
    for (size_t i = 0; !error && get_loop(options, i); i++)
        error = gyre__loop_ensure_started(get_loop(options, i), GYRE__LOOP_DRAINING);
    return error;
}

int gyre__server_new(const gyre_server_options *user_options, size_t size,
                     const gyre_channel_options *user_channel_options, size_t channel_options_size,
                     size_t handler_size, gyre__inherited_socket *inherited, gyre_server **server) {
    gyre_server_options options;
    gyre__channel_options channel_options;
    gyre__validator validator = {.function = FUNCTION_NAME};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    validate_options(&validator, &options);
    gyre__endpoint_options endpoint = get_endpoint_options(&options, inherited);
    gyre__endpoint_validate(&validator, &endpoint);
    gyre__channel_resolve_options(&validator, &channel_options, user_channel_options,
                                  channel_options_size, handler_size, true);
    int error = gyre__validator_report(&validator, get_loop(&options, 0));
    if (!error) error = start_loops(&options);
    bool is_shared = options.fd || (inherited && inherited->fd >= 0);
    gyre__socket_file file = {};
    int fd = error ? error : open_listener(&options, &endpoint, &channel_options.values, &file);
    gyre_server *new_server = fd < 0 ? nullptr : create_server(&options, &channel_options, fd);
    if (!new_server) {
        /* After -EBADF, the descriptor number may already belong to another thread's file. */
        if (fd >= 0)
            gyre__endpoint_close(fd, &file);
        else if (options.fd > 0 && fd != -EBADF)
            gyre__os->close(options.fd - 1);
        return fd < 0 ? fd : -ENOMEM;
    }
    new_server->file = file;
    new_server->is_shared = is_shared;
    *server = new_server;
    gyre__server_schedule_updates(new_server);
    return 0;
}

int gyre_server_new_sized(const gyre_server_options *options, size_t size,
                          const gyre_channel_options *channels, size_t channels_size,
                          size_t handler_size, gyre_server **server) {
    return gyre__server_new(options, size, channels, channels_size, handler_size, nullptr, server);
}

void gyre_server_free(gyre_server *server) {
    if (!server) return;
    atomic_store(&server->is_stopping, true);
    gyre__server_schedule_updates(server);
    gyre__server_release(server);
}

void gyre_server_drain(gyre_server *server, int64_t timeout) {
    /* A thread that waits for the server to close may free it before this call returns. */
    gyre__server_retain(server);
    int64_t deadline = gyre_time_after(gyre__loop_read_clock(server->closed.loop), timeout);
    int64_t current = atomic_load(&server->drain_deadline);
    while (deadline < current &&
           !atomic_compare_exchange_weak(&server->drain_deadline, &current, deadline))
        continue;
    atomic_store(&server->is_draining, true);
    atomic_store(&server->is_stopping, true);
    gyre__server_schedule_updates(server);
    gyre__server_drain_migrated(server);
    gyre__server_release(server);
}

const gyre_address *gyre_server_address(const gyre_server *server) {
    return &server->address;
}

gyre_future *gyre_server_closed(gyre_server *server) {
    return &server->closed;
}

int gyre__server_dup_fd(gyre_server *server) {
    pthread_mutex_lock(&server->lock);
    int fd =
        server->fd < 0 || server->is_shut_down ? GYRE_ECLOSED : gyre__os->duplicate_fd(server->fd);
    if (fd == -1) fd = -errno;
    server->is_shared |= fd >= 0;
    pthread_mutex_unlock(&server->lock);
    return fd;
}

int gyre_server_dup_fd(gyre_server *server) {
    atomic_fetch_add(&server->file.keep_count, 1);
    int fd = gyre__server_dup_fd(server);
    if (fd < 0) atomic_fetch_sub(&server->file.keep_count, 1);
    return fd;
}

void gyre_server_get_stats_sized(const gyre_server *server, gyre_server_stats *stats, size_t size) {
    gyre_server_stats all_stats = {
        atomic_load(&server->accepted_count), atomic_load(&server->open_count),
        atomic_load(&server->aborted_count), atomic_load(&server->unsent_bytes)};
    gyre_options_copy(stats, size, &all_stats, sizeof all_stats);
}
