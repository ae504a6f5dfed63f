/** @file
 * The handles and callbacks that several headers share. */
#ifndef GYRE_TYPES_H
#define GYRE_TYPES_H

/** Runs tasks, timers and I/O, one at a time; see gyre/loop.h. */
typedef struct gyre_loop gyre_loop;

/** A fixed set of loops; see gyre/group.h. */
typedef struct gyre_group gyre_group;

/** Threads for blocking work; see gyre/pool.h. */
typedef struct gyre_pool gyre_pool;

/** The result of an asynchronous operation; see gyre/future.h. */
typedef struct gyre_future gyre_future;

/** The side of a future that completes it; see gyre/promise.h. */
typedef struct gyre_promise gyre_promise;

/** A task, timer or hook. `status` is 0, or -ECANCELED if the loop is shutting down and the
 * function should only release its resources. */
typedef void (*gyre_task_fn)(void *arg, int status);

/** The result of a future. If `destroy` is set, it is called with a non-null `pointer`, unless
 * gyre_future_take has taken that. It runs on the thread that releases the future last. */
typedef struct gyre_value {
    void *pointer;
    void (*destroy)(void *pointer);
} gyre_value;

/** A function whose outcome completes a future. It returns 0, and may set `*result`, or it returns
 * a negative error. A positive return value is logged, and fails the future with -EINVAL. If the
 * future is cancelled, the function is never called, so free `arg` in a listener on the future. */
typedef int (*gyre_call_fn)(void *arg, gyre_value *result);

#endif
