/** @file
 * Submitting work to a loop.
 *
 * An accepted task is called exactly once, on the loop and never inside the submitting call. A
 * rejected task is never called, and the caller keeps `arg`. If one submission returned before
 * another began, its task runs first, even if they were on different threads. */
#ifndef GYRE_TASK_H
#define GYRE_TASK_H

#include <gyre/error.h>
#include <gyre/types.h>
#include <stddef.h>

typedef struct gyre_task {
    gyre_task_fn fn;
    void *arg;
} gyre_task;

/** Queues a task, and wakes the loop if it is sleeping. Any thread.
 * @return 0; -EINVAL for a null function; GYRE_EQUEUEFULL at the task limit; GYRE_ESHUTDOWN;
 * -ENOMEM; the error of a thread that could not start, such as -EAGAIN. */
GYRE_API int gyre_loop_submit(gyre_loop *loop, gyre_task_fn fn, void *arg);

/** As gyre_loop_submit, but does not wake a sleeping loop. The task runs when something else wakes
 * the loop. */
GYRE_API int gyre_loop_submit_lazy(gyre_loop *loop, gyre_task_fn fn, void *arg);

/** As gyre_loop_submit for `count` tasks, which run consecutively. Either all are accepted or none
 * is. The array is copied. */
GYRE_API int gyre_loop_submit_batch(gyre_loop *loop, const gyre_task *tasks, size_t count);

/** As gyre_loop_submit, but the task runs at the end of a turn, after the ordinary tasks of that
 * turn. End-of-turn tasks run in submission order, and count separately against task_limit. They
 * get 2 ms of every turn, regardless of other pending work. */
GYRE_API int gyre_loop_submit_end_of_turn(gyre_loop *loop, gyre_task_fn fn, void *arg);

/** As gyre_loop_submit, for a function with a result. `future`, unless NULL, receives a future for
 * the caller to release. The future can be cancelled until the function starts, and fails with
 * -ECANCELED in the cases where a task would get that status. If `future` is not NULL, a call from
 * another thread also returns GYRE_EQUEUEFULL at four times the limit of due listeners (see
 * gyre_loop_options.task_limit). */
GYRE_API int gyre_loop_call(gyre_loop *loop, gyre_call_fn fn, void *arg, gyre_future **future);

#endif
