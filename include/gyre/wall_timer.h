/** @file
 * Timers at a wall-clock time, such as "at 03:00". A wall time is `int64_t` nanoseconds since
 * 1970-01-01 00:00:00 UTC, on CLOCK_REALTIME. Unlike a gyre_timer, a wall timer follows changes of
 * that clock, and counts the time for which the system was suspended; it does not wake the system.
 *
 * A wall timer fires only while the clock is at or after its time. Timers fire in time order, and
 * equal times in the order of their starts. A loop's `clock` option does not apply. A loop opens
 * one descriptor for its first wall timer, and keeps it until it terminates. */
#ifndef GYRE_WALL_TIMER_H
#define GYRE_WALL_TIMER_H

#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/types.h>

/** Reads the wall clock. The result may decrease. Any thread. */
GYRE_API int64_t gyre_get_wall_time();

/** Opaque. Do not move, copy or free a timer while it is active. */
typedef union gyre_wall_timer {
    unsigned char private_bytes[80];
    int64_t private_alignment;
} gyre_wall_timer;

/** As gyre_timer_init: `fn` gets status 0 when the timer fires, and -ECANCELED if the timer is
 * active when shutdown cancels the loop's timers. `loop` must outlive every call on the timer. Any
 * thread. */
GYRE_API void gyre_wall_timer_init(gyre_wall_timer *timer, gyre_loop *loop, gyre_task_fn fn,
                                   void *arg);

/** Starts or restarts the timer, to fire once at `wall_time`. If that has passed, the timer fires
 * as soon as possible, but not inside this call. Loop only.
 * @return As gyre_timer_start; for a loop's first wall timer also -ENOMEM, or the error of opening
 * a descriptor, such as -EMFILE. */
GYRE_API int gyre_wall_timer_start_at(gyre_wall_timer *timer, int64_t wall_time);

/** As gyre_timer_stop. */
GYRE_API int gyre_wall_timer_stop(gyre_wall_timer *timer);

/** As gyre_timer_is_active. */
GYRE_API bool gyre_wall_timer_is_active(const gyre_wall_timer *timer);

/** Creates a future that succeeds at `wall_time`, for the caller to release; releasing it does not
 * cancel. It fails with -ECANCELED after gyre_future_cancel or at shutdown, or with the error of
 * gyre_wall_timer_start_at. Any thread.
 * @return As gyre_promise_new. */
GYRE_API int gyre_future_new_at_wall_time(gyre_loop *loop, int64_t wall_time, gyre_future **future);

#endif
