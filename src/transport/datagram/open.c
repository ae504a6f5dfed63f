/* The calling thread opens the socket, and the loop creates the channel. */
#include "transport/datagram/open.h"

#include "base/os.h"
#include "executor/future/free_list.h"
#include "transport/datagram/udp_options.h"
#include <gyre/task.h>
#include <limits.h>

static constexpr char FUNCTION_NAME[] = "gyre_udp_open";
enum { DEFAULT_MAX_SIZE = 64 << 10 };

typedef struct {
    gyre_future future;
    gyre__datagram_socket socket;
    gyre__channel_options channel_options;
    bool logs_failure;
} udp_open_future;

static void finish_open(void *arg, int status) {
    udp_open_future *self = arg;
    gyre_channel *channel = nullptr;
    int error = status ? status : gyre_promise_begin_completion(gyre__as_promise(&self->future));
    if (error)
        gyre__datagram_socket_close(&self->socket);
    else
        error = gyre__datagram_channel_open(self->future.loop, &self->socket,
                                            &self->channel_options, &channel);
    if (error && self->logs_failure)
        gyre_loop_log(self->future.loop, GYRE_LOG_WARNING, "could not set up a datagram socket: %s",
                      gyre_strerror(error));
    gyre__complete_open_future(&self->future, error, channel);
    gyre_future_release(&self->future);
}

static gyre__endpoint_options get_endpoint_options(const gyre_udp_options *options,
                                                   gyre__inherited_socket *inherited) {
    return (gyre__endpoint_options){.loop = options->loop,
                                    .function = FUNCTION_NAME,
                                    .address = options->address,
                                    .bind = {.type = SOCK_DGRAM,
                                             .reuse_port = options->reuse_port,
                                             .reuse_address = options->reuse_address,
                                             .ipv6_only = options->ipv6_only,
                                             .file_mode = options->file_mode},
                                    .keep_file = options->keep_file,
                                    .inherited = inherited};
}

static void validate_options(gyre__validator *validator, gyre_udp_options *options) {
    gyre__validate_not_null(validator, "options->loop", options->loop);
    if (!options->fd == !(options->address || options->peer))
        gyre__validator_fail(validator, "%s; expected either fd, or one or both addresses",
                             options->fd ? "fd is set together with address or peer"
                                         : "fd, address and peer are all unset");
    GYRE__RESOLVE_OPTION(validator, options, max_size, DEFAULT_MAX_SIZE, 1, INT_MAX);
    gyre__udp_validate_ip_options(validator, options);
}

static int parse_peer(const gyre_udp_options *options, gyre_address *peer) {
    int error =
        gyre__parse_address_option(options->loop, FUNCTION_NAME, "peer", options->peer, peer);
    if (error || gyre_address_sockaddr(peer, &(socklen_t){})) return error;
    gyre__validator validator = {.function = FUNCTION_NAME};
    gyre__validator_fail(&validator, "peer is \"%.120s\"; expected an IP address or a Unix socket",
                         options->peer);
    return gyre__validator_report(&validator, options->loop);
}

/* Returns the socket, or an error. Closes `options->fd` on failure. */
static int open_socket(const gyre_udp_options *options, const gyre__endpoint_options *endpoint,
                       const gyre_address *peer, const gyre_channel_options *channel_options,
                       gyre__socket_file *file) {
    if (options->address) return gyre__endpoint_open(endpoint, channel_options, file);
    if (options->peer)
        return gyre__socket_open(gyre_address_sockaddr(peer, &(socklen_t){})->sa_family, SOCK_DGRAM,
                                 channel_options);
    int fd = options->fd - 1, error = gyre__socket_adopt(fd, SOCK_DGRAM, channel_options);
    /* After -EBADF, the descriptor number may already belong to another thread's file. */
    if (error && error != -EBADF) gyre__os->close(fd);
    return error ? error : fd;
}

/* The options precede the connect, which needs them for a broadcast or multicast `peer`. */
static int configure_socket(gyre__datagram_socket *socket, const gyre_udp_options *options,
                            const gyre_address *peer, bool is_shared) {
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(peer, &size);
    int error = gyre__udp_set_ip_options(socket, options, FUNCTION_NAME);
    if (!error && name && gyre__os->connect(socket->fd, name, size)) error = -errno;
    gyre_address local, connected_peer;
    if (!error) error = gyre__socket_get_address(socket->fd, false, &local);
    if (error) return error;
    if (options->bound) *options->bound = local;
    socket->max_size = (uint32_t)options->max_size;
    socket->has_peer = gyre__socket_get_address(socket->fd, true, &connected_peer) == 0;
    if (socket->is_ip) gyre__udp_set_up_offload(socket, !options->disable_offload, is_shared);
    return gyre__datagram_enable_pktinfo(socket->fd, &local);
}

/* Leaves no socket open on failure. */
static int init_socket(udp_open_future *self, const gyre_udp_options *options,
                       const gyre__endpoint_options *endpoint) {
    gyre__datagram_socket *socket = &self->socket;
    gyre__socket_file file = {};
    gyre_address peer = {};
    int error = options->peer ? parse_peer(options, &peer) : 0;
    if (error) return error;
    bool is_shared = options->fd || (endpoint->inherited && endpoint->inherited->fd >= 0);
    *socket = (gyre__datagram_socket){
        .fd = open_socket(options, endpoint, &peer, &self->channel_options.values, &file)};
    if (socket->fd < 0) return socket->fd;
    error = configure_socket(socket, options, &peer, is_shared);
    if (!error && (endpoint->inherited || file.id.inode)) {
        socket->handle = gyre__datagram_handle_new(options->loop, socket->fd, &file);
        if (!socket->handle) error = -ENOMEM;
    }
    if (error) gyre__endpoint_close(socket->fd, &file);
    return error;
}

/* Closes the socket on failure. */
static int submit_open(udp_open_future *self, gyre__datagram_handle **handle) {
    gyre__datagram_handle *retained_handle = handle ? self->socket.handle : nullptr;
    if (retained_handle) gyre__refcount_increment(&retained_handle->refcount);
    int error = gyre_loop_try_submit(self->future.loop, finish_open, self);
    if (error) gyre__datagram_socket_close(&self->socket);
    if (retained_handle && error) gyre__datagram_handle_release(retained_handle);
    if (retained_handle && !error) *handle = retained_handle;
    return error;
}

static void dispose_open_future(gyre_future *future) {
    gyre__future_delete(future, sizeof(udp_open_future));
}

int gyre__udp_open(const gyre_udp_options *user_options, size_t size,
                   const gyre_channel_options *user_channel_options, size_t channel_options_size,
                   size_t handler_size, gyre__inherited_socket *inherited,
                   gyre__datagram_handle **handle, gyre_future **opened) {
    static const gyre__future_vtable vtable = {.dispose = dispose_open_future};
    gyre_udp_options options;
    gyre__validator validator = {.function = FUNCTION_NAME};
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    validate_options(&validator, &options);
    gyre__endpoint_options endpoint = get_endpoint_options(&options, inherited);
    gyre__endpoint_validate(&validator, &endpoint);
    gyre__channel_options channel_options;
    gyre__channel_resolve_options(&validator, &channel_options, user_channel_options,
                                  channel_options_size, handler_size, !options.peer);
    gyre_loop *loop = options.loop;
    int error = gyre__validator_report(&validator, loop);
    /* One reference for the caller, and one for the task. */
    udp_open_future *self =
        error ? nullptr : gyre__future_new(loop, sizeof *self, &vtable, 2 * GYRE__FUTURE_REFERENCE);
    if (!self) {
        if (options.fd > 0) gyre__os->close(options.fd - 1);
        return error ? error : -ENOMEM;
    }
    self->logs_failure = !opened;
    self->channel_options = channel_options;
    error = init_socket(self, &options, &endpoint);
    if (!error) error = submit_open(self, handle);
    if (error)
        dispose_open_future(&self->future);
    else
        gyre__future_return_or_release(&self->future, opened);
    return error;
}

int gyre_udp_open_sized(const gyre_udp_options *options, size_t size,
                        const gyre_channel_options *channel, size_t channel_size,
                        size_t handler_size, gyre_future **opened) {
    return gyre__udp_open(options, size, channel, channel_size, handler_size, nullptr, nullptr,
                          opened);
}
