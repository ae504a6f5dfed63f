/** @file
 * Unix stream sockets: the peer's credentials, and passing file descriptors.
 *
 * Descriptors travel with bytes, and the protocol in those bytes says how many to take. A receiver
 * queues them in the order in which they were sent. The descriptors of a write are in the queue
 * before its first byte enters the pipeline, so this works behind any decoder. A channel without a
 * receiver gets the bytes, and the kernel closes the descriptors.
 *
 * These functions fail with -ENOTSUP in a simulation. */
#ifndef GYRE_UNIX_H
#define GYRE_UNIX_H

#include <gyre/pipeline.h>
#include <sys/types.h>

/** The kernel's limit on the descriptors in one write. */
#define GYRE_MAX_FDS_PER_WRITE 253

/** The peer's process and its effective ids, at the time of its connect, listen or socketpair. */
typedef struct gyre_peer_credentials {
    /** 0 if the process is outside this process's PID namespace. */
    pid_t pid;
    uid_t uid;
    gid_t gid;
} gyre_peer_credentials;

/** Reads the credentials of the peer of a Unix socket. Loop only, for example in `setup`.
 * @return 0; -EAFNOSUPPORT if the socket is not a Unix socket; -ENOTCONN if it has no credentials,
 * as a datagram socket that is not from socketpair; as gyre_channel_fd. */
GYRE_API int gyre_channel_get_peer_credentials(gyre_channel *channel,
                                               gyre_peer_credentials *credentials);

/** Writes a copy of `bytes`, together with `fd_count` descriptors, in order with the channel's
 * other writes. No encoder changes `bytes`, so they must include any framing, and `size` must not
 * be 0. Takes ownership of the descriptors, on failure too, and closes them after sending. Each
 * counts as 16 KiB of queued output. `done` is as for gyre_channel_write_message. An error fails
 * the channel. Any thread.
 * @return As gyre_channel_write_message; -EBADF; -EINVAL, with a log line, if `size` is 0 or
 * `fd_count` is not from 1 to GYRE_MAX_FDS_PER_WRITE. On the loop, also -EAFNOSUPPORT if the socket
 * is not a Unix socket, and GYRE_EUNHANDLED if the channel has TLS. */
GYRE_API int gyre_channel_write_fds(gyre_channel *channel, const void *bytes, size_t size,
                                    const int *fds, size_t fd_count, gyre_task_fn done, void *arg);

/** Inserts a first handler that queues received descriptors for gyre_channel_take_fd. Call it in
 * `setup`. Descriptors that are still queued are closed when the channel closes. Loop only.
 *
 * The channel stops reading while more than `max_count` descriptors are queued, and fails with
 * GYRE_EQUEUEFULL if input waits for its `stall_timeout`. It fails with -EMSGSIZE if one write has
 * more than `max_count`, and with -EMFILE if the kernel has dropped a descriptor (MSG_CTRUNC), as
 * at RLIMIT_NOFILE. `max_count` is at most GYRE_MAX_FDS_PER_WRITE, which 0 selects.
 * @return As gyre_pipeline_add; -EEXIST; -EAFNOSUPPORT unless the channel is a Unix stream socket;
 * -EINVAL, with a log line, for an invalid `max_count` or if the channel has started to read. */
GYRE_API int gyre_fd_receiver_add(gyre_channel *channel, size_t max_count);

/** Removes the oldest received descriptor from the queue. It is close-on-exec, and the caller
 * closes it. Loop only.
 * @return The descriptor; -ENOENT if the queue is empty or the channel has no receiver;
 * GYRE_EWRONGTHREAD. */
GYRE_API int gyre_channel_take_fd(gyre_channel *channel);

#endif
