/* Wake-ups from other threads, and sleeping. */
#include "fiber/wait.h"

static void on_wakeup(gyre_deferred *deferred) {
    gyre__wakeup_deliver(GYRE__CONTAINER(deferred, gyre__wakeup, deferred));
}

void gyre__wakeup_post(gyre__wakeup *wakeup) {
    wakeup->deferred.run = on_wakeup;
    gyre_loop_defer(wakeup->fiber->loop, &wakeup->deferred);
}

void gyre__wakeup_join(gyre__wakeup *wakeup) {
    gyre__fiber *fiber = wakeup->fiber;
    while (!wakeup->is_delivered) {
        /* A closing loop terminates as soon as it has no deferred callback. */
        if (fiber->scheduler->is_closing)
            gyre__fiber_requeue(fiber);
        else
            gyre__fiber_park(fiber);
    }
}

typedef struct {
    gyre__fiber *fiber;
    int status; /* GYRE_EPENDING until the timer's callback */
} sleep_state;

static void on_sleep_timer(void *arg, int status) {
    sleep_state *state = arg;
    state->status = status;
    gyre__fiber_wake(state->fiber);
}

/* `start_timer` interprets `time`. */
static int sleep_on_timer(const char *function, int (*start_timer)(gyre_timer *timer, int64_t time),
                          int64_t time) {
    sleep_state state = {.status = GYRE_EPENDING};
    int error = gyre__fiber_begin_wait(function, &state.fiber);
    if (error) return error;
    gyre_timer timer;
    gyre_timer_init(&timer, state.fiber->loop, on_sleep_timer, &state);
    if (time != GYRE_FOREVER && start_timer(&timer, time)) return -ECANCELED;
    while (!error && state.status == GYRE_EPENDING) error = gyre__fiber_suspend(state.fiber);
    (void)gyre_timer_stop(&timer);
    return error ? error : state.status;
}

int gyre_fiber_sleep(int64_t duration) {
    return sleep_on_timer(__func__, gyre_timer_start, duration);
}

int gyre_fiber_sleep_until(int64_t deadline) {
    return sleep_on_timer(__func__, gyre_timer_start_at, deadline);
}
