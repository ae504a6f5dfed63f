/* Futures of calls, and waiting for futures. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"

static int fail_with_a_result(void *arg, gyre_value *result) {
    *result = (gyre_value){arg, spy_destructor};
    return -EIO;
}

static int succeed_with_a_result(void *arg, gyre_value *result) {
    *result = (gyre_value){arg, spy_destructor};
    return 0;
}

static int cancel_future(void *arg, gyre_value *) {
    return gyre_future_cancel(*(gyre_future **)arg);
}

/* Contract: call-result */
static void a_call_completes_its_future_with_its_result(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy call = {};
    gyre_future *future = nullptr;
    assert_status(gyre_loop_call(loop, nullptr, nullptr, &future), -EINVAL);
    assert_ok(gyre_loop_call(loop, spy_call, &call, &future));
    assert_ptr_equal(gyre_future_loop(future), loop);
    assert_status(gyre_future_status(future), GYRE_EPENDING);
    assert_null(gyre_future_value(future));
    advance_clock(*state, 0);
    assert_ptr_equal(gyre_future_value(future), &call);
    assert_ok(get_status_and_release(future));
}

/* Contract: call-result */
static void a_failed_call_reports_its_error_and_destroys_its_result(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy result = {};
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_call(loop, fail_with_a_result, &result, &future));
    advance_clock(*state, 0);
    assert_null(gyre_future_value(future));
    assert_null(gyre_future_take(future));
    assert_status(get_status_and_release(future), -EIO);
    assert_called_once(result, 0);
}

/* Contract: promise-once */
static void a_result_without_a_future_is_destroyed(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy result = {};
    assert_ok(gyre_loop_call(loop, succeed_with_a_result, &result, nullptr));
    advance_clock(*state, 0);
    assert_called_once(result, 0);
}

static void a_call_can_be_cancelled_only_until_it_starts(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy call = {};
    gyre_future *queued_call = nullptr, *running_call = nullptr;
    assert_ok(gyre_loop_call(loop, spy_call, &call, &queued_call));
    assert_ok(gyre_loop_call(loop, cancel_future, &running_call, &running_call));
    assert_ok(gyre_future_cancel(queued_call));
    advance_clock(*state, 0);
    assert_not_called(call);
    assert_status(get_status_and_release(queued_call), -ECANCELED);
    assert_status(get_status_and_release(running_call), GYRE_EUNCANCELLABLE);
}

/* Contract: call-result */
static void futures_can_be_created_completed(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy value = {};
    gyre_future *future = nullptr;
    assert_ok(gyre_future_new_succeeded(loop, &value, spy_destructor, &future));
    assert_ptr_equal(gyre_future_value(future), &value);
    assert_not_called(value);
    assert_ok(get_status_and_release(future));
    assert_called_once(value, 0);

    assert_ok(gyre_future_new_failed(loop, -EIO, &future));
    assert_status(get_status_and_release(future), -EIO);
    assert_status(gyre_future_new_failed(loop, 0, &future), -EINVAL);
    assert_status(gyre_future_new_failed(loop, GYRE_EPENDING, &future), -EINVAL);
}

/* Contract: future-wait */
static void a_wait_that_times_out_leaves_the_future_pending(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    gyre_future *future = gyre_promise_future(promise);
    assert_status(gyre_future_wait(future, 0), GYRE_EPENDING);
    assert_status(gyre_future_wait(future, INT64_MIN), GYRE_EPENDING);
    int64_t start_time = gyre_now();
    assert_status(gyre_future_wait(future, GYRE_MS(10)), GYRE_EPENDING);
    assert_true(gyre_now() - start_time >= GYRE_MS(10));
    assert_ok(gyre_promise_succeed(promise, nullptr, nullptr));
    assert_ok(gyre_future_wait(future, 0));
    gyre_promise_release(promise);
}

static void *wait_forever(void *future) {
    return (void *)(intptr_t)gyre_future_wait(future, GYRE_FOREVER);
}

/* Contract: future-wait, combinators */
static void every_waiter_wakes_when_a_promise_is_broken(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    gyre_future *future = gyre_future_retain(gyre_promise_future(promise));
    pthread_t waiters[4];
    for (size_t i = 0; i < COUNT_OF(waiters); i++)
        assert_ok(pthread_create(&waiters[i], nullptr, wait_forever, future));
    /* The test passes without this sleep, which makes it likely that the waiters block first. */
    sleep_for(GYRE_MS(20));
    gyre_promise_release(promise);
    for (size_t i = 0; i < COUNT_OF(waiters); i++) {
        void *status = nullptr;
        pthread_join(waiters[i], &status);
        assert_status((int)(intptr_t)status, GYRE_EBROKENPROMISE);
    }
    gyre_future_release(future);
}

/* Contract: future-wait */
static void a_loop_can_wait_for_its_own_future_only_after_completion(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    assert_status(run_on_loop(loop, wait_for_future, gyre_promise_future(promise)), -EDEADLK);
    assert_status(run_on_loop(loop, wait_for_future, gyre_loop_termination(loop)), -EDEADLK);
    assert_ok(gyre_promise_fail(promise, -EIO));
    assert_status(run_on_loop(loop, wait_for_future, gyre_promise_future(promise)), -EIO);
    gyre_promise_release(promise);
}

/* Contract: future-wait */
static void the_thread_of_a_caller_run_loop_cannot_wait_between_turns(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    advance_clock(*state, 0);
    assert_status(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT), -EDEADLK);
}

static int return_pending(void *, gyre_value *) {
    return GYRE_EPENDING;
}

static void a_call_that_returns_epending_fails_with_etimedout(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    assert_status(run_on_loop(loop, return_pending, nullptr), -ETIMEDOUT);
}

static int return_positive_errno(void *, gyre_value *) {
    return EIO;
}

/* Contract: call-result */
static void a_positive_result_fails_the_future_and_is_logged(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    gyre_pool *pool = nullptr;
    gyre_future *futures[4] = {};
    assert_ok(gyre_pool_new(nullptr, &pool));
    assert_ok(gyre_loop_call(loop, return_positive_errno, nullptr, &futures[0]));
    assert_ok(gyre_loop_schedule(loop, 0, return_positive_errno, nullptr, &futures[1]));
    assert_ok(gyre_pool_submit(pool, loop, return_positive_errno, nullptr, &futures[2]));
    assert_ok(gyre_loop_schedule_fixed_rate(loop, 0, GYRE_MS(1), return_positive_errno, nullptr,
                                            &futures[3]));
    for (size_t i = 0; i < COUNT_OF(futures); i++)
        assert_status(wait_and_release(futures[i]), -EINVAL);
    assert_ok(gyre_pool_free(pool));
    assert_int_equal(fixture->log.lines, COUNT_OF(futures));
    assert_true(log_contains(&fixture->log, "returned 5"));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_call_completes_its_future_with_its_result),
        loop_test(a_failed_call_reports_its_error_and_destroys_its_result),
        loop_test(a_result_without_a_future_is_destroyed),
        loop_test(a_call_can_be_cancelled_only_until_it_starts),
        loop_test(futures_can_be_created_completed),
        loop_test(a_wait_that_times_out_leaves_the_future_pending),
        loop_test(every_waiter_wakes_when_a_promise_is_broken),
        loop_test(a_loop_can_wait_for_its_own_future_only_after_completion),
        loop_test(the_thread_of_a_caller_run_loop_cannot_wait_between_turns),
        loop_test(a_call_that_returns_epending_fails_with_etimedout),
        loop_test(a_positive_result_fails_the_future_and_is_logged),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
