/* How a turn divides its time, so that no kind of work starves another. */
#include "support/futures.h"
#include "support/socket_pair.h"

static socket_pair busy_socket;
static spy task, timer_spy;
static gyre_timer rearming_timer, periodic_timer;

/* A loop with a socket that is always ready, and whose callback takes `io_time`. */
static gyre_loop *start_busy_loop(loop_fixture *fixture, int64_t io_time, int64_t task_time) {
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    pair_watch(&busy_socket, loop, GYRE_WRITABLE, pair_record_event);
    busy_socket.seen = (spy){.clock = &fixture->clock, .cost = io_time};
    task = (spy){.clock = &fixture->clock, .cost = task_time};
    timer_spy = (spy){};
    return loop;
}

static long count_tasks_in_one_turn(gyre_loop *loop) {
    while (get_loop_stats(loop).tasks_waiting < 5000)
        assert_ok(gyre_loop_submit(loop, spy_task, &task));
    task.calls = 0;
    run_turns(loop, 1, 0);
    return task.calls;
}

/* Contract: fairness */
static void the_ratio_lies_between_1_and_100(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    assert_status(gyre_loop_set_io_ratio(loop, 0), -EINVAL);
    assert_status(gyre_loop_set_io_ratio(loop, 101), -EINVAL);
    assert_int_equal(gyre_loop_io_ratio(loop), 50);
    assert_ok(gyre_loop_set_io_ratio(loop, 1));
    assert_int_equal(gyre_loop_io_ratio(loop), 1);
}

/* Contract: fairness */
static void tasks_get_time_in_proportion_to_io(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_busy_loop(fixture, GYRE_MS(1), GYRE_US(50));
    const struct {
        int ratio;
        long tasks;
    } cases[] = {{50, 20}, {20, 80}, {80, 5}, {1, 1980}, {99, 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(gyre_loop_set_io_ratio(loop, cases[i].ratio));
        assert_in_range(count_tasks_in_one_turn(loop), cases[i].tasks, cases[i].tasks + 1);
    }
    pair_close(&busy_socket);
}

/* Contract: fairness */
static void tasks_get_about_100_us_when_there_is_no_io(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_busy_loop(fixture, 0, GYRE_US(1));
    pair_close(&busy_socket);
    assert_in_range(count_tasks_in_one_turn(loop), 100, 170);
}

static void resubmit_task(void *loop, int status) {
    spy_task(&task, status);
    if (!status) gyre_loop_submit(loop, resubmit_task, loop);
}

/* Contract: fairness */
static void at_ratio_100_a_turn_runs_exactly_the_pending_tasks(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_busy_loop(fixture, 0, GYRE_MS(1));
    assert_ok(gyre_loop_set_io_ratio(loop, 100));
    assert_ok(gyre_loop_submit(loop, resubmit_task, loop));
    assert_int_equal(count_tasks_in_one_turn(loop), 5000);
    assert_int_equal(get_loop_stats(loop).tasks_waiting, 1);
    pair_close(&busy_socket);
}

static void restart_timer(void *timer, int status) {
    spy_task(&task, status);
    if (!status) gyre_timer_start(timer, 0);
}

static void assert_everything_proceeds(gyre_loop *loop) {
    spy ordinary_task = {}, end_of_turn_task = {};
    gyre_timer_init(&periodic_timer, loop, spy_task, &timer_spy);
    assert_ok(gyre_timer_start_fixed_delay(&periodic_timer, 0, 1));
    for (int iteration = 1; iteration <= 20; iteration++) {
        long timer_call_count = timer_spy.calls;
        assert_ok(gyre_loop_submit(loop, spy_task, &ordinary_task));
        assert_ok(gyre_loop_submit_end_of_turn(loop, spy_task, &end_of_turn_task));
        run_turns(loop, 3, 0);
        assert_int_equal(busy_socket.seen.calls, 3 * iteration);
        assert_int_equal(ordinary_task.calls, iteration);
        assert_int_equal(end_of_turn_task.calls, iteration);
        assert_true(timer_spy.calls > timer_call_count);
    }
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_SECONDS(1), nullptr));
    assert_ok(gyre_loop_run(loop));
    pair_close(&busy_socket);
}

/* Contract: fairness */
static void a_task_that_resubmits_itself_starves_nothing(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_busy_loop(fixture, 0, GYRE_US(1));
    assert_ok(gyre_loop_submit(loop, resubmit_task, loop));
    assert_everything_proceeds(loop);
}

/* Contract: fairness */
static void a_slow_timer_that_rearms_itself_starves_nothing(void **state) {
    loop_fixture *fixture = *state;
    gyre_timer_init(&rearming_timer, start_busy_loop(fixture, 0, GYRE_MS(1)), restart_timer,
                    &rearming_timer);
    assert_ok(gyre_timer_start(&rearming_timer, 0));
    assert_everything_proceeds(fixture->loop);
}

/* Contract: fairness */
static void an_instant_timer_that_rearms_itself_starves_nothing(void **state) {
    loop_fixture *fixture = *state;
    gyre_timer_init(&rearming_timer, start_busy_loop(fixture, 1, 0), restart_timer,
                    &rearming_timer);
    assert_ok(gyre_timer_start(&rearming_timer, 0));
    assert_everything_proceeds(fixture->loop);
}

/* Contract: fairness */
static void a_busy_socket_starves_nothing(void **state) {
    loop_fixture *fixture = *state;
    assert_ok(gyre_loop_set_io_ratio(start_busy_loop(fixture, GYRE_MS(10), 0), 99));
    assert_everything_proceeds(fixture->loop);
}

/* Contract: fairness */
static void many_slow_timers_do_not_starve_io(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_busy_loop(fixture, 0, GYRE_MS(1));
    for (int i = 0; i < 100; i++) assert_ok(gyre_loop_schedule(loop, 0, spy_call, &task, nullptr));
    advance_clock(fixture, 0);
    assert_int_equal(task.calls, 100);
    assert_true(busy_socket.seen.calls >= 100);
    pair_close(&busy_socket);
}

static void do_nothing(void *, int) {
}

/* Contract: fairness */
static void at_most_16_slow_tasks_run_after_short_tasks(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy slow = {.clock = &fixture->clock, .cost = GYRE_MS(5)};
    for (int i = 0; i < 100; i++) assert_ok(gyre_loop_submit(loop, do_nothing, nullptr));
    for (int i = 0; i < 300; i++) assert_ok(gyre_loop_submit(loop, spy_task, &slow));
    run_turns(loop, 1, 0);
    assert_in_range(slow.calls, 1, 16);
    advance_clock(fixture, 0);
}

static void ignore_future(void *, gyre_future *) {
}

static void call_spy_as_listener(void *slow, gyre_future *) {
    spy_task(slow, 0);
}

static void complete_with_listeners(gyre_loop *loop, int listener_count, gyre_listener_fn fn,
                                    void *arg) {
    gyre_promise *promise = new_promise(loop);
    for (int i = 0; i < listener_count; i++)
        assert_ok(gyre_future_listen(gyre_promise_future(promise), fn, arg));
    gyre_promise_release(promise);
}

/* Contract: fairness. The last future before a reading of the clock has several listeners. */
static void at_most_32_slow_listeners_run_after_short_listeners(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    for (int short_count = 21; short_count < 60; short_count++) {
        for (int single_count = 0; single_count < 4; single_count++) {
            spy slow = {.clock = &fixture->clock, .cost = GYRE_MS(5)};
            for (int i = 0; i < short_count; i++)
                complete_with_listeners(loop, 1, ignore_future, nullptr);
            for (int i = 0; i < single_count + 10; i++)
                complete_with_listeners(loop, i < single_count ? 1 : 4, call_spy_as_listener,
                                        &slow);
            run_turns(loop, 1, 0);
            long first_turn_count = slow.calls;
            run_turns(loop, 20, 0);
            assert_in_range(first_turn_count, 1, 32);
        }
    }
}

static void submit_again(void *calls, int status) {
    ++*(long *)calls;
    if (!status) gyre_loop_submit(gyre_loop_current(), submit_again, calls);
}

static void a_turn_ends_on_a_clock_that_does_not_advance(void **state) {
    static long calls;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_loop_submit(loop, submit_again, &calls));
    run_turns(loop, 1, 0);
    assert_true(calls > 1);
}

enum { PROMISES_PER_TASK = 1000, HIGH_WATER_MARK = 65536 };
static long completed_count;

static void call_task_spy(void *, gyre_future *) {
    spy_task(&task, 0);
}

static void complete_promises_now(gyre_loop *loop, int count) {
    for (int i = 0; i < count; i++, completed_count++) {
        gyre_promise *promise = new_promise(loop);
        assert_ok(gyre_future_listen(gyre_promise_future(promise), call_task_spy, nullptr));
        assert_ok(gyre_promise_succeed(promise, nullptr, nullptr));
        gyre_promise_release(promise);
    }
}

static void complete_promises(void *loop, int status) {
    if (status) return;
    complete_promises_now(loop, PROMISES_PER_TASK);
    gyre_loop_submit(loop, complete_promises, loop);
}

static void complete_and_rearm(void *loop, int status) {
    if (status) return;
    complete_promises_now(loop, 8);
    gyre_timer_start(&rearming_timer, 0);
}

/* Contract: fairness */
static void a_timer_whose_listeners_fall_behind_starves_nothing(void **state) {
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_US(50));
    gyre_timer_init(&rearming_timer, loop, complete_and_rearm, loop);
    assert_ok(gyre_timer_start(&rearming_timer, 0));
    assert_everything_proceeds(loop);
}

/* Contract: fairness */
static void tasks_cannot_outrun_the_slow_listeners_that_they_cause(void **state) {
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_US(1));
    completed_count = 0;
    assert_ok(gyre_loop_submit(loop, complete_promises, loop));
    for (int turn = 1; turn <= 1000; turn++) {
        run_turns(loop, 1, 0);
        assert_in_range(completed_count - task.calls, 0, HIGH_WATER_MARK + 2 * PROMISES_PER_TASK);
        assert_int_equal(busy_socket.seen.calls, turn);
    }
    assert_true(completed_count > 2 * HIGH_WATER_MARK);
    pair_close(&busy_socket);
}

enum { PARENTS_PER_TASK = 10, CHILDREN_PER_PARENT = 200 };
static long pending_parent_count;

static void add_children(void *, gyre_future *future) {
    pending_parent_count--;
    gyre_loop *loop = gyre_future_loop(future);
    if (gyre_loop_state(loop) == GYRE_STARTED) complete_promises_now(loop, CHILDREN_PER_PARENT);
}

static void add_parents(void *loop, int status) {
    if (status || gyre_loop_state(loop) != GYRE_STARTED) return;
    for (int i = 0; i < PARENTS_PER_TASK; i++, pending_parent_count++) {
        gyre_future *future = nullptr;
        assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &future));
        assert_ok(gyre_future_listen(future, add_children, nullptr));
        gyre_future_release(future);
    }
    gyre_loop_submit(loop, add_parents, loop);
}

/* Contract: fairness */
static void tasks_cannot_outrun_listeners_that_add_listeners(void **state) {
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_US(10));
    pair_close(&busy_socket);
    completed_count = pending_parent_count = 0;
    assert_ok(gyre_loop_submit(loop, add_parents, loop));
    for (int turn = 0; turn < 1000; turn++) {
        run_turns(loop, 1, 0);
        assert_in_range(pending_parent_count, 0, 2 * PARENTS_PER_TASK);
    }
    assert_true(completed_count > 4 * PARENTS_PER_TASK * CHILDREN_PER_PARENT);
}

static void complete_promises_at_end_of_turn(void *loop, int status) {
    if (status || gyre_loop_state(loop) != GYRE_STARTED) return;
    complete_promises_now(loop, 20);
    spy_task(&timer_spy, 0);
    gyre_loop_submit_end_of_turn(loop, complete_promises_at_end_of_turn, loop);
}

/* Contract: wakeup-cost */
static void end_of_turn_tasks_run_in_every_turn_though_listeners_are_behind(void **state) {
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_US(10));
    pair_close(&busy_socket);
    complete_promises_now(loop, HIGH_WATER_MARK);
    assert_ok(gyre_loop_submit(loop, add_parents, loop));
    assert_ok(gyre_loop_submit_end_of_turn(loop, complete_promises_at_end_of_turn, loop));
    run_turns(loop, 100, 0);
    assert_int_equal(timer_spy.calls, 100);
}

/* Contract: wakeup-cost */
static void end_of_turn_tasks_have_a_time_slice_of_their_own(void **state) {
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_US(10));
    pair_close(&busy_socket);
    for (int i = 0; i < 1000; i++) assert_ok(gyre_loop_submit_end_of_turn(loop, spy_task, &task));
    run_turns(loop, 1, 0);
    assert_int_equal(task.calls, 200);
}

static void complete_one_promise(void *loop, int status) {
    if (status) return;
    complete_promises_now(loop, 1);
    spy_task(&timer_spy, 0);
    gyre_loop_submit(loop, complete_one_promise, loop);
}

/* Contract: fairness */
static void tasks_do_not_wait_for_a_burst_of_unrelated_listeners(void **state) {
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_US(100));
    pair_close(&busy_socket);
    complete_promises_now(loop, 20000);
    assert_ok(gyre_loop_submit(loop, complete_one_promise, loop));
    run_turns(loop, 100, 0);
    assert_int_equal(timer_spy.calls, 100);
}

static void listen_again(void *should_stop, gyre_future *future) {
    spy_task(&task, 0);
    if (!*(bool *)should_stop) assert_ok(gyre_future_listen(future, listen_again, should_stop));
}

/* Contract: fairness */
static void listeners_that_never_end_do_not_starve_tasks(void **state) {
    enum { FUTURE_COUNT = 10, TURN_COUNT = 10000 };
    static bool should_stop;
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_US(100));
    pair_close(&busy_socket);
    for (int i = 0; i < FUTURE_COUNT; i++) {
        gyre_future *future = nullptr;
        assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &future));
        assert_ok(gyre_future_listen(future, listen_again, &should_stop));
        gyre_future_release(future);
    }
    assert_ok(gyre_loop_submit(loop, complete_one_promise, loop));
    run_turns(loop, TURN_COUNT, 0);
    should_stop = true;
    assert_true(timer_spy.calls >= TURN_COUNT / (2 * FUTURE_COUNT));
}

/* Contract: fairness */
static void the_slow_listeners_of_one_future_do_not_starve_io(void **state) {
    gyre_loop *loop = start_busy_loop(*state, 0, GYRE_MS(1));
    gyre_promise *promise = new_promise(loop);
    for (int i = 0; i < 100; i++)
        assert_ok(gyre_future_listen(gyre_promise_future(promise), call_task_spy, nullptr));
    gyre_promise_release(promise);
    run_turns(loop, 1, 0);
    assert_in_range(task.calls, 1, 4);
    pair_close(&busy_socket);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_ratio_lies_between_1_and_100),
        loop_test(tasks_get_time_in_proportion_to_io),
        loop_test(tasks_get_about_100_us_when_there_is_no_io),
        loop_test(at_ratio_100_a_turn_runs_exactly_the_pending_tasks),
        loop_test(a_task_that_resubmits_itself_starves_nothing),
        loop_test(a_slow_timer_that_rearms_itself_starves_nothing),
        loop_test(an_instant_timer_that_rearms_itself_starves_nothing),
        loop_test(a_busy_socket_starves_nothing),
        loop_test(many_slow_timers_do_not_starve_io),
        loop_test(at_most_16_slow_tasks_run_after_short_tasks),
        loop_test(at_most_32_slow_listeners_run_after_short_listeners),
        loop_test(a_turn_ends_on_a_clock_that_does_not_advance),
        loop_test(a_timer_whose_listeners_fall_behind_starves_nothing),
        loop_test(tasks_cannot_outrun_the_slow_listeners_that_they_cause),
        loop_test(tasks_cannot_outrun_listeners_that_add_listeners),
        loop_test(end_of_turn_tasks_run_in_every_turn_though_listeners_are_behind),
        loop_test(end_of_turn_tasks_have_a_time_slice_of_their_own),
        loop_test(tasks_do_not_wait_for_a_burst_of_unrelated_listeners),
        loop_test(listeners_that_never_end_do_not_starve_tasks),
        loop_test(the_slow_listeners_of_one_future_do_not_starve_io),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
