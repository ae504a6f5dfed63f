/* Channels on connected stream sockets, TCP or Unix. */
#pragma once

#include "transport/socket/socket_channel.h"

extern const gyre__transport gyre__stream_transport;

/* The callbacks of a stream channel. `on_readable_fn` is null except while a link splices. */
#define GYRE__STREAM_CALLBACKS(on_readable_fn)                                                     \
    {.on_received = gyre__stream_on_received,                                                      \
     .on_readable = (on_readable_fn),                                                              \
     .on_sent = gyre__stream_on_sent,                                                              \
     .on_ready = gyre__socket_on_writable,                                                         \
     .on_unregistered = gyre__socket_on_unregistered}
extern const gyre__io_callbacks gyre__stream_callbacks;
void gyre__stream_on_received(gyre__io *io, gyre_buffer *data, int error);
void gyre__stream_on_sent(gyre__io *io, ssize_t result);

/* As gyre__socket_channel_new. `fd` is non-blocking and has its socket options set. */
int gyre__stream_channel_new(gyre__channel_config *config, int fd, gyre_channel **channel);

/* Creates a channel with its own config, and runs `setup`. `channel`, unless NULL, receives a
 * reference. */
int gyre__stream_open(gyre_loop *loop, int fd, const gyre__channel_options *resolved_options,
                      gyre_channel **channel);
