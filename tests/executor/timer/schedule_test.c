/* gyre_loop_schedule and its variants: timers that any thread can start and that have a future. */
#include "support/spy.h"

static spy call_spy;
static gyre_future *future;

static gyre_loop *start_test_loop(loop_fixture *fixture, int64_t call_duration) {
    call_spy = (spy){.clock = &fixture->clock, .cost = call_duration};
    return start_manual_loop(fixture, (gyre_loop_options){});
}

static void assert_status_and_release_future(int expected_status) {
    assert_status(gyre_future_status(future), expected_status);
    assert_int_equal(gyre_future_delay(future), 0);
    gyre_future_release(future);
}

/* Contract: timer-modes, timer-order, timer-forms */
static void the_future_reports_the_remaining_delay(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_loop_schedule(start_test_loop(fixture, 0), 1000, spy_call, &call_spy, &future));
    assert_int_equal(gyre_future_delay(future), 1000);
    advance_clock(fixture, 999);
    assert_int_equal(gyre_future_delay(future), 1);
    assert_int_equal(call_spy.calls, 0);
    advance_clock(fixture, 1);
    assert_int_equal(call_spy.calls, 1);
    assert_status(gyre_future_cancel(future), GYRE_ECOMPLETED);
    assert_status_and_release_future(0);
    assert_int_equal(gyre_future_delay(gyre_loop_termination(fixture->loop)), -EINVAL);
}

/* Contract: timer-modes, timer-order */
static void absolute_deadlines_do_not_read_the_clock_and_fire_in_order(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_test_loop(fixture, 0);
    int64_t now = fixture->clock.now;
    long read_count = fixture->clock.reads;
    assert_ok(gyre_loop_schedule_at(loop, now + 2, trace_call, "c", nullptr));
    assert_ok(gyre_loop_schedule_at(loop, now + 1, trace_call, "b", nullptr));
    assert_ok(gyre_loop_schedule_at(loop, now + 2, trace_call, "d", nullptr));
    assert_int_equal(fixture->clock.reads, read_count);
    assert_ok(gyre_loop_schedule(loop, -5, trace_call, "a", nullptr));
    advance_clock(fixture, 2);
    assert_trace("abcd");
}

static void assert_run_interval(loop_fixture *fixture, int64_t interval) {
    int64_t first_deadline = fixture->clock.now + 5;
    for (int run_index = 0; run_index < 5; run_index++) {
        advance_clock(fixture, gyre_future_delay(future));
        assert_int_equal(call_spy.call_time, first_deadline + run_index * interval);
    }
    assert_ok(gyre_future_cancel(future));
    advance_clock(fixture, GYRE_HOURS(1));
    assert_int_equal(call_spy.calls, 5);
    assert_status_and_release_future(-ECANCELED);
}

/* Contract: timer-modes */
static void a_fixed_rate_counts_from_the_start_of_each_run(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_loop_schedule_fixed_rate(start_test_loop(fixture, GYRE_MS(60)), 5, GYRE_MS(100),
                                            spy_call, &call_spy, &future));
    assert_run_interval(fixture, GYRE_MS(100));
}

/* Contract: timer-modes */
static void a_fixed_delay_counts_from_the_end_of_each_run(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_loop_schedule_fixed_delay(start_test_loop(fixture, GYRE_MS(60)), 5, GYRE_MS(100),
                                             spy_call, &call_spy, &future));
    assert_run_interval(fixture, GYRE_MS(160));
}

static int fail_on_third_call(void *arg, gyre_value *result) {
    spy_call(arg, result);
    return call_spy.calls == 3 ? -EIO : 0;
}

static void an_error_stops_a_periodic_call(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_loop_schedule_fixed_rate(start_test_loop(fixture, 0), 0, 1, fail_on_third_call,
                                            &call_spy, &future));
    advance_clock(fixture, 100);
    assert_int_equal(call_spy.calls, 3);
    assert_status_and_release_future(-EIO);
}

/* Contract: timer-order */
static void invalid_arguments_are_rejected(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_test_loop(fixture, 0);
    assert_status(gyre_loop_schedule(loop, 0, nullptr, nullptr, nullptr), -EINVAL);
    for (int64_t period = -1; period <= 0; period++) {
        assert_status(gyre_loop_schedule_fixed_rate(loop, 0, period, spy_call, &call_spy, nullptr),
                      -EINVAL);
        assert_status(gyre_loop_schedule_fixed_delay(loop, 0, period, spy_call, &call_spy, nullptr),
                      -EINVAL);
    }
}

static int cancel_target_future(void *future_to_cancel) {
    return gyre_future_cancel(future_to_cancel);
}

/* Contract: timer-order, timer-cancel */
static void huge_delays_never_fire_and_are_purged_by_the_turn_after_a_cancel(void **state) {
    loop_fixture *fixture = *state;
    const int64_t delays[] = {GYRE_MS(0x1p31), GYRE_MS(0x1p32), GYRE_HOURS(24 * 36525), INT64_MAX};
    gyre_loop *loop = start_test_loop(fixture, 0);
    for (size_t i = 0; i < COUNT_OF(delays); i++) {
        assert_ok(gyre_loop_schedule(loop, delays[i], spy_call, &call_spy, &future));
        advance_clock(fixture, GYRE_HOURS(24));
        assert_ok(run_on_new_thread(cancel_target_future, future));
        assert_status_and_release_future(-ECANCELED);
        run_turns(loop, 1, 0);
        assert_int_equal(get_loop_stats(loop).timers_waiting, 0);
        assert_int_equal(gyre_loop_next_deadline(loop), GYRE_FOREVER);
    }
    assert_int_equal(call_spy.calls, 0);
}

static int cancel_future_and_check_status(void *expected_status, gyre_value *) {
    assert_status(gyre_future_cancel(future), *(int *)expected_status);
    return 0;
}

/* Contract: timer-cancel */
static void a_timer_can_cancel_another_timer_with_the_same_deadline(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_test_loop(fixture, 0);
    int expected_status = 0;
    for (int is_periodic = 0; is_periodic < 2; is_periodic++) {
        assert_ok(gyre_loop_schedule(loop, 10, cancel_future_and_check_status, &expected_status,
                                     nullptr));
        assert_ok(is_periodic
                      ? gyre_loop_schedule_fixed_rate(loop, 10, 10, spy_call, &call_spy, &future)
                      : gyre_loop_schedule(loop, 10, spy_call, &call_spy, &future));
        advance_clock(fixture, 10);
        assert_int_equal(call_spy.calls, 0);
        assert_status_and_release_future(-ECANCELED);
    }
}

/* Contract: timer-cancel */
static void a_running_call_cannot_be_cancelled(void **state) {
    loop_fixture *fixture = *state;
    int expected_status = GYRE_EUNCANCELLABLE;
    assert_ok(gyre_loop_schedule(start_test_loop(fixture, 0), 10, cancel_future_and_check_status,
                                 &expected_status, &future));
    advance_clock(fixture, 10);
    assert_status_and_release_future(0);
}

/* Contract: timer-cancel */
static void a_timer_can_be_cancelled_before_it_reaches_the_loop(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_loop_schedule(start_test_loop(fixture, 0), 0, spy_call, &call_spy, &future));
    assert_ok(gyre_future_cancel(future));
    advance_clock(fixture, 10);
    assert_int_equal(call_spy.calls, 0);
    assert_status_and_release_future(-ECANCELED);
}

static int check_deadline_reached(void *deadline, gyre_value *) {
    return gyre_now() >= *(int64_t *)deadline ? 0 : -ETIME;
}

/* Contract: timer-modes, timer-order */
static void timers_on_the_real_clock_fire_and_are_never_early(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    for (int64_t delay = 1; delay < GYRE_MS(20); delay *= 2) {
        int64_t deadline = gyre_now() + delay;
        assert_ok(gyre_loop_schedule(loop, delay, check_deadline_reached, &deadline, &future));
        assert_ok(gyre_future_wait(future, TEST_TIMEOUT));
        gyre_future_release(future);
    }
}

static int schedule_earlier_call(void *fixture) {
    return gyre_loop_schedule(((loop_fixture *)fixture)->loop, GYRE_MS(2), trace_call, "early",
                              nullptr);
}

/* Contract: timer-order */
static void a_timer_from_another_thread_keeps_its_order_on_a_loop_that_is_late(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(
        gyre_loop_schedule(start_test_loop(fixture, 0), GYRE_MS(3), trace_call, "-late", nullptr));
    run_turns(fixture->loop, 1, 0);
    assert_ok(run_on_new_thread(schedule_earlier_call, fixture));
    advance_clock(fixture, GYRE_MS(4));
    assert_trace("early-late");
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_future_reports_the_remaining_delay),
        loop_test(absolute_deadlines_do_not_read_the_clock_and_fire_in_order),
        loop_test(a_fixed_rate_counts_from_the_start_of_each_run),
        loop_test(a_fixed_delay_counts_from_the_end_of_each_run),
        loop_test(an_error_stops_a_periodic_call),
        loop_test(invalid_arguments_are_rejected),
        loop_test(huge_delays_never_fire_and_are_purged_by_the_turn_after_a_cancel),
        loop_test(a_timer_can_cancel_another_timer_with_the_same_deadline),
        loop_test(a_running_call_cannot_be_cancelled),
        loop_test(a_timer_can_be_cancelled_before_it_reaches_the_loop),
        loop_test(timers_on_the_real_clock_fire_and_are_never_early),
        loop_test(a_timer_from_another_thread_keeps_its_order_on_a_loop_that_is_late),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
