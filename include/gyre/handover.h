/** @file
 * Restarts without lost connections: listeners from systemd or from the old process, and a notice
 * that tells clients to reconnect.
 *
 * Each process of a program creates a gyre_handover on the same Unix socket, creates its servers
 * with gyre_handover_server and its datagram sockets with gyre_handover_open_udp, and calls
 * gyre_handover_ready. Only then does the old process drain. If the new process fails or hangs
 * before that call, the old process continues to serve. A handover may be used on any thread, but
 * by one thread at a time. */
#ifndef GYRE_HANDOVER_H
#define GYRE_HANDOVER_H

#include <gyre/pipeline.h>
#include <gyre/server.h>
#include <gyre/udp.h>
#include <sys/types.h>

/** Appends a handler that lets the client close its connection during a drain. It is for protocols
 * that, unlike HTTP and WebSocket, have no such mechanism. Without one, a server cannot know
 * whether a request is in transit.
 *
 * When the drain begins, the handler writes `notice` once, and holds the channel until the peer
 * shuts down its output. On reading the notice, the client should shut down its output, read the
 * remaining replies, and send further requests on a new connection. Add the handler after the
 * framing and before the handler that replies. `notice` is borrowed until the channel has closed.
 * `added`, unless NULL, receives the context. Loop only.
 * @return As gyre_pipeline_add; -EINVAL if `notice` is NULL and `size` is not 0. */
GYRE_API int gyre_goaway_add(gyre_channel *channel, const void *notice, size_t size,
                             gyre_context **added);

/** Returns a socket that systemd passed to this process, as sd_listen_fds(3) describes. `index`
 * counts the sockets whose FileDescriptorName is `name`, or all sockets if `name` is NULL. The
 * caller owns the descriptor, and can pass it to GYRE_FD. All passed sockets become close-on-exec.
 * The environment is not changed.
 * @return The descriptor; -ENOENT if there is no such socket; -EINVAL for malformed environment
 * variables; -EBADF if the descriptor has been closed. */
GYRE_API int gyre_systemd_socket(const char *name, size_t index);

/** Receives listeners from the old process and passes them to the next process. */
typedef struct gyre_handover gyre_handover;

/** Set `loop` and `address`. Zero selects the default of any other field. */
typedef struct gyre_handover_options {
    /** The loop that accepts the connection from a new process. */
    gyre_loop *loop;
    /** The Unix socket on which the processes communicate, such as `unix:/run/app/handover`. Each
     * process accepts only a peer that runs as the same user or as root. */
    const char *address;
    /** The timeout for receiving the old process's listeners, and for a new process to become
     * ready, or GYRE_FOREVER. Default 30 s. */
    int64_t timeout;
    /** The timeout for draining servers and datagram channels when a new process is ready. Default
     * 15 s. */
    int64_t drain_timeout;
} gyre_handover_options;

/** Called by the inline wrappers below, which pass struct sizes for ABI compatibility. */
GYRE_API int gyre_handover_new_sized(const gyre_handover_options *options, size_t size,
                                     gyre_handover **handover);
GYRE_API int gyre_handover_server_sized(gyre_handover *handover, const gyre_server_options *options,
                                        size_t size, const gyre_channel_options *channels,
                                        size_t channels_size, size_t handler_size,
                                        gyre_server **server);
GYRE_API int gyre_handover_open_udp_sized(gyre_handover *handover, const gyre_udp_options *options,
                                          size_t size, const gyre_channel_options *channel,
                                          size_t channel_size, size_t handler_size,
                                          gyre_future **opened);

/** Creates a handover, and receives the listeners of the process at `address`, if there is one.
 * This blocks, so call it at start-up. The caller frees the handover.
 * @return 0; GYRE_EADDRESS or -EINVAL, with a log line that gives the reason; -EACCES if the old
 * process belongs to another user; -ETIMEDOUT; -ECONNRESET if the old process rejected this one;
 * GYRE_EMALFORMED; the error of bind; -EMFILE; -ENOMEM; GYRE_ESHUTDOWN. */
static inline int gyre_handover_new(const gyre_handover_options *options,
                                    gyre_handover **handover) {
    return gyre_handover_new_sized(options, sizeof *options, handover);
}

/** As gyre_server_new, but uses the old process's listener if that had the same `address` string.
 * `address` must be set. The server's listener is passed to the next process, unless the server has
 * stopped accepting.
 * @return As gyre_server_new; -EINVAL after gyre_handover_ready, or for more than 32 sockets. */
static inline int gyre_handover_server(gyre_handover *handover, const gyre_server_options *options,
                                       const gyre_channel_options *channels, gyre_server **server) {
    return gyre_handover_server_sized(handover, options, sizeof *options, channels,
                                      sizeof *channels, sizeof(gyre_handler), server);
}

/** As gyre_udp_open, but uses the old process's socket if that had the same `address` and `peer`
 * strings. `address` must be set. The socket is passed to the next process, unless the channel has
 * closed. When that process is ready, the channel stops reading, delivers the datagrams that it has
 * read, and drains; wait for gyre_channel_closed. Until then both processes read, and each datagram
 * reaches one of them.
 * @return As gyre_udp_open; -EINVAL after gyre_handover_ready, or for more than 32 sockets. */
static inline int gyre_handover_open_udp(gyre_handover *handover, const gyre_udp_options *options,
                                         const gyre_channel_options *channel,
                                         gyre_future **opened) {
    return gyre_handover_open_udp_sized(handover, options, sizeof *options, channel,
                                        sizeof *channel, sizeof(gyre_handler), opened);
}

/** The progress of a handover, as the old process sees it. */
typedef enum gyre_handover_event {
    GYRE_HANDOVER_STARTED,  /**< A new process has received the sockets. */
    GYRE_HANDOVER_ABORTED,  /**< That process exited or timed out, and this one still serves. */
    GYRE_HANDOVER_COMMITTED /**< That process is ready, and this one is about to drain. */
} gyre_handover_event;

/** `pid` is the new process's, or 0 if that is outside this process's PID namespace. */
typedef void (*gyre_handover_fn)(void *arg, gyre_handover_event event, pid_t pid);

/** Has `fn` called on the handover's loop for each event, until gyre_handover_replaced completes. A
 * handover has one observer, and gyre_systemd_options.handover uses it.
 * @return 0; -EEXIST if the handover has an observer; -EINVAL after gyre_handover_ready. */
GYRE_API int gyre_handover_set_observer(gyre_handover *handover, gyre_handover_fn fn, void *arg);

/** Tells the old process to drain, closes the received listeners that no server uses, applies each
 * `file_mode` to its received socket, and starts waiting for a new process. Call it once.
 * @return 0; -ETIMEDOUT if the old process stopped waiting and continues to serve, in which case
 * this process should exit; -EINVAL; as gyre_loop_submit. */
GYRE_API int gyre_handover_ready(gyre_handover *handover);

/** Returns a future, borrowed from the handover, that succeeds when a new process is ready and the
 * servers have started to drain. It is cancelled if the loop terminates or the handover is freed
 * first. To let the drain finish, wait for gyre_server_closed, because freeing the loops limits the
 * drain to 15 s. */
GYRE_API gyre_future *gyre_handover_replaced(gyre_handover *handover);

/** Stops waiting for a new process, and frees the handover without blocking. The servers keep
 * running, and the caller still frees them. It may be called before or after the loops are freed.
 * NULL is ignored. */
GYRE_API void gyre_handover_free(gyre_handover *handover);

#endif
