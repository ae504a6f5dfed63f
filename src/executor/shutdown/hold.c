#include "executor/shutdown/hold.h"

#include "base/allocator.h"
#include "executor/instrumentation/span_recorder.h"
#include "executor/loop/time_slice.h"
#include "executor/loop/wakeup.h"
#include <gyre/shutdown.h>

struct gyre_hold {
    gyre__list link;
    gyre_loop *loop; /* a weak reference */
    gyre_task_fn fn;
    void *arg;
};

/* Holds can change after a turn's shutdown step, or between the turns of a caller-run loop. */
static void request_turn_if_draining(gyre_loop *loop) {
    if (gyre__loop_get_phase(loop) == GYRE__LOOP_DRAINING) gyre__loop_notify_state_change(loop);
}

int gyre_hold_new(gyre_loop *loop, gyre_task_fn fn, void *arg, gyre_hold **hold) {
    int error = gyre__loop_check_can_start(loop, GYRE__LOOP_QUIET_PERIOD, __func__);
    if (error) return error;
    gyre_hold *self = gyre__allocate(&loop->options.allocator, sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_hold){.loop = gyre_loop_retain_weak(loop), .fn = fn, .arg = arg};
    gyre__list_append(&loop->pending_holds, &self->link);
    request_turn_if_draining(loop);
    *hold = self;
    return 0;
}

int gyre_hold_free(gyre_hold *hold) {
    if (!hold) return 0;
    gyre_loop *loop = hold->loop;
    int error = gyre__loop_check_can_stop(loop, __func__);
    if (error) return error;
    if (gyre__list_is_linked(&hold->link)) gyre__list_remove(&hold->link);
    gyre__free(&loop->options.allocator, hold, sizeof *hold);
    request_turn_if_draining(loop);
    gyre_loop_release_weak(loop);
    return 0;
}

/* The callback may free the hold. */
static void call_hold(gyre_loop *loop, gyre__list *link, int status) {
    gyre_hold *hold = GYRE__CONTAINER(link, gyre_hold, link);
    if (hold->fn)
        GYRE__CALL_IN_SPAN(loop, GYRE__SPAN_CALLBACK, hold->fn, hold->fn(hold->arg, status));
}

void gyre__loop_notify_holds(gyre_loop *loop) {
    /* Holds that these callbacks create are notified in a later turn. */
    gyre__list remaining;
    gyre__list_init(&remaining);
    gyre__list_splice(&remaining, &loop->pending_holds);
    gyre__task_slice slice = gyre__task_slice_start(loop, GYRE__FIXED_SLICE);
    while (!gyre__list_is_empty(&remaining) && gyre__task_slice_try_acquire(loop, &slice)) {
        gyre__list *link = gyre__list_pop(&remaining);
        gyre__list_append(&loop->notified_holds, link);
        call_hold(loop, link, 0);
    }
    if (gyre__list_is_empty(&remaining)) return;
    gyre__list_splice(&remaining, &loop->pending_holds);
    gyre__list_splice(&loop->pending_holds, &remaining);
    gyre__loop_notify_state_change(loop);
}

void gyre__loop_cancel_holds(gyre_loop *loop) {
    gyre__list_splice(&loop->notified_holds, &loop->pending_holds);
    for (gyre__list *link = nullptr; (link = gyre__list_pop(&loop->notified_holds));)
        call_hold(loop, link, -ECANCELED);
}

bool gyre__loop_has_holds(const gyre_loop *loop) {
    /* Relaxed, here and below: a shutdown request orders an earlier increment before this load, and
     * only the loop's thread decrements. */
    return !gyre__list_is_empty(&loop->notified_holds) ||
           !gyre__list_is_empty(&loop->pending_holds) ||
           atomic_load_explicit(&loop->active_request_count, memory_order_relaxed);
}

void gyre__active_request_begin(gyre_loop *loop) {
    atomic_fetch_add_explicit(&loop->active_request_count, 1, memory_order_relaxed);
}

void gyre__active_request_end(gyre_loop *loop) {
    atomic_fetch_sub_explicit(&loop->active_request_count, 1, memory_order_relaxed);
}
