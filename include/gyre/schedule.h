/** @file
 * Timers that any thread can set and cancel. They fire by the rules in gyre/timer.h.
 *
 * `future`, unless NULL, receives a future for the caller to release; releasing it does not cancel.
 * The future completes exactly once: with the function's outcome, or with -ECANCELED after
 * gyre_future_cancel or at shutdown. */
#ifndef GYRE_SCHEDULE_H
#define GYRE_SCHEDULE_H

#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/types.h>

/** Calls `fn` on the loop after `delay`. If gyre_future_cancel succeeds, `fn` is never called. Any
 * thread.
 * @return 0; -EINVAL for a null function; GYRE_ESHUTDOWN once shutdown has cancelled the timers;
 * GYRE_EQUEUEFULL on another thread than the loop's, if the loop is at its limit of timer requests
 * or due listeners; -ENOMEM; the error of a thread that could not start. */
GYRE_API int gyre_loop_schedule(gyre_loop *loop, int64_t delay, gyre_call_fn fn, void *arg,
                                gyre_future **future);

/** As gyre_loop_schedule, at a deadline on the loop's clock. Does not read the clock. */
GYRE_API int gyre_loop_schedule_at(gyre_loop *loop, int64_t deadline, gyre_call_fn fn, void *arg,
                                   gyre_future **future);

/** As gyre_loop_schedule, and then again every `period` from the first deadline, until `fn` returns
 * an error or the future is cancelled. Each run's `result` is destroyed. If another thread cancels
 * during a run, that run finishes before the future's listeners run.
 * @return Also -EINVAL unless `period` is positive. */
GYRE_API int gyre_loop_schedule_fixed_rate(gyre_loop *loop, int64_t delay, int64_t period,
                                           gyre_call_fn fn, void *arg, gyre_future **future);

/** As gyre_loop_schedule_fixed_rate, but each `period` counts from the end of the previous run. */
GYRE_API int gyre_loop_schedule_fixed_delay(gyre_loop *loop, int64_t delay, int64_t period,
                                            gyre_call_fn fn, void *arg, gyre_future **future);

/** Queries the time until a scheduled function's next run, and delays nothing. Any thread.
 * @return The remaining time; 0 if the run is due or the future has completed; -EINVAL if `future`
 * did not come from a function in this header. */
GYRE_API int64_t gyre_future_delay(const gyre_future *future);

#endif
