/* What a blocking operation needs from the scheduler. An operation has this form:
 *
 *     gyre__fiber *fiber = nullptr;
 *     int error = gyre__fiber_begin_wait(__func__, &fiber);
 *     while (!error && !is_ready) error = gyre__fiber_suspend(fiber);
 *
 * Once a loop has ended its drain, all its fibers are interrupted, and each must return without any
 * help from timers, I/O or tasks. So no wait may ignore an interruption, except gyre__wakeup_join.
 */
#pragma once

#include "fiber/scheduler.h"

/* Call in an operation that has finished without suspending. Yields if the time slice is used up,
 * so that a fiber whose operations always finish immediately cannot stall the loop. */
static inline void gyre__fiber_use_slice(gyre__fiber *fiber) {
    if (GYRE__UNLIKELY(!gyre__scheduler_try_use_slice(fiber->scheduler)))
        gyre__fiber_requeue(fiber);
}

/* Sets `*fiber` to the calling fiber, and records `function`, a static string, as what that fiber
 * waits for. Returns 0; -EPERM, with a log line, outside a fiber; or the fiber's interruption. */
[[nodiscard]] static inline int gyre__fiber_begin_wait(const char *function, gyre__fiber **fiber) {
    *fiber = gyre__fiber_get_current();
    if (GYRE__UNLIKELY(!*fiber)) return gyre__report_wait_outside_fiber(function);
    (*fiber)->wait_function = function;
    if (GYRE__LIKELY(!(*fiber)->interruption)) return 0;
    /* Otherwise a fiber that ignores the error and retries would stall the loop. */
    gyre__fiber_use_slice(*fiber);
    return (*fiber)->interruption;
}

/* Suspends the calling `fiber` until gyre__fiber_wake or an interruption. Returns the fiber's
 * interruption, or 0. The caller checks its own condition afterwards, because the condition may
 * hold after an interruption, and may not hold after a wake-up. */
[[nodiscard]] static inline int gyre__fiber_suspend(gyre__fiber *fiber) {
    if (GYRE__LIKELY(!fiber->interruption)) gyre__fiber_park(fiber);
    return fiber->interruption;
}

/* A single wake-up that any thread may send. It usually lies on the waiting fiber's stack, so once
 * another thread may have committed to sending it, the fiber must call gyre__wakeup_join. */
typedef struct {
    gyre__fiber *fiber;
    bool is_delivered; /* for the fiber's thread */
    gyre_deferred deferred;
} gyre__wakeup;

static inline void gyre__wakeup_init(gyre__wakeup *wakeup, gyre__fiber *fiber) {
    wakeup->fiber = fiber;
    wakeup->is_delivered = false;
}

/* The two halves of gyre__wakeup_send: on the fiber's loop, and on any thread. */
static inline void gyre__wakeup_deliver(gyre__wakeup *wakeup) {
    wakeup->is_delivered = true;
    gyre__fiber_wake(wakeup->fiber);
}
void gyre__wakeup_post(gyre__wakeup *wakeup);

/* Any thread, at most once. It cannot fail, and does not switch fibers. The sender's earlier writes
 * are visible to the fiber once `is_delivered` is set. */
static inline void gyre__wakeup_send(gyre__wakeup *wakeup) {
    if (GYRE__LIKELY(wakeup->fiber->loop == gyre_loop_current()))
        gyre__wakeup_deliver(wakeup);
    else
        gyre__wakeup_post(wakeup);
}

/* Suspends the fiber until `wakeup` is delivered, and returns 0; or returns its interruption. */
[[nodiscard]] static inline int gyre__wakeup_wait(gyre__wakeup *wakeup) {
    int error = 0;
    while (!wakeup->is_delivered && !error) error = gyre__fiber_suspend(wakeup->fiber);
    return wakeup->is_delivered ? 0 : error;
}

/* Waits, regardless of interruptions, for a `wakeup` that has been sent or is about to be. */
void gyre__wakeup_join(gyre__wakeup *wakeup);
