/** @file
 * Retrying an operation, with exponential backoff and jitter. In a fiber, use gyre_fiber_retry from
 * gyre/fiber_sync.h. */
#ifndef GYRE_RETRY_H
#define GYRE_RETRY_H

#include <gyre/combine.h>

/** Zero selects the default of each field. */
typedef struct gyre_retry_options {
    /** The limit of attempts, including the first, or GYRE_OFF for no limit. Default 5. */
    int64_t max_attempts;
    /** The delay after the first failure, which doubles after each further one. Default 100 ms. */
    int64_t initial_delay;
    /** The limit of the delay, also of the first. Default 10 s, or `initial_delay` if that is
     * longer. */
    int64_t max_delay;
    /** Each delay is shortened by a random part of up to this percentage, so that clients that
     * failed together do not retry together. From 1 to 100, or GYRE_OFF. Default 50. */
    int64_t jitter_percent;
    /** Returns whether another attempt may follow `error`. By default one follows every error but
     * -ECANCELED, -EINVAL, GYRE_ESHUTDOWN, GYRE_EADDRESS and GYRE_ENORESOLVER. */
    bool (*is_retryable)(int error);
} gyre_retry_options;

/** Starts one attempt. Returns 0 and stores in `attempt` a future of any loop, which gyre releases;
 * or returns an error, which counts as a failed attempt. */
typedef int (*gyre_attempt_fn)(void *arg, gyre_future **attempt);

/** Called by the inline wrappers below, which pass the struct size so that the struct can grow. */
GYRE_API int gyre_future_retry_sized(gyre_loop *loop, gyre_attempt_fn start, void *arg,
                                     gyre_discard_fn discard, int64_t timeout,
                                     const gyre_retry_options *options, size_t size,
                                     gyre_future **future);
GYRE_API int64_t gyre_retry_compute_delay_sized(int error, int64_t attempt_count,
                                                const gyre_retry_options *options, size_t size);

/** Calls `start(arg)` on `loop`, never inside this call, and again after each failed attempt. Any
 * thread. `discard` and `options` may be NULL. `start` is not called once the listeners of `future`
 * have begun to run.
 *
 * `future` receives a future for the caller to release. It gets the value of the attempt that
 * succeeds, or the last attempt's error. It fails with -ETIMEDOUT after `timeout`, which covers all
 * attempts and delays and may be GYRE_FOREVER, and with -ECANCELED at the end of the loop's drain.
 * Both of these, and gyre_future_cancel, cancel the current attempt. If that attempt succeeds
 * regardless, `discard` gets its value.
 * @return 0; -EINVAL, with a log line; as gyre_loop_schedule. */
static inline int gyre_future_retry(gyre_loop *loop, gyre_attempt_fn start, void *arg,
                                    gyre_discard_fn discard, int64_t timeout,
                                    const gyre_retry_options *options, gyre_future **future) {
    return gyre_future_retry_sized(loop, start, arg, discard, timeout, options, sizeof *options,
                                   future);
}

/** For a retry loop of your own, in which `attempt_count` attempts have failed, the last one with
 * `error`. Any thread. `options` may be NULL.
 * @return The delay before the next attempt, which is positive; `error` if no attempt should
 * follow; -EINVAL, with a log line. */
static inline int64_t gyre_retry_compute_delay(int error, int64_t attempt_count,
                                               const gyre_retry_options *options) {
    return gyre_retry_compute_delay_sized(error, attempt_count, options, sizeof *options);
}

#endif
