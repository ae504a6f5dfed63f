/* A million waits that return early for a legitimate reason must not trigger a selector rebuild. */
#include "executor/loop/completion_queue.h"
#include "support/faulty_selector.h"
#include "support/spy.h"
#include <signal.h>

enum { WAIT_COUNT_PER_CAUSE = TSAN_SCALED(1000000) / 3 + 1 };

static faulty_selector selector;
static spy callback_spy;

/* A wake-up that brings no work is the hardest to distinguish from a spinning selector. */
static void wake_loop(void *loop) {
    gyre__loop_notify_state_change(loop);
}

static void send_signal(void *) {
    assert_ok(raise(SIGUSR1));
}

static void schedule_and_cancel_timer(void *loop) {
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_schedule(loop, GYRE_MS(1), spy_call, &callback_spy, &future));
    assert_ok(gyre_future_cancel(future));
    gyre_future_release(future);
}

/* Contract: selector-health */
static void wake_ups_signals_and_cancelled_timers_never_rebuild(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_virtual_loop(
        fixture, &selector, (gyre_loop_options){.strategy = {.decide = gyre_select_no_spin}});
    gyre_signal *signal_watcher = nullptr;
    assert_ok(gyre_signal_new(loop, SIGUSR1, spy_signal, &callback_spy, &signal_watcher));
    void (*const causes[])(void *loop) = {wake_loop, send_signal, schedule_and_cancel_timer};
    selector.context = loop;
    for (size_t i = 0; i < COUNT_OF(causes); i++) {
        selector.before_wait = causes[i];
        run_turns(loop, WAIT_COUNT_PER_CAUSE, GYRE_SECONDS(1));
    }
    assert_int_equal(selector.blocks, 3 * WAIT_COUNT_PER_CAUSE);
    assert_int_equal(callback_spy.calls, WAIT_COUNT_PER_CAUSE);
    assert_int_equal(get_loop_stats(loop).rebuilds, 0);
    assert_ok(gyre_signal_free(signal_watcher));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(wake_ups_signals_and_cancelled_timers_never_rebuild),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
