/** @file
 * Migration: moving an open channel to another loop, with its pipeline, its buffered input and its
 * queued output. No byte is lost or reordered, and timeouts keep their remaining time.
 *
 * A channel can move only if each of its handlers has a `migrate` callback that returns 0. */
#ifndef GYRE_MIGRATION_H
#define GYRE_MIGRATION_H

#include <gyre/deadline.h>
#include <gyre/pipeline.h>
#include <gyre/timer.h>

/** Starts to move a socket channel to `target`. The channel works as usual until it leaves its
 * loop, between two callbacks. All later callbacks run on `target`, including the `done` of earlier
 * writes and offloads. Any thread may write to the channel or close it meanwhile. Any thread.
 *
 * `migrated`, unless NULL, receives a future of `target` for the caller to release. It succeeds
 * when the channel is on `target`, and can be cancelled until the channel leaves. After a failure
 * the channel is unchanged. The future fails with:
 * - -ENOTSUP, with a log line, if the channel is a pipe, a test channel, or a datagram socket with
 *   a file or a handover, or if a handler has no `migrate`;
 * - the error of a handler's `migrate`, with a log line that names the handler;
 * - -EALREADY if another move of the channel is in progress;
 * - -EBUSY if the kernel has not finished the channel's pending I/O within 5 s;
 * - GYRE_ESHUTDOWN if the channel or `target` has begun to drain;
 * - GYRE_ECLOSED if the channel has begun to close; -ENOMEM.
 * @return 0; GYRE_ECLOSED; -EINVAL, with a log line, if the two loops differ in `allocator`,
 * `clock` or `track_leaks`; as gyre_promise_new. */
GYRE_API int gyre_channel_migrate(gyre_channel *channel, gyre_loop *target, gyre_future **migrated);

/** As gyre_loop_submit, for a task that must run on the loop of a channel that may move: the task
 * follows the channel, which it retains. Tasks keep their order only while the channel stays on one
 * loop. `fn` receives 0, or the error of a loop that cancelled or rejected the task; with an error
 * it may run on the channel's previous loop. Any thread.
 * @return As gyre_loop_submit. */
GYRE_API int gyre_channel_submit(gyre_channel *channel, gyre_task_fn fn, void *arg);

/** A `migrate` callback for a handler whose state does not depend on its loop. Returns 0. */
GYRE_API int gyre_migration_allow(gyre_context *context, gyre_migration *migration);

/* The remaining functions are only for a `migrate` callback. They list what must move with the
 * handler, and change nothing unless the channel moves. The first three ignore NULL. If memory runs
 * out, the move fails with -ENOMEM. */

/** The timer moves to the new loop. If it is active, it keeps its deadline and period. */
GYRE_API void gyre_migration_add_timer(gyre_migration *migration, gyre_timer *timer);

/** As gyre_migration_add_timer, for a deadline. */
GYRE_API void gyre_migration_add_deadline(gyre_migration *migration, gyre_deadline *deadline);

/** `memory` is `size` bytes from gyre_buffer_pool_allocate on the pool of gyre_context_buffers. It
 * moves to the new loop's pool, which that function returns from then on. A gyre_buffer, and memory
 * that is freed to the pool from which it was allocated, need no call. */
GYRE_API void gyre_migration_add_memory(gyre_migration *migration, void *memory, size_t size);

/** For any other state. If the channel moves, `detach(context)` is called on the old loop, and then
 * `attach(context)` on the new loop, after the timers and memory have moved and before the
 * handler's other callbacks. Either may be NULL. Neither may block, write or pass on an event; use
 * gyre_context_defer for that. If `attach` fails, it should abort the channel. */
GYRE_API void gyre_migration_add_hooks(gyre_migration *migration, gyre_context *context,
                                       void (*detach)(gyre_context *context),
                                       void (*attach)(gyre_context *context));

#endif
