/* Moves bytes from one socket to another inside the kernel, through a pipe. For the loop's thread.
 *
 * The pipe is empty between calls: the bytes that the sink does not accept are read back and
 * delivered as ordinary input. So one pipe serves a whole loop, and the usual flow control applies.
 */
#pragma once

#include "channel/channel.h"

typedef struct gyre__splice_pipe gyre__splice_pipe;

/* Splicing less than this costs more than copying it. */
enum { GYRE__SPLICE_MIN_SIZE = 16 << 10 };

/* Whether the input of `from` can go directly to the output of `to`, without bypassing a handler or
 * overtaking queued bytes. */
bool gyre__splice_is_possible(const gyre_context *from, const gyre_context *to);

/* Returns a reference to the loop's pipe, which is created on first use, or null on failure. */
[[nodiscard]] gyre__splice_pipe *gyre__splice_pipe_acquire(gyre_loop *loop);

/* Releasing the last reference closes the pipe. */
void gyre__splice_pipe_release(gyre__splice_pipe *pipe);

/* Moves the pending input of `source` to `sink`. Requires gyre__splice_is_possible, and must be
 * called from the selector's dispatch. Returns the number of bytes read from `source`, or 0 if an
 * ordinary receive is needed to determine the socket's state. */
size_t gyre__splice_transfer(const gyre__splice_pipe *pipe, gyre_channel *source,
                             gyre_channel *sink);
