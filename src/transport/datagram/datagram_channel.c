#include "transport/datagram/datagram_channel.h"

#include "base/os.h"
#include "channel/registry.h"
#include "channel/transport_events.h"
#include "transport/datagram/handle.h"
#include "transport/datagram/receive.h"
#include "transport/datagram/send.h"
#include "transport/datagram/udp_options.h"
#include "transport/socket/socket.h"

/* A closing channel would discard datagrams that another process with the socket can receive. */
static bool may_receive(gyre_channel *channel) {
    bool discards_input =
        channel->flags & GYRE__CHANNEL_CLOSING && channel->flags & GYRE__CHANNEL_END_OUTPUT_QUEUED;
    return !discards_input && !(channel->flags & GYRE__CHANNEL_INPUT_BLOCKED) &&
           !gyre__as_datagram_channel(channel)->is_handed_over;
}

static void on_ready(gyre__io *io, unsigned events) {
    gyre_channel *channel = gyre__io_get_channel(io);
    gyre__datagram_channel *self = gyre__as_datagram_channel(channel);
    if (events & GYRE_WRITABLE) gyre__socket_on_writable(io, events);
    bool has_queued_error = events & GYRE_IO_ERROR && gyre__udp_detect_error_queue(&self->socket);
    if (channel->flags & GYRE__CHANNEL_TERMINATED ||
        (!self->pending_error && !has_queued_error && !(events & GYRE_READABLE)))
        return;
    int pending_error = self->pending_error;
    self->pending_error = 0;
    gyre__channel_begin_input(channel);
    if (pending_error) gyre__datagram_report_error(channel, pending_error, nullptr);
    if (has_queued_error) gyre__datagram_receive_errors(self);
    if (events & GYRE_READABLE && may_receive(channel)) gyre__datagram_receive(self);
    gyre__channel_end_input(channel);
}

static void release_input_hold(gyre_channel *channel) {
    gyre__datagram_channel *self = gyre__as_datagram_channel(channel);
    if (!self->has_input_hold) return;
    self->has_input_hold = false;
    gyre_channel_unhold(channel);
}

static int set_reading(gyre_channel *channel, bool is_reading) {
    if (!(channel->flags & GYRE__CHANNEL_INPUT_BLOCKED)) release_input_hold(channel);
    return gyre__socket_set_reading(channel, is_reading && may_receive(channel));
}

void gyre__datagram_channel_hand_over(gyre_channel *channel) {
    gyre__datagram_channel *self = gyre__as_datagram_channel(channel);
    if (channel->flags & GYRE__CHANNEL_TERMINATED) return;
    self->is_handed_over = self->has_input_hold = true;
    gyre_channel_hold(channel);
    gyre__channel_drain(channel);
    /* For set_reading, even if a shutdown has already started the drain. */
    gyre__channel_schedule_events(channel, 0);
}

static int measure_datagram(gyre_channel *channel, gyre__segment *segment) {
    gyre_message message = segment->message;
    bool is_datagram = message.type == &gyre_datagram_type;
    if (!is_datagram && message.type != &gyre_buffer_type) return GYRE_EUNHANDLED;
    if (is_datagram ? !((gyre_datagram *)message.data)->peer_size
                    : !gyre__as_datagram_channel(channel)->socket.has_peer)
        return -EDESTADDRREQ;
    segment->length = 1;
    segment->queued_bytes = sizeof *segment + gyre_message_size(message);
    return 0;
}

/* Datagram sockets have no half-close. */
static int end_output(gyre_channel *) {
    return 0;
}

void gyre__datagram_socket_close(const gyre__datagram_socket *socket) {
    if (socket->handle)
        gyre__datagram_handle_close(socket->handle);
    else
        gyre__os->close(socket->fd);
}

static void close_channel(gyre_channel *channel, bool) {
    release_input_hold(channel);
    gyre__datagram_socket_close(&gyre__as_datagram_channel(channel)->socket);
}

/* A handle has a timer and a completion on the original loop. */
static bool can_migrate(gyre_channel *channel) {
    return !gyre__as_datagram_channel(channel)->socket.handle;
}

/* `send_bytes` is only for streams, and `get_queue_size` is only for channels that linger. */
static const gyre__transport transport = {
    .channel_size = sizeof(gyre__datagram_channel),
    .set_reading = set_reading,
    .send_messages = gyre__datagram_send,
    .measure_segment = measure_datagram,
    .end_output = end_output,
    .stop = gyre__socket_stop,
    .close = close_channel,
    .get_address = gyre__socket_channel_get_address,
    .get_fd = gyre__socket_get_fd,
    .can_migrate = can_migrate,
};

int gyre__udp_get_fd(gyre_channel *channel, const char *function) {
    int error = gyre__channel_check_thread(channel, function);
    if (error) return error;
    if (channel->flags & GYRE__CHANNEL_TERMINATED) return GYRE_ECLOSED;
    if (channel->config->transport == &transport &&
        gyre__as_datagram_channel(channel)->socket.is_ip)
        return gyre__socket_get_fd(channel);
    gyre_loop_log_limited(gyre__channel_get_loop(channel), GYRE_LOG_ERROR,
                          "%s: channel is not a UDP channel", function);
    return -EPROTOTYPE;
}

int gyre_udp_set_peer(gyre_channel *channel, const gyre_address *peer) {
    static const struct sockaddr no_peer = {.sa_family = AF_UNSPEC};
    int fd = gyre__udp_get_fd(channel, __func__);
    if (fd < 0) return fd;
    /* Queued plain bytes are meant for the current peer. */
    if (gyre__channel_get_queued_size(channel)) return -EBUSY;
    socklen_t size = sizeof no_peer;
    const struct sockaddr *name = peer ? gyre_address_sockaddr(peer, &size) : &no_peer;
    if (!name) return -EAFNOSUPPORT;
    if (gyre__os->connect(fd, name, size)) return -errno;
    gyre__as_datagram_channel(channel)->socket.has_peer = peer;
    /* A disconnect can restore a wildcard address. */
    gyre_address local;
    int error = gyre__socket_get_address(fd, false, &local);
    return error ? error : gyre__datagram_enable_pktinfo(fd, &local);
}

static int create_channel(gyre_loop *loop, const gyre__channel_options *resolved_options,
                          gyre_channel **channel) {
    gyre__channel_options options = *resolved_options;
    options.values.linger = GYRE_OFF;
    gyre__channel_config *config = gyre__channel_config_new(loop, &transport, &options);
    if (!config) return -ENOMEM;
    int error = gyre__channel_new(config, channel);
    gyre__channel_config_release(config);
    return error;
}

int gyre__datagram_channel_open(gyre_loop *loop, const gyre__datagram_socket *socket,
                                const gyre__channel_options *resolved_options,
                                gyre_channel **channel) {
    static const gyre__io_callbacks callbacks = {.on_ready = on_ready,
                                                 .on_unregistered = gyre__socket_on_unregistered};
    gyre_channel *new_channel = nullptr;
    int error = create_channel(loop, resolved_options, &new_channel);
    if (error) {
        gyre__datagram_socket_close(socket);
        return error;
    }
    gyre__datagram_channel *self = gyre__as_datagram_channel(new_channel);
    self->base.registration.io =
        (gyre__io){.callbacks = &callbacks, .type = GYRE__IO_POLL, .fd = socket->fd};
    self->socket = *socket;
    self->batch_size = GYRE__DATAGRAM_MIN_BATCH_SIZE;
    if (socket->handle) gyre__datagram_handle_set_channel(socket->handle, new_channel);
    error = gyre__channel_set_up(new_channel);
    if (!error) *channel = gyre_channel_retain(new_channel);
    return error;
}
