/** @file
 * A channel is one connection or socket, on one loop, with a pipeline of handlers
 * (gyre/pipeline.h).
 *
 * Any thread that has a reference may call these functions, unless they say "loop only". A channel
 * that is passed to a callback is borrowed. Closing does not free a channel: calls on a retained
 * channel stay safe, and return GYRE_ECLOSED. None of these functions calls a handler's inbound
 * callbacks or a write completion before it returns. */
#ifndef GYRE_CHANNEL_H
#define GYRE_CHANNEL_H

#include <gyre/address.h>
#include <gyre/clock.h>
#include <gyre/message.h>
#include <gyre/types.h>

/** A channel is reference-counted; see gyre_channel_retain. */
typedef struct gyre_channel gyre_channel;

struct gyre_handler;

/** How long after accepting a connection a drain waits for its first input before closing it. */
#define GYRE_DRAIN_GRACE_PERIOD GYRE_SECONDS(1)

/** Zero selects the default of each field. */
typedef struct gyre_channel_options {
    /** Called on the channel's loop before any other callback, to add handlers. An error closes the
     * channel. */
    int (*setup)(gyre_channel *channel, void *arg);
    /** Passed to `setup`, `handler` and `prepare_socket`. A server's channels share it, across
     * loops. */
    void *arg;
    /** Added last, after `setup`, so a channel with one handler needs no `setup`. The table must
     * stay valid while channels are created with it or use it. */
    const struct gyre_handler *handler;

    /** The channel is unwritable above this many queued bytes. Default 64 KiB. */
    int64_t high_water;
    /** The channel becomes writable again at this many queued bytes. Default `high_water` / 2. */
    int64_t low_water;
    /** The channel stops reading above this many queued bytes, unless this is GYRE_OFF. The default
     * is 4 MiB for a server's channels. It is GYRE_OFF for others, because two peers that both
     * stop reading would deadlock. */
    int64_t pause_reading_above;
    /** The channel fails with GYRE_EWRITELIMIT above this many queued bytes, unless this is
     * GYRE_OFF. Default 64 MiB. */
    int64_t write_limit;
    /** The channel fails with GYRE_EWRITESTALLED if output makes no progress for this long, in
     * gyre's queue or the kernel's. GYRE_FOREVER disables the timeout. Default 60 s. */
    int64_t stall_timeout;
    /** A duration, unrelated to SO_LINGER: how long a close waits for the peer's EOF after the peer
     * has acknowledged all output. With GYRE_OFF a close waits for neither. Default 5 s. */
    int64_t linger;

    /** Turns TCP_NODELAY off. */
    bool nagle;
    /** A duration, not a flag: the idle time before TCP keep-alive probes begin. Default: no
     * probes. */
    int64_t keepalive;
    /** SO_SNDBUF and SO_RCVBUF. Default: the kernel tunes them. */
    int send_buffer, receive_buffer;
    /** Called with each new socket before it binds or connects, to set other socket options.
     * Accepted sockets inherit most options from the listener. An error fails the call that
     * created the socket. */
    int (*prepare_socket)(int fd, void *arg);

    /** Ignored. It exists only for compatibility. */
    size_t private_handler_size;
} gyre_channel_options;

/** Takes another reference. Returns `channel`. */
GYRE_API gyre_channel *gyre_channel_retain(gyre_channel *channel);

/** Releases a reference. This does not close the channel. NULL is ignored. */
GYRE_API void gyre_channel_release(gyre_channel *channel);

/** Returns the channel's loop, which stays safe to call while the channel exists. Only
 * gyre_channel_migrate changes the result. */
GYRE_API gyre_loop *gyre_channel_loop(const gyre_channel *channel);

/** A pointer for the caller's own use, NULL at first. gyre does not synchronise it. */
GYRE_API void gyre_channel_set_data(gyre_channel *channel, void *data);
GYRE_API void *gyre_channel_data(const gyre_channel *channel);

/** Returns false once the channel has begun to close. */
GYRE_API bool gyre_channel_is_open(const gyre_channel *channel);

/** Returns whether the `active` event has entered the pipeline, and the channel has not terminated.
 * A handler such as TLS may still be delaying the event; see gyre_context_is_active. Loop only;
 * false on another thread. */
GYRE_API bool gyre_channel_is_active(const gyre_channel *channel);

/** Returns whether the channel accepts writes and its queue is within the water marks. On an open
 * channel, a result of false is followed by a `writability` event when that changes. */
GYRE_API bool gyre_channel_is_writable(const gyre_channel *channel);

/** Returns whether the end of input has entered the pipeline. Loop only; true on another thread. */
GYRE_API bool gyre_channel_input_has_ended(const gyre_channel *channel);

/** Returns whether bytes, EOF or an error have arrived and not yet entered the pipeline. Check this
 * before reusing an idle connection. It makes a system call. Loop only; false on another thread,
 * and after the channel has closed. */
GYRE_API bool gyre_channel_has_unread_input(gyre_channel *channel);

/** Returns whether the pipeline has a handler, such as TLS's, that has called
 * gyre_context_mark_secure. Loop only; false on another thread. */
GYRE_API bool gyre_channel_is_secure(const gyre_channel *channel);

/** Returns the number of bytes queued for output. Loop only; 0 on another thread. */
GYRE_API size_t gyre_channel_queued(const gyre_channel *channel);

/** Returns gyre_channel_queued plus the bytes that the kernel has not yet transmitted, which the
 * peer cannot have seen. It makes a system call. Loop only; 0 on another thread, and after the
 * channel has closed. */
GYRE_API size_t gyre_channel_get_untransmitted_size(gyre_channel *channel);

/** Returns the error that has stopped the output, such as -ECONNRESET, or 0. The channel closes
 * with that error once the input that has already arrived is delivered. Loop only; 0 on another
 * thread. */
GYRE_API int gyre_channel_get_output_error(const gyre_channel *channel);

/** Returns the channel's `stall_timeout`, with the default applied. */
GYRE_API int64_t gyre_channel_get_stall_timeout(const gyre_channel *channel);

/** These return the channel's `high_water` and `low_water`, with the defaults applied. */
GYRE_API int64_t gyre_channel_get_high_water(const gyre_channel *channel);
GYRE_API int64_t gyre_channel_get_low_water(const gyre_channel *channel);

/** Returns the channel's `write_limit` in bytes, or INT64_MAX if it has none. */
GYRE_API int64_t gyre_channel_get_write_limit(const gyre_channel *channel);

/** Writes a copy of `bytes` through the whole pipeline. Writes keep their order, and are sent by
 * the end of the loop's turn. A write that cannot be queued fails the channel, because the stream
 * would otherwise continue with bytes missing.
 * @return 0; GYRE_ECLOSED; GYRE_EWRITELIMIT; -ENOMEM; on the loop, a handler's error; on another
 * thread, GYRE_EMEMORYBUDGET. */
GYRE_API int gyre_channel_write(gyre_channel *channel, const void *bytes, size_t size);

/** As gyre_channel_write. Takes ownership of `buffer`, also on failure. */
GYRE_API int gyre_channel_write_buffer(gyre_channel *channel, gyre_buffer *buffer);

/** As gyre_channel_write_buffer, for a message of any type. If the write is accepted, `done`
 * (unless NULL) is called once, on the loop: with 0 when the kernel has the last byte, or with an
 * error.
 * @return Also GYRE_EUNHANDLED if no handler encodes the message's type. */
GYRE_API int gyre_channel_write_message(gyre_channel *channel, gyre_message message,
                                        gyre_task_fn done, void *arg);

/** Sends the queued output now instead of at the end of the turn. This is optional. Loop only. */
GYRE_API void gyre_channel_flush(gyre_channel *channel);

/** Stops inbound messages immediately, in every decoder, until gyre_channel_resume. Pauses do not
 * nest. From another thread, both calls take effect in the loop's next turn. A pause also stops a
 * TLS handshake, so pause a TLS channel in `active` and not in `setup`. */
GYRE_API void gyre_channel_pause(gyre_channel *channel);
GYRE_API void gyre_channel_resume(gyre_channel *channel);

/** Returns whether a pause or queued output is stopping input. Loop only; false on another thread.
 */
GYRE_API bool gyre_channel_is_paused(const gyre_channel *channel);

/** Half-closes the channel: sends EOF after the queued output, and continues reading. */
GYRE_API void gyre_channel_end_output(gyre_channel *channel);

/** Closes gracefully, so that the peer receives all output: sends the queued output and EOF, and
 * then discards input until the peer's EOF arrives or `linger` expires. */
GYRE_API void gyre_channel_close(gyre_channel *channel);

/** Closes immediately: drops the queued output and resets the connection. The `closed` callback
 * reports `error`, or GYRE_EABORTED if `error` is 0. */
GYRE_API void gyre_channel_abort(gyre_channel *channel, int error);

/** Marks work in progress and takes a reference; each call needs one gyre_channel_unhold. While the
 * channel has a hold, neither the peer's EOF nor a drain closes it. A reset, an error or a close
 * still does, and the hold must still be released. Returns `channel`. */
GYRE_API gyre_channel *gyre_channel_hold(gyre_channel *channel);

/** Releases a hold and its reference. */
GYRE_API void gyre_channel_unhold(gyre_channel *channel);

/** Returns whether a drain has begun. The channel then closes when it has no hold. */
GYRE_API bool gyre_channel_is_draining(const gyre_channel *channel);

/** Called when `work` has completed or was cancelled. `work` and `channel` are borrowed. The
 * channel may have closed and freed its handlers' state; check with gyre_pipeline_find. */
typedef void (*gyre_offload_fn)(void *arg, gyre_channel *channel, gyre_future *work);

/** Runs `fn` on `pool` and then `done` on the loop, both with `arg`, and holds the channel until
 * then. If this returns 0, `done` is called exactly once and may free `arg`. Input continues, and
 * jobs complete in any order; pause the channel to respond in order. Loop only.
 * @return As gyre_pool_submit; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_channel_offload(gyre_channel *channel, gyre_pool *pool, gyre_call_fn fn,
                                  gyre_offload_fn done, void *arg);

/** Creates a future that the caller must release; this is not a predicate. The future completes
 * after the channel's last callback, with the error of the `closed` callback.
 * @return 0; -ENOMEM; GYRE_ESHUTDOWN, which means that the channel has closed or is about to. */
GYRE_API int gyre_channel_closed(gyre_channel *channel, gyre_future **closed);

/** These get the address of either end, until the `closed` callbacks have returned. Loop only.
 * @return 0; GYRE_ECLOSED; -ENOTCONN; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_channel_peer_address(gyre_channel *channel, gyre_address *address);
GYRE_API int gyre_channel_local_address(gyre_channel *channel, gyre_address *address);

/** Replaces the peer and local addresses, for a connection that came through a proxy. Loop only.
 * @return 0; -ENOMEM; GYRE_ECLOSED; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_channel_set_addresses(gyre_channel *channel, const gyre_address *peer,
                                        const gyre_address *local);

/** Returns the socket, for getting and setting options. Do not read, write or close it. Loop only.
 * @return The descriptor; GYRE_ECLOSED; -ENOTSOCK; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_channel_fd(gyre_channel *channel);

#endif
