/* Detecting a selector that fails or does not block, with backoff and throttling. */
#include "support/faulty_selector.h"
#include "support/socket_pair.h"
#include <unistd.h>

enum { THRESHOLD = 8 };

static faulty_selector selector;

static gyre_loop *start_with_threshold(loop_fixture *fixture, int threshold) {
    return start_virtual_loop(fixture, &selector,
                              (gyre_loop_options){.rebuild_threshold = threshold});
}

/* Returns the number of rebuilds so far. */
static uint64_t run_empty_waits(gyre_loop *loop, long count) {
    selector.empty_waits = count;
    while (selector.empty_waits) run_turns(loop, 1, GYRE_SECONDS(1));
    return get_loop_stats(loop).rebuilds;
}

/* Contract: selector-health */
static void the_512th_empty_wait_rebuilds(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_threshold(fixture, 0);
    assert_int_equal(run_empty_waits(loop, 511), 0);
    assert_int_equal(run_empty_waits(loop, 1), 1);
    assert_true(log_contains(&fixture->log, "rebuilding"));
}

/* Contract: selector-health */
static void detection_can_be_turned_off(void **state) {
    loop_fixture *fixture = *state;
    assert_int_equal(run_empty_waits(start_with_threshold(fixture, GYRE_OFF), 2000), 0);
}

/* Contract: selector-health */
static void real_work_and_full_waits_reset_the_count(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_threshold(fixture, THRESHOLD);
    spy callback = {};
    gyre_timer timer;
    socket_pair pair;
    gyre_timer_init(&timer, loop, spy_task, &callback);
    pair_watch(&pair, loop, GYRE_READABLE, pair_read);
    enum { TASK, TIMER, EVENT, FULL_WAIT };
    for (int reset = TASK; reset <= FULL_WAIT; reset++) {
        assert_int_equal(run_empty_waits(loop, THRESHOLD - 1), 0);
        if (reset == TASK) assert_ok(gyre_loop_submit(loop, spy_task, &callback));
        if (reset == TIMER) assert_ok(gyre_timer_start(&timer, 0));
        if (reset == EVENT) pair_send(&pair);
        run_turns(loop, 1, GYRE_SECONDS(1));
    }
    assert_int_equal(run_empty_waits(loop, THRESHOLD - 1), 0);
    pair_close(&pair);
}

/* Contract: selector-health */
static void polls_neither_count_nor_reset(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_threshold(fixture, THRESHOLD);
    run_empty_waits(loop, THRESHOLD - 2);
    run_turns(loop, 100, 0);
    assert_int_equal(run_empty_waits(loop, 1), 0);
    assert_int_equal(run_empty_waits(loop, 1), 1);
}

/* Contract: selector-health */
static void real_work_does_not_reset_the_count_of_stale_events(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_threshold(fixture, THRESHOLD);
    spy callback = {};
    selector.strays = 1;
    for (int i = 0; i < THRESHOLD; i++) {
        assert_int_equal(get_loop_stats(loop).rebuilds, 0);
        assert_ok(gyre_loop_submit(loop, spy_task, &callback));
        run_turns(loop, 1, 0);
    }
    assert_int_equal(get_loop_stats(loop).rebuilds, 1);
}

/* Contract: selector-health */
static void a_descriptor_closed_while_watched_does_not_keep_the_loop_busy(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_threshold(fixture, 0);
    socket_pair closed_pair, healthy_pair;
    pair_watch(&closed_pair, loop, GYRE_READABLE, pair_record_event);
    pair_watch(&healthy_pair, loop, GYRE_READABLE, pair_read);
    int duplicate_fd = dup(closed_pair.local_fd);
    close(closed_pair.local_fd);
    closed_pair.local_fd = duplicate_fd;
    pair_unwatch(&closed_pair);
    pair_send(&closed_pair);
    run_turns(loop, 600, GYRE_SECONDS(1));
    int64_t start_time = fixture->clock.now;
    run_turns(loop, 10, GYRE_SECONDS(1));
    assert_int_equal(fixture->clock.now - start_time, GYRE_SECONDS(10));
    pair_send(&healthy_pair);
    run_turns(loop, 1, 0);
    assert_int_equal(healthy_pair.bytes_read, 1);
    assert_int_equal(closed_pair.seen.calls, 0);
    pair_close(&closed_pair);
    pair_close(&healthy_pair);
}

static void advance_one_millisecond(void *clock) {
    ((fake_clock *)clock)->now += GYRE_MS(1);
}

/* Contract: selector-rebuild */
static void ten_thousand_empty_waits_cause_few_rebuilds_and_stop_nothing(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_threshold(fixture, THRESHOLD);
    spy timer_spy = {};
    gyre_timer timer;
    socket_pair pair;
    gyre_timer_init(&timer, loop, spy_task, &timer_spy);
    assert_ok(gyre_timer_start_fixed_rate(&timer, GYRE_MS(100), GYRE_MS(100)));
    pair_watch(&pair, loop, GYRE_READABLE, pair_read);
    selector.after_wait = advance_one_millisecond;
    selector.context = &fixture->clock;
    for (int iteration = 1; iteration <= 500; iteration++) {
        pair_send(&pair);
        run_empty_waits(loop, 20);
        assert_int_equal(pair.bytes_read, iteration);
    }
    assert_int_equal(timer_spy.calls, 100);
    assert_in_range(get_loop_stats(loop).rebuilds, 2, 12);
    assert_in_range(fixture->log.lines, 1, 6);
    assert_ok(gyre_timer_stop(&timer));
    pair_close(&pair);

    /* After a long healthy period, the backoff starts again from its minimum. */
    uint64_t rebuild_count = get_loop_stats(loop).rebuilds;
    advance_clock(fixture, GYRE_HOURS(1));
    assert_in_range(run_empty_waits(loop, 100) - rebuild_count, 2, 3);
}

/* Contract: error-logging */
static void a_failing_wait_is_logged_at_a_limited_rate_and_causes_no_busy_loop(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_with_threshold(fixture, 0);
    spy callback = {};
    selector.wait_error = -EIO;
    int64_t start_time = gyre_now();
    run_turns(loop, 100, GYRE_SECONDS(1));
    /* A lower bound, so a loaded machine cannot make this fail. */
    assert_true(gyre_now() - start_time >= GYRE_MS(50));
    assert_true(log_contains(&fixture->log, gyre_strerror(-EIO)));
    assert_in_range(fixture->log.lines, 1, 10);
    assert_ok(gyre_loop_submit(loop, spy_task, &callback));
    assert_ok(gyre_loop_schedule(loop, 0, spy_call, &callback, nullptr));
    advance_clock(fixture, 0);
    assert_int_equal(callback.calls, 2);
    selector.wait_error = 0;
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_loop_run(loop));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_512th_empty_wait_rebuilds),
        loop_test(detection_can_be_turned_off),
        loop_test(real_work_and_full_waits_reset_the_count),
        loop_test(polls_neither_count_nor_reset),
        loop_test(real_work_does_not_reset_the_count_of_stale_events),
        loop_test(a_descriptor_closed_while_watched_does_not_keep_the_loop_busy),
        loop_test(ten_thousand_empty_waits_cause_few_rebuilds_and_stop_nothing),
        loop_test(a_failing_wait_is_logged_at_a_limited_rate_and_causes_no_busy_loop),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
