/** @file
 * A semaphore, a mutex and a retry loop for fibers. Link with gyre::fiber.
 *
 * The fibers of any loops may share a semaphore or mutex. Waiters are served in the order in which
 * they began to wait. A wait that returns an error has acquired nothing. Both objects lie in the
 * caller's storage and need no destructor. Do not move or copy one while it is in use. */
#ifndef GYRE_FIBER_SYNC_H
#define GYRE_FIBER_SYNC_H

#include <gyre/fiber.h>
#include <gyre/retry.h>

/** Opaque. A zeroed semaphore has no permits. */
typedef union gyre_semaphore {
    unsigned char private_bytes[96];
    int64_t private_alignment;
} gyre_semaphore;

/** Initializes a semaphore that is not in use. Any thread. */
GYRE_API void gyre_semaphore_init(gyre_semaphore *semaphore, size_t permit_count);

/** Takes one permit, and waits while there is none. Fiber only.
 * @return As gyre_fiber_yield. */
GYRE_API int gyre_semaphore_acquire(gyre_semaphore *semaphore);

/** As gyre_semaphore_acquire, but never waits. Any thread.
 * @return 0; -EAGAIN if there is no permit. */
GYRE_API int gyre_semaphore_try_acquire(gyre_semaphore *semaphore);

/** As gyre_semaphore_acquire, but blocks the calling thread for up to `timeout`, which may be
 * GYRE_FOREVER. For plain threads and a pool's jobs.
 * @return 0; -ETIMEDOUT; -EDEADLK, with a log line, in a fiber or a loop's callback. */
GYRE_API int gyre_semaphore_acquire_blocking(gyre_semaphore *semaphore, int64_t timeout);

/** Adds one permit, which the caller need not have acquired. The count saturates at SIZE_MAX. Any
 * thread. */
GYRE_API void gyre_semaphore_release(gyre_semaphore *semaphore);

/** Opaque. A zeroed mutex is unlocked. Unlike a pthread mutex, it may be held across a wait. */
typedef union gyre_mutex {
    unsigned char private_bytes[96];
    int64_t private_alignment;
} gyre_mutex;

/** Locks the mutex, and waits while another fiber holds it. The fiber must unlock it before it
 * returns. Fiber only.
 * @return As gyre_fiber_yield; -EDEADLK, with a log line, if the caller already holds it. */
GYRE_API int gyre_mutex_lock(gyre_mutex *mutex);

/** As gyre_mutex_lock, but never waits, and also works in an interrupted fiber. Fiber only.
 * @return 0; -EAGAIN if the mutex is locked. */
GYRE_API int gyre_mutex_try_lock(gyre_mutex *mutex);

/** Unlocks the mutex. Never waits, and also works in an interrupted fiber. Fiber only.
 * @return 0; -EPERM, with a log line and no effect, if the caller does not hold it. */
GYRE_API int gyre_mutex_unlock(gyre_mutex *mutex);

/** Called by the inline wrapper below, which passes the struct size so that the struct can grow. */
GYRE_API bool gyre_fiber_retry_sized(int *error, int64_t *attempt_count,
                                     const gyre_retry_options *options, size_t size);

/** The condition of a retry loop:
 *
 *     int64_t attempt_count = 0;
 *     do error = send_request(server);
 *     while (gyre_fiber_retry(&error, &attempt_count, nullptr));
 *
 * Counts the attempt whose result is `*error`. If another should follow, sleeps for the backoff
 * delay and returns true. Otherwise returns false, and `*error` is the loop's result: the last
 * attempt's result, an error of gyre_fiber_sleep, or -EINVAL, with a log line, for a bad option.
 * `options` may be NULL. For a timeout, put the loop in a GYRE_SCOPE. Fiber only. */
static inline bool gyre_fiber_retry(int *error, int64_t *attempt_count,
                                    const gyre_retry_options *options) {
    return gyre_fiber_retry_sized(error, attempt_count, options, sizeof *options);
}

#endif
