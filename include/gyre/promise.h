/** @file
 * A promise is the handle through which a future is completed. Any thread that holds a reference
 * may call any function here. A function with a `value` parameter always takes ownership, and
 * destroys the value on failure. */
#ifndef GYRE_PROMISE_H
#define GYRE_PROMISE_H

#include <gyre/error.h>
#include <gyre/types.h>

/** Creates a promise whose listeners run on `loop`. The caller releases it.
 * @return 0; GYRE_ESHUTDOWN; GYRE_EQUEUEFULL on another thread than the loop's, if the loop is at
 * its limit of due listeners; -ENOMEM; the error of a thread that could not start. */
GYRE_API int gyre_promise_new(gyre_loop *loop, gyre_promise **promise);

/** As gyre_promise_new, and `future` receives a reference of its own to the promise's future. */
GYRE_API int gyre_promise_new_with_future(gyre_loop *loop, gyre_promise **promise,
                                          gyre_future **future);

/** Adds a reference. Returns `promise`. */
GYRE_API gyre_promise *gyre_promise_retain(gyre_promise *promise);

/** Releases a reference. The last release fails a pending promise with GYRE_EBROKENPROMISE. NULL is
 * ignored. */
GYRE_API void gyre_promise_release(gyre_promise *promise);

/** Returns the promise's future, borrowed. Retain it to keep it longer than the promise. */
static inline gyre_future *gyre_promise_future(gyre_promise *promise) {
    return (gyre_future *)promise;
}

/** Completes the promise with a value. `destroy` may be NULL; see gyre_value.
 * @return 0; GYRE_ECOMPLETED. */
GYRE_API int gyre_promise_succeed(gyre_promise *promise, void *value, void (*destroy)(void *value));

/** Completes the promise with an error.
 * @return 0; GYRE_ECOMPLETED; -EINVAL if `error` is not negative, or is GYRE_EPENDING. */
GYRE_API int gyre_promise_fail(gyre_promise *promise, int error);

/** Completes the promise with `value` if `status` is 0, and otherwise with that error. Always
 * releases the caller's reference.
 * @return As gyre_promise_fail. */
GYRE_API int gyre_promise_finish(gyre_promise *promise, int status, gyre_value value);

/** Makes gyre_future_cancel fail from now on. Call it before work that cannot be undone.
 * @return 0; GYRE_ECOMPLETED, for example if the future is already cancelled. */
GYRE_API int gyre_promise_set_uncancellable(gyre_promise *promise);

/** As gyre_promise_set_uncancellable, for a caller that completes the promise without waiting for
 * anything. An interrupted fiber then still waits for the result. Use it if destroying the value
 * would not undo the work, as with an open channel. */
GYRE_API int gyre_promise_begin_completion(gyre_promise *promise);

/** Returns whether gyre_promise_begin_completion has been called for `future`. */
GYRE_API bool gyre_future_has_begun_completion(const gyre_future *future);

/** Creates a future that has already succeeded. The caller releases it.
 * @return As gyre_promise_new. */
GYRE_API int gyre_future_new_succeeded(gyre_loop *loop, void *value, void (*destroy)(void *value),
                                       gyre_future **future);

/** Creates a future that has already failed. The caller releases it.
 * @return As gyre_promise_new; -EINVAL as gyre_promise_fail. */
GYRE_API int gyre_future_new_failed(gyre_loop *loop, int error, gyre_future **future);

#endif
