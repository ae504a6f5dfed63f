/* The states, quiet period, timeout and final callbacks of a shutdown. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"
#include <unistd.h>

/* The loop must request its next turn after exactly `duration`, and terminate in that turn. */
static void assert_terminates_in(loop_fixture *fixture, int64_t duration) {
    advance_clock(fixture, 0);
    assert_int_equal(gyre_loop_next_deadline(fixture->loop), fixture->clock.now + duration);
    advance_clock(fixture, duration - 1);
    assert_int_equal(gyre_loop_state(fixture->loop), GYRE_SHUTTING_DOWN);
    advance_clock(fixture, 1);
    assert_int_equal(gyre_loop_state(fixture->loop), GYRE_TERMINATED);
}

/* Contract: loop-states */
static void states_only_move_forward(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    assert_int_equal(gyre_loop_state(loop), GYRE_NOT_STARTED);
    advance_clock(*state, 0);
    assert_int_equal(gyre_loop_state(loop), GYRE_STARTED);
    assert_ok(gyre_loop_shutdown(loop, 10, 100, nullptr));
    assert_int_equal(gyre_loop_state(loop), GYRE_SHUTTING_DOWN);
    gyre_loop_shutdown_now(loop);
    assert_int_equal(gyre_loop_state(loop), GYRE_SHUT_DOWN);
    assert_ok(gyre_loop_shutdown(loop, 10, 100, nullptr));
    assert_int_equal(gyre_loop_state(loop), GYRE_SHUT_DOWN);
    advance_clock(*state, 0);
    assert_ok(gyre_loop_shutdown(loop, 10, 100, nullptr));
    assert_int_equal(gyre_loop_state(loop), GYRE_TERMINATED);
}

/* Contract: shutdown-request */
static void invalid_durations_are_rejected_and_change_no_state(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_future *terminated = nullptr;
    assert_status(gyre_loop_shutdown(loop, -1, 1, &terminated), -EINVAL);
    assert_status(gyre_loop_shutdown(loop, 2, 1, &terminated), -EINVAL);
    assert_null(terminated);
    assert_int_equal(fixture->log.lines, 2);
    assert_int_equal(gyre_loop_state(loop), GYRE_NOT_STARTED);
}

/* Contract: shutdown-request, termination */
static void shutdown_returns_the_uncancellable_termination_future(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_future *terminated = nullptr;
    assert_int_equal(GYRE_DEFAULT_SHUTDOWN_TIMEOUT, GYRE_SECONDS(15));
    assert_ok(
        gyre_loop_shutdown(loop, GYRE_SECONDS(2), GYRE_DEFAULT_SHUTDOWN_TIMEOUT, &terminated));
    assert_ptr_equal(terminated, gyre_loop_termination(loop));
    assert_status(gyre_future_cancel(terminated), GYRE_EUNCANCELLABLE);
    assert_terminates_in(*state, GYRE_SECONDS(2));
    assert_ok(get_status_and_release(terminated));
}

static int fail_thread_creation(void *, pthread_t *, const pthread_attr_t *, void *(*)(void *),
                                void *) {
    return EAGAIN;
}

/* Contract: shutdown-request */
static void an_unstarted_loop_needs_no_thread_without_a_quiet_period(void **state) {
    gyre_loop *loop =
        start_loop(*state, (gyre_loop_options){.thread_factory.create = fail_thread_creation});
    assert_ok(gyre_loop_shutdown(loop, 0, 0, nullptr));
    assert_ok(gyre_future_status(gyre_loop_termination(loop)));
}

static void termination_fails_if_no_thread_starts_for_the_quiet_period(void **state) {
    gyre_loop *loop =
        start_loop(*state, (gyre_loop_options){.thread_factory.create = fail_thread_creation});
    assert_ok(gyre_loop_shutdown(loop, 1, 1, nullptr));
    assert_status(gyre_future_status(gyre_loop_termination(loop)), -EAGAIN);
}

/* Contract: shutdown-request, shutdown-timeout, termination */
static void an_unstarted_loop_runs_its_quiet_period_until_a_request_shortens_it(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_loop_shutdown(loop, GYRE_HOURS(1), GYRE_FOREVER, nullptr));
    flush_tasks(loop);
    assert_status(gyre_future_wait(gyre_loop_termination(loop), GYRE_MS(1)), GYRE_EPENDING);
    wait_for_sleep(loop);
    assert_ok(gyre_loop_shutdown(loop, GYRE_MS(5), GYRE_FOREVER, nullptr));
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
}

static void shut_down(void *loop, int) {
    gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr);
}

/* Contract: shutdown-request */
static void a_loop_can_shut_itself_down(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_loop_submit(loop, shut_down, loop));
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
}

/* Contract: quiet-period */
static void the_quiet_period_counts_from_the_request_on_a_long_idle_loop(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy task = {};
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    advance_clock(*state, 0);
    advance_clock(*state, 500);
    assert_ok(gyre_loop_shutdown(loop, 100, 1000, nullptr));
    assert_terminates_in(*state, 100);
}

/* Contract: quiet-period */
static void each_task_starts_the_quiet_period_again(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy tasks[2] = {};
    assert_ok(gyre_loop_shutdown(loop, 100, 1000, nullptr));
    advance_clock(*state, 99);
    assert_ok(gyre_loop_submit(loop, spy_task, &tasks[0]));
    advance_clock(*state, 0);
    advance_clock(*state, 99);
    assert_ok(gyre_loop_submit_end_of_turn(loop, spy_task, &tasks[1]));
    assert_terminates_in(*state, 100);
    assert_called_once(tasks[0], 0);
    assert_called_once(tasks[1], 0);
}

/* Contract: quiet-period */
static void the_loop_sleeps_through_the_quiet_period(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    int64_t start_time = gyre_now();
    assert_ok(gyre_loop_shutdown(loop, GYRE_MS(50), GYRE_FOREVER, nullptr));
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    assert_true(gyre_now() - start_time >= GYRE_MS(50));
    assert_in_range(get_loop_stats(loop).turns, 1, 6);
}

/* Contract: quiet-period */
static void the_quiet_period_cancels_timers_and_rejects_new_ones(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy embedded = {}, scheduled = {};
    gyre_timer timer;
    gyre_future *future = nullptr;
    gyre_timer_init(&timer, loop, spy_task, &embedded);
    assert_ok(gyre_timer_start(&timer, 10));
    assert_ok(gyre_loop_schedule(loop, 10, spy_call, &scheduled, &future));
    assert_ok(gyre_loop_shutdown(loop, 100, 1000, nullptr));
    advance_clock(*state, 0);
    assert_called_once(embedded, -ECANCELED);
    assert_status(get_status_and_release(future), -ECANCELED);
    assert_status(gyre_timer_start(&timer, 10), GYRE_ESHUTDOWN);
    assert_status(gyre_loop_schedule(loop, 10, spy_call, &scheduled, nullptr), GYRE_ESHUTDOWN);
    assert_terminates_in(*state, 100);
    assert_not_called(scheduled);
}

static void advance_clock_and_resubmit(void *arg, int status) {
    loop_fixture *fixture = arg;
    if (!status) fixture->clock.now += GYRE_MS(1);
    gyre_loop_submit(fixture->loop, advance_clock_and_resubmit, fixture);
}

/* Contract: shutdown-timeout */
static void the_timeout_ends_a_task_that_resubmits_itself_even_when_cancelled(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    fixture->clock.now = 0;
    assert_ok(gyre_loop_submit(loop, advance_clock_and_resubmit, fixture));
    assert_ok(gyre_loop_shutdown(loop, GYRE_MS(10), GYRE_MS(100), nullptr));
    assert_ok(gyre_loop_run(loop));
    assert_int_equal(fixture->clock.now, GYRE_MS(100));
}

/* Contract: shutdown-timeout */
static void a_later_request_cannot_lengthen_the_quiet_period(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_loop_shutdown(loop, 100, 1000, nullptr));
    advance_clock(*state, 40);
    assert_ok(gyre_loop_shutdown(loop, 500, 1000, nullptr));
    assert_terminates_in(*state, 60);
}

/* Contract: shutdown-timeout */
static void a_later_request_can_shorten_the_timeout_but_not_lengthen_it(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_hold *hold = nullptr;
    assert_ok(gyre_hold_new(loop, nullptr, nullptr, &hold));
    assert_ok(gyre_loop_shutdown(loop, 0, 1000, nullptr));
    advance_clock(*state, 40);
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    assert_ok(gyre_loop_shutdown(loop, 0, 5000, nullptr));
    assert_terminates_in(*state, 100);
    assert_ok(gyre_hold_free(hold));
}

/* Contract: shutdown-timeout, shutdown-now */
static void tasks_still_waiting_at_the_timeout_are_cancelled_and_counted(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy task = {};
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    advance_clock(fixture, 100);
    assert_called_once(task, -ECANCELED);
    assert_true(log_contains(&fixture->log, "cancelled 1 waiting task"));
}

static void submit_spy(void *arg, int) {
    assert_ok(gyre_loop_submit(gyre_loop_current(), spy_task, arg));
}

/* Contract: termination */
static void termination_runs_tasks_then_cancels_watchers_then_completes(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy task = {}, watcher_spy = {}, listener = {};
    int fds[2];
    gyre_watcher *watcher = nullptr;
    assert_ok(pipe(fds));
    assert_ok(gyre_watcher_new(loop, fds[0], GYRE_READABLE, spy_watcher, &watcher_spy, &watcher));
    assert_ok(gyre_future_listen(gyre_loop_termination(loop), spy_listener, &listener));
    assert_ok(gyre_loop_add_shutdown_hook(loop, submit_spy, &task));
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    advance_clock(*state, 0);
    assert_called_once(task, 0);
    assert_called_once(watcher_spy, -ECANCELED);
    assert_called_once(listener, 0);
    assert_true(task.order < watcher_spy.order && watcher_spy.order < listener.order);
    assert_status(gyre_loop_submit(loop, spy_task, &task), GYRE_ESHUTDOWN);
    assert_int_equal(fixture->log.lines, 0);
    assert_ok(gyre_watcher_free(watcher));
    close(fds[0]);
    close(fds[1]);
    assert_int_equal(count_descriptors(), fixture->descriptors_before);
}

/* Contract: shutdown-now */
static void immediate_shutdown_skips_both_phases_and_logs_what_it_cancelled(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy task = {}, end_of_turn_task = {}, call = {}, hold_spy = {};
    gyre_future *future = nullptr;
    gyre_hold *hold = nullptr;
    assert_ok(gyre_hold_new(loop, spy_task, &hold_spy, &hold));
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    assert_ok(gyre_loop_submit_end_of_turn(loop, spy_task, &end_of_turn_task));
    assert_ok(gyre_loop_call(loop, spy_call, &call, &future));
    gyre_loop_shutdown_now(loop);
    assert_status(gyre_loop_submit(loop, spy_task, &task), GYRE_ESHUTDOWN);
    assert_status(gyre_loop_submit_end_of_turn(loop, spy_task, &task), GYRE_ESHUTDOWN);
    assert_status(gyre_loop_run_once(loop, 0), GYRE_ESHUTDOWN);
    assert_called_once(task, -ECANCELED);
    assert_called_once(end_of_turn_task, -ECANCELED);
    assert_called_once(hold_spy, -ECANCELED);
    assert_not_called(call);
    assert_status(get_status_and_release(future), -ECANCELED);
    assert_true(log_contains(&fixture->log, "cancelled 3 waiting tasks"));
    assert_ok(gyre_hold_free(hold));
}

/* Contract: quiet-period */
static void a_task_that_is_waiting_as_the_quiet_period_ends_starts_it_again(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy task = {};
    gyre_hold *hold = nullptr;
    gyre_timer timer;
    gyre_timer_init(&timer, loop, submit_spy, &task);
    assert_ok(gyre_timer_start(&timer, GYRE_HOURS(1)));
    assert_ok(gyre_hold_new(loop, nullptr, nullptr, &hold));
    assert_ok(gyre_loop_shutdown(loop, 100, 1000, nullptr));
    advance_clock(*state, 200);
    assert_ok(gyre_hold_free(hold));
    assert_terminates_in(*state, 100);
    assert_called_once(task, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(states_only_move_forward),
        loop_test(invalid_durations_are_rejected_and_change_no_state),
        loop_test(shutdown_returns_the_uncancellable_termination_future),
        loop_test(an_unstarted_loop_needs_no_thread_without_a_quiet_period),
        loop_test(termination_fails_if_no_thread_starts_for_the_quiet_period),
        loop_test(an_unstarted_loop_runs_its_quiet_period_until_a_request_shortens_it),
        loop_test(a_loop_can_shut_itself_down),
        loop_test(the_quiet_period_counts_from_the_request_on_a_long_idle_loop),
        loop_test(each_task_starts_the_quiet_period_again),
        loop_test(the_loop_sleeps_through_the_quiet_period),
        loop_test(the_quiet_period_cancels_timers_and_rejects_new_ones),
        loop_test(the_timeout_ends_a_task_that_resubmits_itself_even_when_cancelled),
        loop_test(a_later_request_cannot_lengthen_the_quiet_period),
        loop_test(a_later_request_can_shorten_the_timeout_but_not_lengthen_it),
        loop_test(tasks_still_waiting_at_the_timeout_are_cancelled_and_counted),
        loop_test(termination_runs_tasks_then_cancels_watchers_then_completes),
        loop_test(immediate_shutdown_skips_both_phases_and_logs_what_it_cancelled),
        loop_test(a_task_that_is_waiting_as_the_quiet_period_ends_starts_it_again),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
