/** @file
 * An inactivity deadline: a timeout that measures the peer, and not the loop or the network. gyre
 * uses one for every timeout on a peer. Loop only.
 *
 * Unlike a gyre_timer, a deadline expires only after the input that had already arrived has been
 * read, and is extended by the time for which the loop was blocked or the process was stopped. A
 * deadline on a channel also restarts while the channel's input is paused, and while the peer is
 * reading a backlog of output (4 KiB or more, in gyre's queue or the kernel's).
 *
 * gyre checks these conditions four times in each timeout. On a loop with its own `clock`, a jump
 * of that clock counts in full. */
#ifndef GYRE_DEADLINE_H
#define GYRE_DEADLINE_H

#include <gyre/channel.h>

/** Opaque. Do not move, copy or free a deadline while it is active. */
typedef union gyre_deadline {
    unsigned char private_bytes[160];
    int64_t private_alignment;
} gyre_deadline;

/** Initializes an inactive deadline for the peer of `channel`. It takes no reference, so stop the
 * deadline in the handler's `removed` at the latest. `fn` receives status 0 when the deadline
 * expires, or -ECANCELED if it is active when shutdown cancels the loop's timers. Any thread. */
GYRE_API void gyre_deadline_init(gyre_deadline *deadline, gyre_channel *channel, gyre_task_fn fn,
                                 void *arg);

/** As gyre_deadline_init, without a channel: for a response that arrives through a watcher, or for
 * a total timeout that neither a pause nor output extends. `loop` must outlive every call on the
 * deadline. */
GYRE_API void gyre_deadline_init_on_loop(gyre_deadline *deadline, gyre_loop *loop, gyre_task_fn fn,
                                         void *arg);

/** Starts or restarts the deadline, which expires once after `timeout`. Call this at each sign of
 * progress; restarting is cheap. GYRE_FOREVER stops the deadline, and a negative `timeout` means
 * 0.
 * @return As gyre_timer_start. */
GYRE_API int gyre_deadline_start(gyre_deadline *deadline, int64_t timeout);

/** Stops the deadline if it is active. A zeroed deadline is accepted.
 * @return As gyre_timer_stop. */
GYRE_API int gyre_deadline_stop(gyre_deadline *deadline);

/** Returns whether the deadline is running. False on another thread. */
GYRE_API bool gyre_deadline_is_active(const gyre_deadline *deadline);

#endif
