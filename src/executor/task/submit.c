/* A task may run, and its loop may be freed, before the submitting call returns. So after
 * publishing, a submitter accesses the loop only with a weak reference or an acquired wake-up. */
#include "executor/future/free_list.h"
#include "executor/instrumentation/span_recorder.h"
#include "executor/loop/completion_queue.h"

typedef enum { WAKE, LAZY } wake_mode;

/* Passes a failed submission to the rejection handler. Returns `error`, which may be 0. */
static int report_rejection(gyre_loop *loop, void *arg, int error) {
    if (!error || error == GYRE_EFORKED) return error;
    const gyre_rejection_handler *handler = &loop->options.rejection_handler;
    if (handler->rejected) handler->rejected(handler->context, arg, error);
    return error;
}

static GYRE__SLOW_PATH int publish_task(gyre_loop *loop, gyre_task task, gyre__slot *slot,
                                        wake_mode mode) {
    bool must_wake = mode == WAKE && gyre__loop_try_acquire_wakeup(loop);
    gyre__queue_publish(slot, task);
    if (must_wake) gyre__loop_send_wakeup(loop);
    return 0;
}

/* The queue of an unstarted or closed loop has no slot to claim, so only this checks the phase. */
static int push_tasks_locked(gyre_loop *loop, gyre__task_queue *queue, const gyre_task *tasks,
                             size_t count, wake_mode mode) {
    int error = gyre__loop_ensure_started(loop, GYRE__LOOP_CLOSING);
    if (error) return error;
    gyre_loop_retain_weak(loop);
    error = gyre__queue_push(queue, tasks, count);
    if (!error && mode == WAKE) gyre__loop_wake(loop);
    gyre_loop_release_weak(loop);
    return error;
}

static int enqueue_task(gyre_loop *loop, gyre__task_queue *queue, gyre_task task, wake_mode mode) {
    if (!task.fn) return -EINVAL;
    if (gyre__current_loop == loop) {
        if (gyre__queue_try_push_local_slow(queue, task)) return 0;
        loop->has_claimed_own_slot = true;
    }
    if (gyre__loop_check_fork(loop)) return GYRE_EFORKED;
    /* A loop's thread must not back off for long, because it has other work. */
    gyre__slot *slot = gyre__queue_claim(queue, !gyre__current_loop);
    return slot ? publish_task(loop, task, slot, mode)
                : push_tasks_locked(loop, queue, &task, 1, mode);
}

static GYRE__SLOW_PATH int submit_task(gyre_loop *loop, gyre_task task, gyre__task_queue *queue,
                                       wake_mode mode) {
    if (!task.fn) return -EINVAL;
    return report_rejection(loop, task.arg, enqueue_task(loop, queue, task, mode));
}

/* The fast paths make no call and so need no stack frame, whose stores would delay the CAS. */
int gyre_loop_submit(gyre_loop *loop, gyre_task_fn fn, void *arg) {
    gyre_task task = {fn, arg};
    if (GYRE__UNLIKELY(!fn)) return -EINVAL;
    /* Both branches are common. Without the probability, one of them gets an extra jump. */
    if (__builtin_expect_with_probability(gyre__current_loop == loop, true, 0.5)) {
        if (GYRE__LIKELY(gyre__queue_try_push_local(&loop->tasks, task))) return 0;
    } else if (!gyre__loop_is_inherited(loop)) {
        gyre__slot *slot = gyre__queue_try_claim(&loop->tasks);
        if (GYRE__LIKELY(slot)) {
            if (GYRE__UNLIKELY(gyre__loop_is_sleeping(loop)))
                return publish_task(loop, task, slot, WAKE);
            gyre__queue_publish(slot, task);
            return 0;
        }
    }
    return submit_task(loop, task, &loop->tasks, WAKE);
}

int gyre_loop_submit_lazy(gyre_loop *loop, gyre_task_fn fn, void *arg) {
    return submit_task(loop, (gyre_task){fn, arg}, &loop->tasks, LAZY);
}

int gyre_loop_submit_end_of_turn(gyre_loop *loop, gyre_task_fn fn, void *arg) {
    return submit_task(loop, (gyre_task){fn, arg}, &loop->end_of_turn_tasks, WAKE);
}

int gyre_loop_try_submit(gyre_loop *loop, gyre_task_fn fn, void *arg) {
    return enqueue_task(loop, &loop->tasks, (gyre_task){fn, arg}, WAKE);
}

int gyre_loop_try_submit_end_of_turn(gyre_loop *loop, gyre_task_fn fn, void *arg) {
    return enqueue_task(loop, &loop->end_of_turn_tasks, (gyre_task){fn, arg}, WAKE);
}

int gyre_loop_submit_batch(gyre_loop *loop, const gyre_task *tasks, size_t count) {
    if (count == 0) return 0;
    if (!tasks) return -EINVAL;
    for (size_t i = 0; i < count; i++)
        if (!tasks[i].fn) return -EINVAL;
    if (gyre__current_loop == loop) loop->has_claimed_own_slot = true;
    int error = push_tasks_locked(loop, &loop->tasks, tasks, count, WAKE);
    for (size_t i = 0; error && i < count; i++) report_rejection(loop, tasks[i].arg, error);
    return error;
}

typedef struct {
    gyre_future future;
    gyre_call_fn fn;
    void *arg;
} call_future;

static void run_call(void *arg, int status) {
    call_future *call = arg;
    gyre__span_set_function(call->future.loop, GYRE__SPAN_CALL, (uintptr_t)call->fn);
    if (status)
        gyre_future_cancel(&call->future);
    else
        gyre__future_run_call(&call->future, call->fn, call->arg);
    gyre_future_release(&call->future);
}

int gyre_loop_try_call(gyre_loop *loop, gyre_call_fn fn, void *arg, gyre_future **future) {
    static const gyre__future_vtable vtable = {.dispose = gyre__future_recycle,
                                               .size = sizeof(call_future),
                                               .free_list = GYRE__FREE_LIST_CALL};
    if (!fn) return -EINVAL;
    if (gyre__loop_check_fork(loop)) return GYRE_EFORKED;
    if (future && gyre__check_call_listener_limit(loop)) return GYRE_EQUEUEFULL;
    /* One reference is for the caller, and one for the task. */
    call_future *call = gyre__future_new_cached(loop, &vtable, 2 * GYRE__FUTURE_REFERENCE);
    if (!call) return -ENOMEM;
    call->fn = fn;
    call->arg = arg;
    int error = gyre_loop_try_submit(loop, run_call, call);
    if (error)
        gyre__future_recycle(&call->future);
    else
        gyre__future_return_or_release(&call->future, future);
    return error;
}

int gyre_loop_call(gyre_loop *loop, gyre_call_fn fn, void *arg, gyre_future **future) {
    return fn ? report_rejection(loop, arg, gyre_loop_try_call(loop, fn, arg, future)) : -EINVAL;
}
