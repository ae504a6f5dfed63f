/* Loops that the caller runs. */
#include "support/socket_pair.h"
#include <limits.h>

static spy task;

static gyre_loop *start_caller_run_loop(loop_fixture *fixture) {
    task = (spy){};
    return start_manual_loop(fixture, (gyre_loop_options){});
}

static int run_once(void *loop) {
    return gyre_loop_run_once(loop, 0);
}

static int submit_spy_task(void *loop) {
    return gyre_loop_submit(loop, spy_task, &task);
}

static void reenter_and_stop(void *loop, int status) {
    assert_status(run_once(loop), -EDEADLK);
    assert_status(gyre_loop_run(loop), -EDEADLK);
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_SECONDS(1), nullptr));
    spy_task(&task, status);
}

/* Contract: caller-run */
static void a_caller_run_loop_starts_no_thread_and_runs_until_termination(void **state) {
    loop_fixture *fixture = *state;
    int thread_count = count_threads();
    gyre_loop *loop = start_caller_run_loop(fixture);
    assert_ok(gyre_loop_submit(loop, reenter_and_stop, loop));
    assert_true(count_threads() <= thread_count);
    assert_ok(gyre_loop_run(loop));
    assert_int_equal(task.calls, 1);
    assert_null(gyre_loop_current());
    assert_status(run_once(loop), GYRE_ESHUTDOWN);
}

/* Contract: caller-run */
static void a_loop_belongs_to_the_first_thread_that_runs_it(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_caller_run_loop(fixture);
    assert_false(gyre_loop_in_thread(loop));
    assert_ok(run_once(loop));
    assert_true(gyre_loop_in_thread(loop));
    assert_status(run_on_new_thread(run_once, loop), GYRE_EWRONGTHREAD);
}

static void *run_loop(void *loop) {
    gyre_loop_run(loop);
    return nullptr;
}

/* Contract: caller-run */
static void the_owner_need_not_be_the_creating_thread(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_caller_run_loop(fixture);
    pthread_t thread;
    assert_ok(pthread_create(&thread, nullptr, run_loop, loop));
    wait_for_sleep(loop);
    assert_true(gyre_loop_is_thread(loop, thread));
    assert_status(run_once(loop), GYRE_EWRONGTHREAD);
    gyre_loop_shutdown_now(loop);
    assert_ok(pthread_join(thread, nullptr));
}

static void a_loop_with_its_own_thread_cannot_be_run(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    assert_status(run_once(loop), -EINVAL);
    assert_status(gyre_loop_run(loop), -EINVAL);
    assert_status(gyre_loop_fd(loop), -EINVAL);
}

static void assert_readable_for_one_turn(gyre_loop *loop, int fd) {
    assert_true(is_readable(fd));
    run_turns(loop, 1, 0);
    assert_false(is_readable(fd));
}

/* Contract: caller-run */
static void the_descriptor_reports_tasks_and_io_also_after_a_rebuild(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_caller_run_loop(fixture);
    socket_pair pair;
    assert_ok(submit_spy_task(loop));
    int fd = gyre_loop_fd(loop);
    assert_readable_for_one_turn(loop, fd);
    pair_watch(&pair, loop, GYRE_READABLE, pair_read);
    for (int iteration = 1; iteration <= 3; iteration++) {
        assert_ok(run_on_new_thread(submit_spy_task, loop));
        assert_readable_for_one_turn(loop, fd);
        pair_send(&pair);
        assert_readable_for_one_turn(loop, fd);
        assert_ok(gyre_loop_rebuild(loop, nullptr));
        assert_readable_for_one_turn(loop, fd);
        assert_int_equal(gyre_loop_fd(loop), fd);
    }
    assert_int_equal(task.calls, 4);
    assert_int_equal(pair.bytes_read, 3);
    pair_close(&pair);
}

/* Contract: caller-run */
static void the_descriptor_stays_readable_while_tasks_are_pending(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_caller_run_loop(fixture);
    int fd = gyre_loop_fd(loop);
    task = (spy){.clock = &fixture->clock, .cost = GYRE_MS(1)};
    for (int i = 0; i < 10; i++) assert_ok(submit_spy_task(loop));
    for (int turn_count = 0; turn_count < 20 && is_readable(fd); turn_count++)
        run_turns(loop, 1, 0);
    assert_int_equal(task.calls, 10);
    assert_false(is_readable(fd));
}

/* Contract: caller-run */
static void the_host_can_query_the_next_deadline(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_caller_run_loop(fixture);
    gyre_timer timer;
    gyre_timer_init(&timer, loop, spy_task, &task);
    assert_int_equal(gyre_loop_timeout_ms(loop), -1);
    assert_ok(gyre_timer_start(&timer, GYRE_HOURS(1000)));
    assert_int_equal(gyre_loop_timeout_ms(loop), INT_MAX);
    assert_ok(gyre_timer_start(&timer, GYRE_MS(2) + 1));
    assert_int_equal(gyre_loop_next_deadline(loop), fixture->clock.now + GYRE_MS(2) + 1);
    assert_int_equal(gyre_loop_timeout_ms(loop), 3);
    assert_ok(submit_spy_task(loop));
    assert_int_equal(gyre_loop_timeout_ms(loop), 0);
    assert_ok(gyre_timer_stop(&timer));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_caller_run_loop_starts_no_thread_and_runs_until_termination),
        loop_test(a_loop_belongs_to_the_first_thread_that_runs_it),
        loop_test(the_owner_need_not_be_the_creating_thread),
        loop_test(a_loop_with_its_own_thread_cannot_be_run),
        loop_test(the_descriptor_reports_tasks_and_io_also_after_a_rebuild),
        loop_test(the_descriptor_stays_readable_while_tasks_are_pending),
        loop_test(the_host_can_query_the_next_deadline),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
