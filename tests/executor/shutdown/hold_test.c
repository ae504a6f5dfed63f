/* The drain, and the holds that it waits for. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"
#include <unistd.h>

/* Contract: drain */
static void the_drain_notifies_each_hold_once_and_waits_for_all(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy hold_spies[2] = {}, hook = {};
    gyre_hold *holds[2];
    for (size_t i = 0; i < 2; i++)
        assert_ok(gyre_hold_new(loop, spy_task, &hold_spies[i], &holds[i]));
    assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hook));
    advance_clock(*state, 0);
    assert_not_called(hold_spies[0]);
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    for (size_t i = 0; i < 2; i++) {
        advance_clock(*state, 0);
        assert_not_called(hook);
        assert_called_once(hold_spies[i], 0);
        assert_ok(gyre_hold_free(holds[i]));
    }
    assert_int_equal(gyre_loop_timeout_ms(loop), 0);
    assert_status(gyre_loop_run_once(loop, 0), GYRE_ESHUTDOWN);
    assert_called_once(hook, 0);
}

/* Contract: drain */
static void the_drain_serves_io_tasks_and_timers(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy io = {}, task = {}, timer = {};
    gyre_hold *hold = nullptr;
    gyre_watcher *watcher = nullptr;
    int fds[2];
    assert_ok(pipe(fds));
    assert_ok(gyre_hold_new(loop, nullptr, nullptr, &hold));
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    advance_clock(*state, 0);
    assert_ok(gyre_watcher_new(loop, fds[1], GYRE_WRITABLE, spy_watcher, &io, &watcher));
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    assert_ok(gyre_loop_schedule(loop, 10, spy_call, &timer, nullptr));
    advance_clock(*state, 10);
    assert_true(io.calls > 0);
    assert_ok(io.status);
    assert_called_once(task, 0);
    assert_called_once(timer, 0);
    assert_ok(gyre_watcher_free(watcher));
    assert_ok(gyre_hold_free(hold));
    close(fds[0]);
    close(fds[1]);
}

/* Contract: drain, shutdown-timeout */
static void a_hold_created_in_the_drain_is_notified_and_cancelled_at_the_timeout(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy hold_spy = {};
    gyre_hold *first = nullptr, *second = nullptr;
    assert_ok(gyre_hold_new(loop, nullptr, nullptr, &first));
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    advance_clock(*state, 0);
    assert_ok(gyre_hold_new(loop, spy_task, &hold_spy, &second));
    assert_int_equal(gyre_loop_timeout_ms(loop), 0);
    assert_ok(gyre_hold_free(first));
    advance_clock(*state, 99);
    assert_called_once(hold_spy, 0);
    advance_clock(*state, 1);
    assert_int_equal(hold_spy.calls, 2);
    assert_status(hold_spy.status, -ECANCELED);
    assert_ok(gyre_hold_free(second));
}

static void free_both(void *arg, int status) {
    gyre_hold **holds = arg;
    assert_ok(status);
    assert_ok(gyre_hold_free(holds[0]));
    assert_ok(gyre_hold_free(holds[1]));
}

static void a_hold_can_free_itself_and_a_hold_that_is_not_yet_notified(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy other = {};
    gyre_hold *holds[2];
    assert_ok(gyre_hold_new(loop, free_both, holds, &holds[0]));
    assert_ok(gyre_hold_new(loop, spy_task, &other, &holds[1]));
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    advance_clock(*state, 0);
    assert_not_called(other);
    assert_int_equal(gyre_loop_state(loop), GYRE_TERMINATED);
}

static void holds_are_rejected_after_the_drain(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_hold *hold = nullptr;
    assert_ok(gyre_loop_shutdown(loop, 10, 100, nullptr));
    advance_clock(*state, 0);
    assert_status(gyre_hold_new(loop, nullptr, nullptr, &hold), GYRE_ESHUTDOWN);
}

static int take_hold(void *hold, gyre_value *) {
    return gyre_hold_new(gyre_loop_current(), nullptr, nullptr, hold);
}

/* Contract: drain */
static void a_task_from_before_the_request_can_still_take_a_hold(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    latch busy = {};
    gyre_hold *hold = nullptr;
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_call(loop, wait_for_latch, &busy, nullptr));
    wait_until(busy.waiter_count);
    assert_ok(gyre_loop_call(loop, take_hold, &hold, &future));
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr));
    busy.open = true;
    assert_ok(wait_and_release(future));
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    assert_ok(gyre_hold_free(hold));
}

/* Contract: safe-after-termination */
static void hold_functions_are_loop_only_until_termination(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_hold *hold = nullptr;
    assert_ok(run_on_loop(loop, take_hold, &hold));
    assert_status(gyre_hold_new(loop, nullptr, nullptr, &hold), GYRE_EWRONGTHREAD);
    assert_status(gyre_hold_free(hold), GYRE_EWRONGTHREAD);
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_loop_free(loop));
    fixture->loop = nullptr;
    assert_true(fixture->heap.live_bytes > 0);
    assert_ok(gyre_hold_free(hold));
}

static void try_to_hold(void *result, int status) {
    gyre_hold *hold = nullptr;
    *(int *)result = status ? status : gyre_hold_new(gyre_loop_current(), nullptr, nullptr, &hold);
    gyre_hold_free(hold);
}

static void submit_and_shut_down(void *result, int) {
    gyre_loop_submit_end_of_turn(gyre_loop_current(), try_to_hold, result);
    gyre_loop_shutdown(gyre_loop_current(), 0, 100, nullptr);
}

/* Contract: drain */
static void the_drain_waits_for_earlier_end_of_turn_tasks(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    int result = GYRE_EPENDING;
    assert_ok(gyre_loop_submit_end_of_turn(loop, submit_and_shut_down, &result));
    advance_clock(*state, 0);
    assert_ok(result);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_drain_notifies_each_hold_once_and_waits_for_all),
        loop_test(the_drain_serves_io_tasks_and_timers),
        loop_test(a_hold_created_in_the_drain_is_notified_and_cancelled_at_the_timeout),
        loop_test(a_hold_can_free_itself_and_a_hold_that_is_not_yet_notified),
        loop_test(holds_are_rejected_after_the_drain),
        loop_test(a_task_from_before_the_request_can_still_take_a_hold),
        loop_test(hold_functions_are_loop_only_until_termination),
        loop_test(the_drain_waits_for_earlier_end_of_turn_tasks),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
