/* Embedded timers. */
#include "support/spy.h"
#include <stdlib.h>

static gyre_timer timers[1000];
static spy timer_spy;

/* Returns `timers[0]`, whose calls `timer_spy` records. */
static gyre_timer *start_loop_and_init_timer(loop_fixture *fixture, int64_t callback_duration) {
    timer_spy = (spy){.clock = &fixture->clock, .cost = callback_duration};
    gyre_timer_init(timers, start_manual_loop(fixture, (gyre_loop_options){}), spy_task,
                    &timer_spy);
    return timers;
}

/* Moves the clock to one nanosecond before `deadline`, and then to `deadline`. */
static void assert_fires_at_deadline(loop_fixture *fixture, int64_t deadline) {
    long initial_call_count = timer_spy.calls;
    advance_clock(fixture, deadline - 1 - fixture->clock.now);
    assert_int_equal(timer_spy.calls, initial_call_count);
    advance_clock(fixture, 1);
    assert_int_equal(timer_spy.calls, initial_call_count + 1);
    assert_int_equal(timer_spy.call_time, deadline);
}

/* Contract: timer-modes, timer-order, timer-forms */
static void a_restarted_timer_fires_once_exactly_at_its_last_deadline(void **state) {
    loop_fixture *fixture = *state;
    gyre_timer *timer = start_loop_and_init_timer(fixture, 0);
    assert_false(gyre_timer_is_active(timer));
    assert_ok(gyre_timer_start_fixed_rate(timer, 5, 5));
    assert_ok(gyre_timer_start(timer, 1234567));
    assert_true(gyre_timer_is_active(timer));
    assert_fires_at_deadline(fixture, fixture->clock.now + 1234567);
    assert_false(gyre_timer_is_active(timer));
    assert_ok(gyre_timer_start(timer, GYRE_HOURS(1)));
    assert_ok(gyre_timer_start_at(timer, fixture->clock.now + 77));
    assert_fires_at_deadline(fixture, fixture->clock.now + 77);
    advance_clock(fixture, GYRE_HOURS(2));
    assert_int_equal(timer_spy.calls, 2);
}

static void start_timer_late_in_the_turn(void *arg, int) {
    loop_fixture *fixture = arg;
    int64_t cached_time = fixture->clock.now;
    long read_count = fixture->clock.reads;
    fixture->clock.now += 50;
    assert_int_equal(gyre_loop_now(fixture->loop), cached_time);
    assert_ok(gyre_timer_start_at(timers, cached_time + 100));
    assert_int_equal(fixture->clock.reads, read_count);
    assert_ok(gyre_timer_start(timers, 100));
}

/* Contract: timer-modes */
static void a_delay_reads_the_clock_and_a_deadline_does_not(void **state) {
    loop_fixture *fixture = *state;
    start_loop_and_init_timer(fixture, 0);
    int64_t start_time = fixture->clock.now;
    assert_ok(gyre_loop_submit(fixture->loop, start_timer_late_in_the_turn, fixture));
    advance_clock(fixture, 0);
    assert_fires_at_deadline(fixture, start_time + 150);
}

/* Contract: timer-modes */
static void a_fixed_rate_counts_from_the_start_of_each_run(void **state) {
    loop_fixture *fixture = *state;
    int64_t first_deadline = fixture->clock.now + GYRE_MS(5);
    assert_ok(gyre_timer_start_fixed_rate(start_loop_and_init_timer(fixture, GYRE_MS(60)),
                                          GYRE_MS(5), GYRE_MS(100)));
    for (int run_index = 0; run_index < 10; run_index++)
        assert_fires_at_deadline(fixture, first_deadline + run_index * GYRE_MS(100));
}

/* Contract: timer-modes */
static void a_fixed_delay_counts_from_the_end_of_each_run(void **state) {
    loop_fixture *fixture = *state;
    int64_t first_deadline = fixture->clock.now + GYRE_MS(5);
    assert_ok(gyre_timer_start_fixed_delay(start_loop_and_init_timer(fixture, GYRE_MS(60)),
                                           GYRE_MS(5), GYRE_MS(100)));
    for (int run_index = 0; run_index < 10; run_index++)
        assert_fires_at_deadline(fixture, first_deadline + run_index * GYRE_MS(160));
}

static void a_fixed_rate_timer_runs_once_for_each_missed_period(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_timer_start_fixed_rate(start_loop_and_init_timer(fixture, 0), 10, 10));
    advance_clock(fixture, 55);
    assert_int_equal(timer_spy.calls, 5);
}

/* Contract: timer-order */
static void a_negative_delay_is_treated_as_zero(void **state) {
    loop_fixture *fixture = *state;
    start_loop_and_init_timer(fixture, 0);
    gyre_timer_init(&timers[0], fixture->loop, trace_task, "a");
    gyre_timer_init(&timers[1], fixture->loop, trace_task, "b");
    assert_ok(gyre_timer_start(&timers[0], 0));
    assert_ok(gyre_timer_start(&timers[1], INT64_MIN));
    advance_clock(fixture, 0);
    assert_trace("ab");
}

/* Contract: timer-order */
static void invalid_periods_and_uninitialized_timers_are_rejected(void **state) {
    loop_fixture *fixture = *state;
    gyre_timer *timer = start_loop_and_init_timer(fixture, 0), zeroed_timer = {};
    for (int64_t period = -1; period <= 0; period++) {
        assert_status(gyre_timer_start_fixed_rate(timer, 1, period), -EINVAL);
        assert_status(gyre_timer_start_fixed_delay(timer, 1, period), -EINVAL);
    }
    assert_status(gyre_timer_start(&zeroed_timer, 1), -EINVAL);
    assert_ok(gyre_timer_stop(&zeroed_timer));
    gyre_timer_init(timer, fixture->loop, nullptr, nullptr);
    assert_status(gyre_timer_start(timer, 1), -EINVAL);
}

/* Contract: timer-order */
static void huge_delays_and_periods_saturate(void **state) {
    loop_fixture *fixture = *state;
    const int64_t delays[] = {GYRE_MS(0x1p31), GYRE_MS(0x1p32), GYRE_HOURS(24 * 36525), INT64_MAX};
    assert_ok(
        gyre_timer_start_fixed_rate(start_loop_and_init_timer(fixture, 0), GYRE_MS(10), INT64_MAX));
    for (size_t i = 0; i < COUNT_OF(delays); i++) {
        gyre_timer_init(&timers[i + 1], fixture->loop, spy_task, &timer_spy);
        assert_ok(gyre_timer_start(&timers[i + 1], delays[i]));
    }
    assert_fires_at_deadline(fixture, fixture->clock.now + GYRE_MS(10));
    advance_clock(fixture, GYRE_HOURS(24));
    assert_int_equal(timer_spy.calls, 1);
    for (size_t i = 0; i <= COUNT_OF(delays); i++) {
        assert_true(gyre_timer_is_active(&timers[i]));
        assert_ok(gyre_timer_stop(&timers[i]));
    }
    assert_int_equal(gyre_loop_next_deadline(fixture->loop), GYRE_FOREVER);
}

static ptrdiff_t next_expected_index;

static void check_firing_order(void *timer, int) {
    next_expected_index += next_expected_index % 3 == 0;
    assert_int_equal((gyre_timer *)timer - timers, next_expected_index++);
}

/* Contract: timer-order */
static void equal_deadlines_keep_their_order_when_every_third_is_stopped(void **state) {
    loop_fixture *fixture = *state;
    start_loop_and_init_timer(fixture, 0);
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        gyre_timer_init(&timers[i], fixture->loop, check_firing_order, &timers[i]);
        assert_ok(gyre_timer_start(&timers[i], GYRE_SECONDS(1)));
    }
    for (size_t i = 0; i < COUNT_OF(timers); i += 3) assert_ok(gyre_timer_stop(&timers[i]));
    advance_clock(fixture, GYRE_SECONDS(1));
    assert_int_equal(next_expected_index, 999);
}

static void stop_and_free_timer(void *timer, int status) {
    spy_task(&timer_spy, status);
    assert_ok(gyre_timer_stop(timer));
    free(timer);
}

/* Contract: timer-cancel, timer-forms */
static void a_timer_can_stop_and_free_another_timer_with_the_same_deadline(void **state) {
    loop_fixture *fixture = *state;
    start_loop_and_init_timer(fixture, 0);
    gyre_timer *other_timer = malloc(sizeof *other_timer);
    gyre_timer_init(timers, fixture->loop, stop_and_free_timer, other_timer);
    gyre_timer_init(other_timer, fixture->loop, spy_task, &timer_spy);
    assert_ok(gyre_timer_start(timers, 10));
    assert_ok(gyre_timer_start(other_timer, 10));
    advance_clock(fixture, 10);
    assert_int_equal(timer_spy.calls, 1);
}

/* Contract: timer-forms */
static void a_repeating_timer_can_stop_and_free_itself(void **state) {
    loop_fixture *fixture = *state;
    start_loop_and_init_timer(fixture, 0);
    gyre_timer *timer = malloc(sizeof *timer);
    gyre_timer_init(timer, fixture->loop, stop_and_free_timer, timer);
    assert_ok(gyre_timer_start_fixed_rate(timer, 10, 10));
    advance_clock(fixture, 100);
    assert_int_equal(timer_spy.calls, 1);
}

static int start_timer(void *timer) {
    return gyre_timer_start(timer, 0);
}

static int stop_timer(void *timer) {
    return gyre_timer_stop(timer);
}

/* Contract: timer-forms */
static void another_thread_cannot_start_or_stop_a_timer(void **state) {
    loop_fixture *fixture = *state;
    gyre_timer *timer = start_loop_and_init_timer(fixture, 0);
    assert_ok(gyre_timer_start(timer, 10));
    assert_status(run_on_new_thread(start_timer, timer), GYRE_EWRONGTHREAD);
    assert_status(run_on_new_thread(stop_timer, timer), GYRE_EWRONGTHREAD);
    assert_true(log_contains(&fixture->log, "gyre_timer_stop"));
    assert_fires_at_deadline(fixture, fixture->clock.now + 10);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_restarted_timer_fires_once_exactly_at_its_last_deadline),
        loop_test(a_delay_reads_the_clock_and_a_deadline_does_not),
        loop_test(a_fixed_rate_counts_from_the_start_of_each_run),
        loop_test(a_fixed_delay_counts_from_the_end_of_each_run),
        loop_test(a_fixed_rate_timer_runs_once_for_each_missed_period),
        loop_test(a_negative_delay_is_treated_as_zero),
        loop_test(invalid_periods_and_uninitialized_timers_are_rejected),
        loop_test(huge_delays_and_periods_saturate),
        loop_test(equal_deadlines_keep_their_order_when_every_third_is_stopped),
        loop_test(a_timer_can_stop_and_free_another_timer_with_the_same_deadline),
        loop_test(a_repeating_timer_can_stop_and_free_itself),
        loop_test(another_thread_cannot_start_or_stop_a_timer),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
