/** @file
 * Shutting down a loop.
 *
 * A graceful shutdown starts with the drain: the loop notifies its holds, and works as usual until
 * they are freed. In the quiet period, the loop cancels its timers, runs its hooks, and accepts
 * tasks until none has run for the given duration. The timeout ends both phases. Finally the loop
 * rejects new tasks, calls the accepted tasks, closes its watchers and channels, and completes its
 * termination future. */
#ifndef GYRE_SHUTDOWN_H
#define GYRE_SHUTDOWN_H

#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/types.h>

/** The shutdown timeout of gyre_loop_free and gyre_group_free: 15 s. */
#define GYRE_DEFAULT_SHUTDOWN_TIMEOUT INT64_C(15000000000)

/** A loop only moves forward through these states, and may skip some. */
typedef enum gyre_state {
    GYRE_NOT_STARTED,
    GYRE_STARTED,
    GYRE_SHUTTING_DOWN, /**< Draining or in the quiet period; still accepts tasks. */
    GYRE_SHUT_DOWN,     /**< Rejects new tasks, and is calling the accepted tasks. */
    GYRE_TERMINATED
} gyre_state;

/** Marks work that a graceful shutdown waits for. For work on a channel, see gyre_channel_hold. */
typedef struct gyre_hold gyre_hold;

/** Returns the loop's state. Any thread. */
GYRE_API gyre_state gyre_loop_state(const gyre_loop *loop);

/** Starts a graceful shutdown, and does not wait for it. A later request can shorten the quiet
 * period and the timeout, but not lengthen them. Any thread. `terminated`, unless NULL, receives
 * the termination future for the caller to release.
 * @return 0; -EINVAL, with a log line, if `quiet_period` is negative or `timeout` is below it. */
GYRE_API int gyre_loop_shutdown(gyre_loop *loop, int64_t quiet_period, int64_t timeout,
                                gyre_future **terminated);

/** Rejects new tasks immediately, and skips the drain and the quiet period. Pending callbacks get
 * -ECANCELED. Any thread. */
GYRE_API void gyre_loop_shutdown_now(gyre_loop *loop);

/** Returns the future that completes when the loop has terminated. It is borrowed from the loop and
 * cannot be cancelled. It fails if the thread could not start for the quiet period, a callback
 * ended the thread, or the selector was still failing at termination. Any thread. */
GYRE_API gyre_future *gyre_loop_termination(gyre_loop *loop);

/** Adds a hook. Hooks are called once each, on the loop, in the order added: with status 0 after
 * the drain, or with -ECANCELED if the shutdown is immediate or times out first. Any thread.
 * @return 0; -EINVAL for a null function; GYRE_ESHUTDOWN; -ENOMEM; the error of a thread that could
 * not start. */
GYRE_API int gyre_loop_add_shutdown_hook(gyre_loop *loop, gyre_task_fn fn, void *arg);

/** Removes the first hook with this function and argument. Any thread.
 * @return 0, and the hook will not be called; -ENOENT if the hook does not exist or has started.
 */
GYRE_API int gyre_loop_remove_shutdown_hook(gyre_loop *loop, gyre_task_fn fn, void *arg);

/** Creates a hold, an object that makes the drain wait until it is passed to gyre_hold_free. Unlike
 * a channel's hold, it must be freed even after the loop has terminated. `fn`, unless NULL, is
 * called with status 0 once the drain has begun, and with -ECANCELED if the loop terminates while
 * the hold exists. Loop only.
 * @return 0; GYRE_ESHUTDOWN once the drain is over; -ENOMEM; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_hold_new(gyre_loop *loop, gyre_task_fn fn, void *arg, gyre_hold **hold);

/** Frees the hold. No callback follows. Loop only, including the hold's own callback, or any thread
 * once the loop has terminated. NULL is ignored.
 * @return 0; GYRE_EWRONGTHREAD, in which case nothing is done. */
GYRE_API int gyre_hold_free(gyre_hold *hold);

#endif
