/** @file
 * Reports where unreleased buffers, futures and channels were allocated.
 *
 * A loop with the `track_leaks` option records the call stack that allocates each of these objects,
 * and each block from gyre_buffer_pool_allocate. That takes microseconds per object, and disables
 * the loop's memory caches. gyre_loop_free and gyre_group_free report the objects that remain after
 * the loop has terminated. A buffer created without a pool belongs to no loop, and is not tracked.
 */
#ifndef GYRE_LEAKS_H
#define GYRE_LEAKS_H

#include <gyre/loop.h>

/** Logs the loop's live objects, including gyre's own: one warning for each of the 32 call stacks
 * that hold the most bytes, in descending order. Any thread.
 * @return The number of objects; -ENOTSUP if the loop does not track leaks; -ENOMEM. */
GYRE_API int64_t gyre_loop_report_leaks(gyre_loop *loop);

#endif
