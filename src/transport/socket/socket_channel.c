#include "transport/socket/socket_channel.h"

#include "base/os.h"
#include "channel/options.h"
#include "channel/registry.h"
#include "channel/transport_events.h"
#include "executor/future/claim.h"
#include "transport/socket/socket.h"
#include <gyre/client.h>

int gyre__socket_channel_new(gyre__channel_config *config, const gyre__io_callbacks *callbacks,
                             int fd, gyre_channel **channel) {
    int error = gyre__channel_new(config, channel);
    if (error)
        gyre__socket_reset(fd);
    else
        gyre__as_socket_channel(*channel)->registration.io =
            (gyre__io){.callbacks = callbacks,
                       .type = config->transport->is_stream ? GYRE__IO_STREAM : GYRE__IO_POLL,
                       .fd = fd};
    return error;
}

int gyre__socket_channel_new_with_options(gyre_loop *loop, const gyre__transport *transport,
                                          const gyre__channel_options *resolved_options,
                                          const gyre__io_callbacks *callbacks, int fd,
                                          gyre_channel **channel) {
    gyre__channel_config *config = gyre__channel_config_new(loop, transport, resolved_options);
    if (!config) {
        gyre__socket_reset(fd);
        return -ENOMEM;
    }
    int error = gyre__socket_channel_new(config, callbacks, fd, channel);
    gyre__channel_config_release(config);
    return error;
}

int gyre__socket_set_interest(gyre_channel *channel, unsigned interest, bool is_enabled) {
    gyre__registration *registration = &gyre__as_socket_channel(channel)->registration;
    unsigned new_interest =
        is_enabled ? registration->io.interest | interest : registration->io.interest & ~interest;
    if (new_interest == registration->io.interest) return 0;
    if (gyre__list_is_linked(&registration->link) || registration->io.error)
        return gyre__registration_set_interest(gyre__channel_get_loop(channel), registration,
                                               new_interest);
    registration->io.interest = (uint16_t)new_interest;
    return gyre__registration_start(gyre__channel_get_loop(channel), registration);
}

ssize_t gyre__socket_handle_send_result(gyre_channel *channel, ssize_t result) {
    int error = result == -EAGAIN ? gyre__socket_set_interest(channel, GYRE_WRITABLE, true) : 0;
    return error ? error : result;
}

void gyre__socket_on_writable(gyre__io *io, unsigned) {
    gyre_channel *channel = gyre__io_get_channel(io);
    if (gyre__channel_is_waiting_for_writable(channel)) gyre__channel_on_sent(channel, 0);
    /* Updated after the send, since a large transfer has usually filled the socket again. */
    int error = gyre__socket_set_interest(channel, GYRE_WRITABLE,
                                          gyre__channel_is_waiting_for_writable(channel));
    if (error) gyre__channel_fail(channel, error);
}

void gyre__socket_on_unregistered(gyre__io *io, int error) {
    gyre__channel_fail(gyre__io_get_channel(io), error);
}

int gyre__socket_set_reading(gyre_channel *channel, bool is_reading) {
    return gyre__socket_set_interest(channel, GYRE_READABLE, is_reading);
}

void gyre__socket_stop(gyre_channel *channel) {
    gyre__registration_stop(gyre__channel_get_loop(channel),
                            &gyre__as_socket_channel(channel)->registration);
}

void gyre__socket_close(gyre_channel *channel, bool must_reset) {
    if (must_reset)
        gyre__socket_reset(gyre__socket_get_fd(channel));
    else
        gyre__os->close(gyre__socket_get_fd(channel));
}

int gyre__socket_channel_get_address(gyre_channel *channel, bool is_peer, gyre_address *address) {
    return gyre__socket_get_address(gyre__socket_get_fd(channel), is_peer, address);
}

int gyre__socket_get_fd(gyre_channel *channel) {
    return gyre__as_socket_channel(channel)->registration.io.fd;
}

static void release_channel(void *channel) {
    gyre_channel_release(channel);
}

static void close_channel(void *channel) {
    gyre_channel_close(channel);
}

static const gyre__value_type channel_type = {.destroy = release_channel, .discard = close_channel};

void gyre__complete_open_future(gyre_future *future, int error, gyre_channel *channel) {
    if (error)
        gyre__future_complete(future, gyre__convert_to_future_status(error),
                              (gyre_value){channel, release_channel});
    else
        gyre__future_succeed_unclaimed(future, channel, &channel_type);
}

int gyre_promise_succeed_with_channel(gyre_promise *promise, gyre_channel *channel) {
    gyre_future *future = gyre_promise_future(promise);
    if (!channel) return -EINVAL;
    if (gyre__loop_check_fork(future->loop)) return GYRE_EFORKED;
    return gyre__future_succeed_unclaimed(future, gyre_channel_retain(channel), &channel_type);
}
