/* The part of a channel that stream and datagram sockets have in common. For the loop's thread. */
#pragma once

#include "channel/channel.h"
#include "channel/options.h"
#include "executor/io/registration.h"

typedef struct {
    gyre_channel channel;
    gyre__registration registration; /* started when `interest` first becomes non-zero */
} gyre__socket_channel;

static inline gyre__socket_channel *gyre__as_socket_channel(gyre_channel *channel) {
    return GYRE__CONTAINER(channel, gyre__socket_channel, channel);
}

static inline gyre_channel *gyre__io_get_channel(gyre__io *io) {
    return &GYRE__CONTAINER(io, gyre__socket_channel, registration.io)->channel;
}

/* Creates a channel for `fd`, and takes ownership of `fd`, on failure too. The caller then calls
 * gyre__channel_set_up. */
int gyre__socket_channel_new(gyre__channel_config *config, const gyre__io_callbacks *callbacks,
                             int fd, gyre_channel **channel);

/* As gyre__socket_channel_new, for a channel that shares its config with no other channel. */
int gyre__socket_channel_new_with_options(gyre_loop *loop, const gyre__transport *transport,
                                          const gyre__channel_options *resolved_options,
                                          const gyre__io_callbacks *callbacks, int fd,
                                          gyre_channel **channel);

/* Adds `interest` to the channel's interest set, or removes it. */
int gyre__socket_set_interest(gyre_channel *channel, unsigned interest, bool is_enabled);

/* If `result` is -EAGAIN, starts waiting for GYRE_WRITABLE. Returns `result`, or the error of
 * starting that wait. */
ssize_t gyre__socket_handle_send_result(gyre_channel *channel, ssize_t result);

/* For gyre__io_callbacks. */
void gyre__socket_on_writable(gyre__io *io, unsigned events);
void gyre__socket_on_unregistered(gyre__io *io, int error);

/* For gyre__transport. */
int gyre__socket_set_reading(gyre_channel *channel, bool is_reading);
void gyre__socket_stop(gyre_channel *channel);
void gyre__socket_close(gyre_channel *channel, bool must_reset);
int gyre__socket_channel_get_address(gyre_channel *channel, bool is_peer, gyre_address *address);
int gyre__socket_get_fd(gyre_channel *channel);

/* Completes the future of a connect or of gyre_udp_open with `error`, or else with `channel`, whose
 * reference it takes. */
void gyre__complete_open_future(gyre_future *future, int error, gyre_channel *channel);
