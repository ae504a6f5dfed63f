/* Shutdown hooks. */
#include "support/spy.h"
#include "support/test.h"

/* Contract: quiet-period */
static void hooks_run_once_in_order_on_the_loop_unless_removed(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy hooks[4] = {};
    assert_status(gyre_loop_add_shutdown_hook(loop, nullptr, nullptr), -EINVAL);
    for (size_t i = 0; i < 4; i++)
        assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hooks[i]));
    assert_ok(gyre_loop_remove_shutdown_hook(loop, spy_task, &hooks[2]));
    assert_status(gyre_loop_remove_shutdown_hook(loop, spy_task, &hooks[2]), -ENOENT);
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr));
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    for (size_t i = 0; i < 4; i++) assert_int_equal(hooks[i].calls, i != 2);
    assert_ok(hooks[0].status);
    assert_ptr_equal(hooks[0].loop, loop);
    assert_true(hooks[0].order < hooks[1].order && hooks[1].order < hooks[3].order);
    assert_status(gyre_loop_remove_shutdown_hook(loop, spy_task, &hooks[0]), -ENOENT);
    assert_status(gyre_loop_add_shutdown_hook(loop, spy_task, &hooks[0]), GYRE_ESHUTDOWN);
}

/* Contract: quiet-period */
static void hooks_run_after_timers_are_cancelled_and_before_the_quiet_period(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy hook = {}, timer_spy = {};
    gyre_timer timer;
    gyre_timer_init(&timer, loop, spy_task, &timer_spy);
    assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hook));
    assert_ok(gyre_timer_start(&timer, 10));
    assert_ok(gyre_loop_shutdown(loop, 100, 1000, nullptr));
    advance_clock(*state, 0);
    assert_called_once(hook, 0);
    assert_called_once(timer_spy, -ECANCELED);
    assert_true(timer_spy.order < hook.order);
    assert_int_equal(gyre_loop_state(loop), GYRE_SHUTTING_DOWN);
}

static void a_hook_added_in_the_quiet_period_wakes_the_loop(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy hook = {};
    assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hook));
    assert_ok(gyre_loop_shutdown(loop, GYRE_HOURS(1), GYRE_FOREVER, nullptr));
    wait_until(hook.calls == 1);
    wait_for_sleep(loop);
    assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hook));
    wait_until(hook.calls == 2);
}

static void replace_hook(void *arg, int) {
    spy *hooks = arg;
    assert_ok(gyre_loop_remove_shutdown_hook(gyre_loop_current(), spy_task, &hooks[0]));
    assert_ok(gyre_loop_add_shutdown_hook(gyre_loop_current(), spy_task, &hooks[1]));
}

static void a_hook_can_add_and_remove_others(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy hooks[2] = {};
    assert_ok(gyre_loop_add_shutdown_hook(loop, replace_hook, hooks));
    assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hooks[0]));
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    advance_clock(*state, 0);
    assert_not_called(hooks[0]);
    assert_called_once(hooks[1], 0);
}

static void add_itself(void *arg, int) {
    gyre_loop_add_shutdown_hook(gyre_loop_current(), add_itself, arg);
}

/* Contract: shutdown-timeout */
static void the_timeout_ends_a_hook_that_adds_itself(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_loop_add_shutdown_hook(loop, add_itself, nullptr));
    assert_ok(gyre_loop_shutdown(loop, GYRE_MS(5), GYRE_MS(10), nullptr));
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
}

/* Contract: shutdown-now */
static void immediate_shutdown_cancels_hooks(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy hook = {};
    assert_ok(gyre_loop_add_shutdown_hook(loop, spy_task, &hook));
    gyre_loop_shutdown_now(loop);
    advance_clock(*state, 0);
    assert_called_once(hook, -ECANCELED);
}

static void run_slow_hook(void *fixture, int) {
    ((loop_fixture *)fixture)->clock.now += 500;
}

/* Contract: quiet-period */
static void the_quiet_period_starts_again_after_a_slow_hook(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    assert_ok(gyre_loop_add_shutdown_hook(loop, run_slow_hook, fixture));
    assert_ok(gyre_loop_shutdown(loop, 100, 1000, nullptr));
    assert_ok(gyre_loop_run_once(loop, 0));
    assert_int_equal(gyre_loop_next_deadline(loop), fixture->clock.now + 100);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(hooks_run_once_in_order_on_the_loop_unless_removed),
        loop_test(hooks_run_after_timers_are_cancelled_and_before_the_quiet_period),
        loop_test(a_hook_added_in_the_quiet_period_wakes_the_loop),
        loop_test(a_hook_can_add_and_remove_others),
        loop_test(the_timeout_ends_a_hook_that_adds_itself),
        loop_test(immediate_shutdown_cancels_hooks),
        loop_test(the_quiet_period_starts_again_after_a_slow_hook),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
