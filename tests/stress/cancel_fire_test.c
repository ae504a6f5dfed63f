/* Cancelling timers at the moment when they fire. */
#include "support/spy.h"

enum { BATCH_COUNT = 200, TIMER_COUNT = 200 };

/* Contract: timer-cancel */
static void a_timer_is_cancelled_or_runs_but_never_both(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    static spy spies[TIMER_COUNT];
    gyre_future *futures[TIMER_COUNT];
    int cancel_results[TIMER_COUNT];
    uint64_t seed = 1;
    for (int batch = 0; batch < BATCH_COUNT; batch++) {
        for (int i = 0; i < TIMER_COUNT; i++) {
            spies[i].calls = 0;
            int64_t deadline = gyre_now() + GYRE_US(2);
            assert_ok(gyre_loop_schedule_at(loop, deadline, spy_call, &spies[i], &futures[i]));
            int64_t cancel_time = deadline - GYRE_US(2) + (int64_t)(next_random(&seed) % 12000);
            while (gyre_now() < cancel_time) continue;
            cancel_results[i] = gyre_future_cancel(futures[i]);
        }
        flush_tasks(loop);
        for (int i = 0; i < TIMER_COUNT; i++) {
            assert_status(gyre_future_wait(futures[i], TEST_TIMEOUT),
                          cancel_results[i] ? 0 : -ECANCELED);
            assert_int_equal(spies[i].calls, cancel_results[i] != 0);
            gyre_future_release(futures[i]);
        }
    }
}

static void record_call_count(void *spies, gyre_future *) {
    spy *pair = spies;
    spy_task(&pair[1], (int)pair[0].calls);
}

/* Contract: timer-cancel */
static void a_cancelled_periodic_timer_never_runs_after_its_listeners(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    static spy spies[TIMER_COUNT][2];
    for (int i = 0; i < TIMER_COUNT; i++) {
        gyre_future *future = nullptr;
        assert_ok(gyre_loop_schedule_fixed_delay(loop, 0, 1, spy_call, spies[i], &future));
        assert_ok(gyre_future_listen(future, record_call_count, spies[i]));
        wait_until(spies[i][0].calls > 0);
        assert_ok(gyre_future_cancel(future));
        gyre_future_release(future);
    }
    for (int i = 0; i < TIMER_COUNT; i++) {
        wait_until(spies[i][1].calls == 1);
        assert_int_equal(spies[i][0].calls, spies[i][1].status);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_timer_is_cancelled_or_runs_but_never_both),
        loop_test(a_cancelled_periodic_timer_never_runs_after_its_listeners),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
