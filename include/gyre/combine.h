/** @file
 * Combinators, which create a future from other futures. Any thread may call these functions.
 *
 * Each function borrows its inputs, and retains them as long as it needs them. The caller releases
 * the new future. Only gyre_future_join and gyre_future_select_success cancel their inputs. The
 * other functions never complete an input, so other code may share it. Each function returns 0,
 * -EINVAL for a null input, or an error of gyre_promise_new, and has no effect after an error.
 *
 * A combinator abandons each input whose result it does not deliver, for example after a cancel or
 * a timeout. If that result is the channel of a connect, the last release of the input closes the
 * channel, unless it is claimed. A caller claims it by getting the status 0 or the value from the
 * input, or from a future that delivers it. */
#ifndef GYRE_COMBINE_H
#define GYRE_COMBINE_H

#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/types.h>
#include <stddef.h>

/** Called when `source` has succeeded. The function completes `next`, or retains it and completes
 * it later. Both arguments are borrowed, and the source's value stays valid until `next` completes.
 */
typedef void (*gyre_then_fn)(void *arg, gyre_future *source, gyre_promise *next);

/** Undoes an operation that succeeded although its result is not used, for example by removing the
 * file that it created. Called once, as a listener of the operation's future. `value` is that
 * future's value, which is borrowed and never NULL. Not needed if the value's destructor suffices,
 * nor for a connect.
 */
typedef void (*gyre_discard_fn)(void *value);

/** Creates a future that succeeds without a value after `delay`.
 * @return As gyre_loop_schedule, whose rules for cancellation and shutdown apply. */
GYRE_API int gyre_future_new_delayed(gyre_loop *loop, int64_t delay, gyre_future **future);

/** Creates a future that succeeds without a value when all `count` inputs have succeeded, and fails
 * as soon as one fails. If it fails or is cancelled, it cancels the inputs before its own listeners
 * run, and calls `discard`, unless that is NULL, for each input that has succeeded or still does.
 * gyre_future_wait on the new future does not detect a deadlock with an input's loop. */
GYRE_API int gyre_future_join(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                              gyre_discard_fn discard, gyre_future **joined);

/** Creates a future that gets the value of the first input to succeed. If all fail, it gets the
 * error of `inputs[0]`. `count` must not be 0. The other inputs, or all if the new future is
 * cancelled, are cancelled and discarded as in gyre_future_join. */
GYRE_API int gyre_future_select_success(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                                        gyre_discard_fn discard, gyre_future **selected);

/** Creates a future that completes when all `count` inputs have completed. It succeeds without a
 * value, or fails with the first error that it observes; it examines the inputs in array order. It
 * may also wait for the inputs' listeners, even those added later, so waiting for it in such a
 * listener returns -EDEADLK. */
GYRE_API int gyre_future_all(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                             gyre_future **all);

/** Creates a future that gets the value or error of the first input to complete. `count` must not
 * be 0. */
GYRE_API int gyre_future_any(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                             gyre_future **any);

/** Calls `fn` on the loop of `source` when `source` succeeds. If `source` fails, `next` fails with
 * the same error. In that case, or if `next` is cancelled, `fn` is not called, so free `arg` in a
 * listener on `next`. */
GYRE_API int gyre_future_then(gyre_future *source, gyre_then_fn fn, void *arg, gyre_future **next);

/** Creates a new future, and does not modify `source`. The new future gets the value or error of
 * `source`, or fails with -ETIMEDOUT after `timeout`. It uses a timer on the loop of `source`, so
 * that loop's shutdown cancels it. */
GYRE_API int gyre_future_timeout(gyre_future *source, int64_t timeout, gyre_future **future);

/** Completes `promise` with the value or error of `source`, when that completes. The caller may
 * release both immediately.
 * @return 0; -EINVAL if `source` is null or the promise's own future; -ENOMEM. */
GYRE_API int gyre_promise_follow(gyre_promise *promise, gyre_future *source);

#endif
