/** @file
 * A thread pool for blocking jobs, which must not run on a loop. Any thread may call any function
 * here until the pool is freed. */
#ifndef GYRE_POOL_H
#define GYRE_POOL_H

#include <gyre/allocator.h>
#include <gyre/clock.h>
#include <gyre/error.h>
#include <gyre/log.h>
#include <gyre/thread.h>
#include <gyre/types.h>

/** Zero selects the default of each field. */
typedef struct gyre_pool_options {
    /** Names the threads and the log lines. Copied. Default "gyre-pool". */
    const char *name;
    /** The maximum number of threads, up to 4,096. Threads start on demand. The default is 4 for
     * each CPU, with CPUs counted as for `loops` in gyre_group_options. */
    size_t threads;
    /** The maximum number of jobs that have not started, or GYRE_OFF. Default 65,536. */
    int64_t queue_limit;
    /** Each thread's stack in bytes. Default: the C library's. */
    size_t stack_size;
    gyre_thread_factory thread_factory;
    gyre_allocator allocator;
    gyre_logger logger;
} gyre_pool_options;

/** The implementation of gyre_pool_new. `size` lets later versions extend the options. */
GYRE_API int gyre_pool_new_sized(const gyre_pool_options *options, size_t size, gyre_pool **pool);

/** Creates a pool, which the caller frees. `options` may be NULL.
 * @return 0; -EINVAL, with a log line that names the option; -ENOMEM. */
static inline int gyre_pool_new(const gyre_pool_options *options, gyre_pool **pool) {
    return gyre_pool_new_sized(options, sizeof *options, pool);
}

/** Gets the loop's default pool, which file operations and gyre_fiber_call_blocking use if their
 * `pool` is NULL. It is created on first use, and has up to 4 threads. `*pool` is borrowed: the
 * loop frees it when it terminates, and waits for its jobs then, so a job's wait for that
 * termination returns -EDEADLK. Loop only.
 * @return 0; -ENOMEM; GYRE_ESHUTDOWN; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_loop_get_default_pool(gyre_loop *loop, gyre_pool **pool);

/** Rejects new jobs, blocks until all accepted jobs have run and the threads have exited, and
 * frees the pool. NULL is ignored.
 * @return 0; -EDEADLK, without any effect, on one of the pool's threads. */
GYRE_API int gyre_pool_free(gyre_pool *pool);

/** Rejects new jobs, cancels those that have not started, and logs their number. Does not block. */
GYRE_API void gyre_pool_shutdown_now(gyre_pool *pool);

/** Calls `fn` on one of the pool's threads and returns a future, as gyre_loop_call does and
 * gyre_loop_submit does not. `future`, unless NULL, receives a reference for the caller to release.
 * The future can be cancelled until `fn` starts. It belongs to `loop`, or to the calling thread's
 * loop if `loop` is NULL, and that loop's graceful shutdown waits for it.
 * @return 0; -EINVAL for a null function, or no loop; GYRE_EQUEUEFULL at `queue_limit`, or as for
 * gyre_promise_new; GYRE_ESHUTDOWN from the pool or the loop; -ENOMEM; the error of a thread that
 * could not start, if the pool has no other thread. */
GYRE_API int gyre_pool_submit(gyre_pool *pool, gyre_loop *loop, gyre_call_fn fn, void *arg,
                              gyre_future **future);

/** As gyre_pool_submit, but jobs with the same `key` run one at a time, and complete in the order
 * submitted. */
GYRE_API int gyre_pool_submit_keyed(gyre_pool *pool, gyre_loop *loop, uint64_t key, gyre_call_fn fn,
                                    void *arg, gyre_future **future);

/** Takes a weak reference, which keeps the pool's memory after gyre_pool_free. Its holder may still
 * submit jobs, which then fail with GYRE_ESHUTDOWN, and cleanups. Returns `pool`. */
GYRE_API gyre_pool *gyre_pool_retain_weak(gyre_pool *pool);

/** Releases a reference from gyre_pool_retain_weak. NULL is ignored. */
GYRE_API void gyre_pool_release_weak(gyre_pool *pool);

/** The caller's storage for gyre_pool_submit_cleanup. It needs no initialization. */
typedef struct gyre_pool_cleanup {
    struct gyre_pool_cleanup *private_next;
    void (*private_fn)(void *arg);
    void *private_arg;
} gyre_pool_cleanup;

/** Calls `fn` on one of the pool's threads, for a destructor that may block. It cannot fail or be
 * cancelled, needs no loop, and is exempt from `queue_limit`. gyre_pool_free waits for it. `fn` may
 * free `storage`. If the pool has shut down or cannot start a thread, `fn` runs inside this call.
 */
GYRE_API void gyre_pool_submit_cleanup(gyre_pool *pool, gyre_pool_cleanup *storage,
                                       void (*fn)(void *arg), void *arg);

#endif
