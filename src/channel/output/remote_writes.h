/* Writes from other threads, which wait in a FIFO list until the loop passes them to the pipeline.
 *
 * `channel->remote_writes` points to the newest entry of a circular list, and is also the list's
 * spin lock. No allocation or callback happens under that lock. */
#pragma once

#include "channel/channel.h"

/* For other threads. As gyre_channel_write and gyre_channel_write_message. */
int gyre__remote_writes_add_bytes(gyre_channel *channel, const void *bytes, size_t size);
int gyre__remote_writes_add_message(gyre_channel *channel, gyre_message message, gyre_task done);

/* Passes the queued writes to the pipeline. With `may_yield`, it stops when the I/O time slice
 * expires, sets `has_remote_backlog` and marks the channel dirty. */
void gyre__remote_writes_apply(gyre_channel *channel, bool may_yield);

/* Call before an operation that must follow the writes that other threads have completed. */
static inline void gyre__remote_writes_apply_all(gyre_channel *channel) {
    /* Relaxed: coherence alone shows a write that happened before this call. */
    if (GYRE__UNLIKELY(atomic_load_explicit(&channel->remote_writes, memory_order_relaxed)))
        gyre__remote_writes_apply(channel, false);
}

/* Fails the queued writes of a terminated channel with `error`. */
void gyre__remote_writes_discard(gyre_channel *channel, int error);

/* The following functions are defined in operations.c. */

/* Any thread. Sets the atomic `flags`, and has the loop apply the requests. Neither can fail. */
void gyre__channel_post_update(gyre_channel *channel, uint32_t flags);
void gyre__channel_post_abort(gyre_channel *channel, int error);

/* If the I/O time slice expires, the remaining writes and a close wait for the next call. */
void gyre__channel_apply_remote_requests(gyre_channel *channel);
