/** @file
 * Channels on sockets that are already connected. */
#ifndef GYRE_SOCKET_H
#define GYRE_SOCKET_H

#include <gyre/pipeline.h>

/** Called by the inline wrapper below, which passes struct sizes for ABI compatibility. */
GYRE_API int gyre_channel_adopt_sized(gyre_loop *loop, int fd, const gyre_channel_options *options,
                                      size_t size, size_t handler_size, gyre_channel **channel);

/** Creates a channel for a connected stream socket, and makes the socket non-blocking and
 * close-on-exec. Takes ownership of `fd`, on failure too. `setup` runs inside this call, and the
 * `active` event follows later. `channel`, unless NULL, receives a reference, which the caller
 * releases. Loop only. Until a caller-run loop first runs, the functions of gyre/channel.h treat
 * the thread that created the loop as another thread.
 * @return 0; -EINVAL, with a log line that names the option; -ENOTSOCK; -EPROTOTYPE if `fd` is not
 * a stream socket; the error of `setup`; -ENOMEM; GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
static inline int gyre_channel_adopt(gyre_loop *loop, int fd, const gyre_channel_options *options,
                                     gyre_channel **channel) {
    return gyre_channel_adopt_sized(loop, fd, options, sizeof *options, sizeof(gyre_handler),
                                    channel);
}

/** Returns the number of bytes that were written to the channel's socket and that the peer has not
 * acknowledged. gyre_channel_queued does not include them. Loop only. Returns 0 on another thread,
 * or if the channel has no socket. */
GYRE_API size_t gyre_channel_in_flight(gyre_channel *channel);

/** Configures TCP keep-alive on one connection: probes begin after `idle_time`, and repeat every
 * `interval` until `probe_count` are unanswered. Durations are rounded up to whole seconds. An
 * `idle_time` of GYRE_OFF stops the probes, and 0 leaves either of the other two unchanged. Loop
 * only.
 * @return 0; -EINVAL, with a log line that names the parameter; -EOPNOTSUPP or -ENOPROTOOPT unless
 * the socket is TCP; as gyre_channel_fd. */
GYRE_API int gyre_channel_set_keepalive(gyre_channel *channel, int64_t idle_time, int64_t interval,
                                        int probe_count);

#endif
