/** @file
 * A future holds the result of an asynchronous operation. Each future belongs to a loop, on which
 * its listeners run. Any thread that holds a reference may call any function here. */
#ifndef GYRE_FUTURE_H
#define GYRE_FUTURE_H

#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/types.h>

/** Called when `future` has completed. `future` is borrowed until the listener returns. */
typedef void (*gyre_listener_fn)(void *arg, gyre_future *future);

/** Adds a reference. Returns `future`. */
GYRE_API gyre_future *gyre_future_retain(gyre_future *future);

/** Releases a reference. This does not cancel the future, and its listeners still run. NULL is
 * ignored. */
GYRE_API void gyre_future_release(gyre_future *future);

/** Returns the future's loop. The handle stays valid as long as the future does. */
GYRE_API gyre_loop *gyre_future_loop(const gyre_future *future);

/** Returns GYRE_EPENDING, 0 for success, -ECANCELED, or the error with which the future failed. */
GYRE_API int gyre_future_status(const gyre_future *future);

/** As gyre_future_status, but a success does not claim a channel; see gyre/combine.h. For code that
 * produces or forwards the result, and does not use it. */
GYRE_API int gyre_future_peek_status(const gyre_future *future);

/** Returns the value, borrowed from the future. Returns NULL if the future has not succeeded or the
 * value has been taken. */
GYRE_API void *gyre_future_value(const gyre_future *future);

/** As gyre_future_value, but transfers ownership to the caller, so the value's destructor will not
 * run. Only the first call returns the value, even if several futures share it. */
GYRE_API void *gyre_future_take(gyre_future *future);

/** Adds a listener. Listeners run once each, in the order added, on the future's loop, and never
 * inside the call that adds them or completes the future. After the loop has terminated, they
 * instead run on the calling thread, with no lock held.
 * @return 0; -EINVAL for a null function; -ENOMEM; GYRE_EQUEUEFULL on another thread than the
 * loop's, if the loop is at its limit of due listeners. Neither of the last two occurs while the
 * future has no other listener from this function. As an exception, a future that has returned
 * GYRE_EQUEUEFULL returns it again on other threads while the loop's state is GYRE_SHUT_DOWN. */
GYRE_API int gyre_future_listen(gyre_future *future, gyre_listener_fn fn, void *arg);

/** Removes the first listener with this function and argument.
 * @return 0 if the listener was removed and will not run; -ENOENT if there is no such listener, or
 * it has started to run. */
GYRE_API int gyre_future_unlisten(gyre_future *future, gyre_listener_fn fn, void *arg);

/** Completes the future with -ECANCELED.
 * @return 0; GYRE_ECOMPLETED; GYRE_EUNCANCELLABLE, for example if its function has started. */
GYRE_API int gyre_future_cancel(gyre_future *future);

/** Blocks until the future completes, or for `timeout` on the real clock (GYRE_FOREVER: no limit).
 * With several CPUs, it spins for up to 2 µs before it sleeps.
 * @return The future's status, which is GYRE_EPENDING if `timeout` expired; -EDEADLK if the future
 * is pending and needs the calling thread, because that thread runs its loop or the loop of a
 * required input. A caller-run loop that has not run yet has no thread, so the wait lasts until
 * some other thread runs it. */
GYRE_API int gyre_future_wait(gyre_future *future, int64_t timeout);

#endif
