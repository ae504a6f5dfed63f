/* When a loop sleeps, and how many system calls wake it. */
#include "support/faulty_selector.h"
#include "support/spy.h"

static faulty_selector selector;
static spy task;

static gyre_loop *start_test_loop(loop_fixture *fixture, gyre_loop_options options) {
    task = (spy){};
    return start_virtual_loop(fixture, &selector, options);
}

static int submit_task(void *loop) {
    return gyre_loop_submit(loop, spy_task, &task);
}

static int submit_many(void *loop) {
    for (int i = 0; i < 5000; i++)
        if (submit_task(loop)) return -1;
    return 0;
}

static int submit_lazily(void *loop) {
    for (int i = 0; i < 5000; i++)
        if (gyre_loop_submit_lazy(loop, spy_task, &task)) return -1;
    return 0;
}

static int submit_batch(void *loop) {
    return gyre_loop_submit_batch(loop, (gyre_task[]){{spy_task, &task}, {spy_task, &task}}, 2);
}

static int submit_end_of_turn(void *loop) {
    return gyre_loop_submit_end_of_turn(loop, spy_task, &task);
}

static int schedule_timer(void *loop) {
    return gyre_loop_schedule(loop, 0, spy_call, &task, nullptr);
}

static int (*const senders[])(void *loop) = {submit_task, submit_many, submit_batch,
                                             submit_end_of_turn, schedule_timer};
static int (*sender)(void *loop);

static void send_once(void *loop) {
    if (sender) assert_ok(run_on_new_thread(sender, loop));
    sender = nullptr;
}

/* Runs a turn in which send_once calls `next_sender`. Returns how long the loop slept.
 */
static int64_t measure_sleep(loop_fixture *fixture, int (*next_sender)(void *loop)) {
    int64_t start_time = fixture->clock.now;
    long call_count = task.calls;
    sender = next_sender;
    selector.context = fixture->loop;
    run_turns(fixture->loop, 1, GYRE_MS(1));
    advance_clock(fixture, 0);
    assert_true(task.calls > call_count);
    return fixture->clock.now - start_time;
}

/* Contract: wakeup-cost, no-lost-wakeup */
static void a_sleeping_loop_is_woken_by_one_call(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_test_loop(fixture, (gyre_loop_options){});
    selector.before_wait = send_once;
    /* Each sender runs twice, because a queue's first task takes the slow path. */
    for (size_t i = 0; i < 2 * COUNT_OF(senders); i++) {
        assert_int_equal(measure_sleep(fixture, senders[i % COUNT_OF(senders)]), 0);
        assert_int_equal(selector.wakes, i + 1);
        assert_int_equal(get_loop_stats(loop).wakeups, i + 1);
    }
}

/* Contract: wakeup-cost */
static void a_lazy_submission_wakes_nothing(void **state) {
    loop_fixture *fixture = *state;
    start_test_loop(fixture, (gyre_loop_options){});
    selector.before_wait = send_once;
    assert_int_equal(measure_sleep(fixture, submit_lazily), GYRE_MS(1));
    assert_int_equal(selector.wakes, 0);
}

static void run_all_senders(void *loop, int) {
    for (size_t i = 0; i < COUNT_OF(senders); i++) assert_ok(run_on_new_thread(senders[i], loop));
    assert_ok(submit_task(loop));
}

/* Contract: wakeup-cost */
static void a_loop_that_is_awake_gets_no_wakeup(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_test_loop(fixture, (gyre_loop_options){});
    gyre_timer timer;
    gyre_timer_init(&timer, loop, run_all_senders, loop);
    assert_ok(gyre_timer_start(&timer, GYRE_MS(1)));
    run_turns(loop, 5, GYRE_MS(1));
    assert_int_equal(task.calls, 5006);
    assert_int_equal(selector.wakes, 0);
}

static gyre_select send_and_block(void *, gyre_loop *loop, bool) {
    send_once(loop);
    return GYRE_SELECT_BLOCK;
}

/* Contract: no-lost-wakeup */
static void work_that_arrives_after_the_decision_to_block_prevents_the_sleep(void **state) {
    loop_fixture *fixture = *state;
    start_test_loop(fixture, (gyre_loop_options){.strategy = {.decide = send_and_block}});
    for (size_t i = 0; i < COUNT_OF(senders); i++)
        assert_int_equal(measure_sleep(fixture, senders[i]), 0);
}

/* Contract: no-lost-wakeup */
static void a_wakeup_that_arrives_after_one_sleep_does_not_affect_the_next(void **state) {
    loop_fixture *fixture = *state;
    start_test_loop(fixture, (gyre_loop_options){});
    selector.after_wait = send_once;
    assert_int_equal(measure_sleep(fixture, submit_task), GYRE_MS(1));
    run_turns(fixture->loop, 2, GYRE_MS(1));
    selector.after_wait = nullptr;
    selector.before_wait = send_once;
    assert_int_equal(measure_sleep(fixture, submit_task), 0);
}

/* Contract: no-lost-wakeup */
static void a_loop_without_timers_never_wakes_by_itself(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_test_loop(fixture, (gyre_loop_options){});
    assert_ok(submit_task(loop));
    assert_ok(schedule_timer(loop));
    advance_clock(fixture, 0);
    int64_t start_time = fixture->clock.now;
    run_turns(loop, 1, GYRE_HOURS(1000));
    assert_int_equal(fixture->clock.now - start_time, GYRE_HOURS(1000));
    assert_int_equal(gyre_loop_next_deadline(loop), GYRE_FOREVER);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_sleeping_loop_is_woken_by_one_call),
        loop_test(a_lazy_submission_wakes_nothing),
        loop_test(a_loop_that_is_awake_gets_no_wakeup),
        loop_test(work_that_arrives_after_the_decision_to_block_prevents_the_sleep),
        loop_test(a_wakeup_that_arrives_after_one_sleep_does_not_affect_the_next),
        loop_test(a_loop_without_timers_never_wakes_by_itself),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
