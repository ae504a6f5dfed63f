/** @file
 * A server is a listening TCP or Unix socket whose connections become channels on a group's loops.
 * Any thread may call any function here until the server is freed. */
#ifndef GYRE_SERVER_H
#define GYRE_SERVER_H

#include <gyre/pipeline.h>

/** A listening socket and the channels that it has accepted, from gyre_server_new. */
typedef struct gyre_server gyre_server;

/** Set `group` or `loop`, and `address` or `fd`. Zero selects the default of any other field. */
typedef struct gyre_server_options {
    gyre_group *group;
    gyre_loop *loop;
    /** The address to bind, in the format of gyre/address.h. With port 0 the kernel selects a port.
     * A host name is resolved with a blocking lookup, and its first IPv4 address is preferred. A
     * Unix socket's file is replaced if no socket is bound to it. */
    const char *address;
    /** A socket that is already listening, as GYRE_FD(fd). The server takes ownership, on failure
     * too. */
    int fd;
    /** Makes every loop wait for the listener at all times, even on io_uring or with
     * `max_connections`, where each connection then wakes every idle loop. Use it for connection
     * rates that one loop cannot accept. With or without this option, another loop accepts when one
     * is blocked, and connections are distributed round-robin over the loops that are not stalled.
     */
    bool accept_on_all_loops;
    /** Sets SO_REUSEPORT. Closing such a listener resets the connections in its backlog. */
    bool reuse_port;
    /** The length of the kernel's queue of connections. Default: the kernel's maximum. */
    int backlog;
    /** The limit on open connections. Further connections wait in the backlog, and are reset if the
     * server stops first. Default: limited only by the available descriptors. */
    size_t max_connections;
    /** The permission bits of a Unix socket's file, such as 0660, to which the umask does not
     * apply. The file never has a wider mode. A client needs write permission. It is an error for
     * an `address` that has no file. Default: 0777 less the umask. */
    unsigned file_mode;
    /** Keeps a Unix socket's file when the listener closes. By default the server removes the file,
     * unless it has been replaced, or a handover or gyre_server_dup_fd has shared the listener. The
     * file of a socket from `fd` is never removed. */
    bool keep_file;
    /** Accepts no IPv4 connections on `:80` or `[::]:80`. It is an error for an `address` that is
     * not IPv6. */
    bool ipv6_only;
} gyre_server_options;

/** Encodes a descriptor for an `fd` option, in which 0 means unset. `fd` must not be an error code.
 */
#define GYRE_FD(fd) ((fd) + 1)

typedef struct gyre_server_stats {
    uint64_t accepted;
    uint64_t open;
    /** Connections that were aborted at the deadline of a drain or shutdown, with work or output
     * pending. */
    uint64_t cut_off;
    /** The queued output of the connections in `cut_off`. */
    uint64_t unsent_bytes;
} gyre_server_stats;

/** Called by the inline wrappers below, which pass struct sizes for ABI compatibility. */
GYRE_API int gyre_server_new_sized(const gyre_server_options *options, size_t size,
                                   const gyre_channel_options *channels, size_t channels_size,
                                   size_t handler_size, gyre_server **server);
GYRE_API void gyre_server_get_stats_sized(const gyre_server *server, gyre_server_stats *stats,
                                          size_t size);

/** Creates a server, which starts accepting. `channels` applies to each connection, and its `arg`
 * must stay valid until all connections have closed. The server drains when one of its loops shuts
 * down. The caller frees the server.
 * @return 0; GYRE_EADDRESS or -EINVAL, with a log line that gives the reason; GYRE_EHOSTNOTFOUND;
 * the error of bind, such as -EADDRINUSE; -ENOMEM; GYRE_ESHUTDOWN. */
static inline int gyre_server_new(const gyre_server_options *options,
                                  const gyre_channel_options *channels, gyre_server **server) {
    return gyre_server_new_sized(options, sizeof *options, channels, sizeof *channels,
                                 sizeof(gyre_handler), server);
}

/** Stops accepting and frees the handle, without blocking. Open connections are not closed. It may
 * be called before or after the loops are freed. NULL is ignored. */
GYRE_API void gyre_server_free(gyre_server *server);

/** Returns the listening address, with the actual port. The address is borrowed from the server. */
GYRE_API const gyre_address *gyre_server_address(const gyre_server *server);

/** Starts a drain, without blocking. The server stops accepting. Each channel receives the drain
 * event, and closes gracefully once it has no hold. A channel whose peer has sent nothing yet stays
 * open until it is one second old. After `timeout`, the remaining channels are aborted with
 * GYRE_EDRAINTIMEOUT, counted and logged. A `timeout` of 0 or less, including GYRE_OFF, expires at
 * once. A later call can shorten the timeout. */
GYRE_API void gyre_server_drain(gyre_server *server, int64_t timeout);

/** Returns a borrowed future, which the caller does not release, unlike that of
 * gyre_channel_closed. It completes when the server has stopped accepting and its last channel has
 * closed, whether by a drain, a handover or a shutdown, so `main` can wait for it. It cannot be
 * cancelled. */
GYRE_API gyre_future *gyre_server_closed(gyre_server *server);

/** Duplicates the listening socket's descriptor. The copy is close-on-exec, and the caller closes
 * it. While the copy is open, the kernel keeps queueing connections, even after this server stops.
 * @return The descriptor; GYRE_ECLOSED if the server has stopped accepting; -EMFILE. */
GYRE_API int gyre_server_dup_fd(gyre_server *server);

/** Reads the server's counters, summed over its loops. Any thread. */
static inline void gyre_server_get_stats(const gyre_server *server, gyre_server_stats *stats) {
    gyre_server_get_stats_sized(server, stats, sizeof *stats);
}

#endif
