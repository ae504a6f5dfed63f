/* Completing promises, and who owns their values. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"

static int succeed_promise(gyre_promise *promise) {
    return gyre_promise_succeed(promise, nullptr, nullptr);
}

static int fail_promise(gyre_promise *promise) {
    return gyre_promise_fail(promise, -EIO);
}

static int cancel_promise(gyre_promise *promise) {
    return gyre_future_cancel(gyre_promise_future(promise));
}

/* Contract: call-result, promise-once */
static void only_the_first_completion_succeeds(void **state) {
    static const struct {
        int (*complete)(gyre_promise *promise);
        int expected_status;
    } completion_functions[] = {
        {succeed_promise, 0}, {fail_promise, -EIO}, {cancel_promise, -ECANCELED}};
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    for (size_t first_index = 0; first_index < COUNT_OF(completion_functions); first_index++) {
        gyre_promise *promise = new_promise(loop);
        assert_ok(completion_functions[first_index].complete(promise));
        for (size_t second_index = 0; second_index < COUNT_OF(completion_functions); second_index++)
            assert_status(completion_functions[second_index].complete(promise), GYRE_ECOMPLETED);
        assert_status(gyre_promise_set_uncancellable(promise), GYRE_ECOMPLETED);
        assert_status(gyre_future_status(gyre_promise_future(promise)),
                      completion_functions[first_index].expected_status);
        gyre_promise_release(promise);
    }
}

static void a_promise_fails_only_with_an_error(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    assert_status(gyre_promise_fail(promise, 0), -EINVAL);
    assert_status(gyre_promise_fail(promise, EIO), -EINVAL);
    assert_status(gyre_promise_fail(promise, GYRE_EPENDING), -EINVAL);
    assert_ok(succeed_promise(promise));
    gyre_promise_release(promise);
}

/* Contract: promise-once */
static void an_uncancellable_promise_can_still_succeed(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    assert_ok(gyre_promise_set_uncancellable(promise));
    assert_status(cancel_promise(promise), GYRE_EUNCANCELLABLE);
    assert_ok(succeed_promise(promise));
    gyre_promise_release(promise);
}

/* Contract: promise-once */
static void an_unread_value_is_destroyed_by_the_last_release(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy value = {};
    gyre_promise *promise = new_promise(loop);
    gyre_future *future = gyre_future_retain(gyre_promise_future(promise));
    assert_ok(gyre_promise_succeed(promise, &value, spy_destructor));
    gyre_promise_release(promise);
    assert_not_called(value);
    gyre_future_release(future);
    assert_called_once(value, 0);
}

static void finishing_completes_and_releases_the_promise(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    enum { SUCCESS, FAILURE, CANCELLED, RELEASED, CASE_COUNT };
    static const int statuses[] = {[SUCCESS] = 0, [FAILURE] = -EIO, [CANCELLED] = -ECANCELED};
    for (int index = 0; index < CASE_COUNT; index++) {
        spy value = {};
        gyre_promise *promise = nullptr;
        gyre_future *future = nullptr;
        assert_ok(gyre_promise_new_with_future(loop, &promise, &future));
        if (index == CANCELLED) assert_ok(gyre_future_cancel(future));
        if (index == RELEASED) gyre_future_release(future);
        assert_status(gyre_promise_finish(promise, index == FAILURE ? -EIO : 0,
                                          (gyre_value){&value, spy_destructor}),
                      index == CANCELLED ? GYRE_ECOMPLETED : 0);
        if (index == SUCCESS) assert_not_called(value);
        if (index != RELEASED) {
            assert_status(gyre_future_status(future), statuses[index]);
            gyre_future_release(future);
        }
        assert_called_once(value, 0);
    }
}

/* Contract: promise-once */
static void the_value_of_a_rejected_completion_is_destroyed_immediately(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy accepted_value = {}, rejected_value = {};
    gyre_promise *promise = new_promise(loop);
    assert_ok(gyre_promise_succeed(promise, &accepted_value, nullptr));
    assert_status(gyre_promise_succeed(promise, &rejected_value, spy_destructor), GYRE_ECOMPLETED);
    assert_called_once(rejected_value, 0);
    assert_ptr_equal(gyre_future_value(gyre_promise_future(promise)), &accepted_value);
    gyre_promise_release(promise);
}

static void only_the_first_take_returns_the_value_and_it_is_not_destroyed(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy value = {};
    gyre_future *future = nullptr;
    assert_ok(gyre_future_new_succeeded(loop, &value, spy_destructor, &future));
    assert_ptr_equal(gyre_future_take(future), &value);
    assert_null(gyre_future_take(future));
    assert_null(gyre_future_value(future));
    assert_ok(get_status_and_release(future));
    assert_not_called(value);
}

/* Contract: combinators */
static void the_last_release_of_a_pending_promise_fails_it_with_ebrokenpromise(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy listener = {};
    gyre_promise *promise = new_promise(loop);
    assert_ok(gyre_future_listen(gyre_promise_future(promise), spy_listener, &listener));
    gyre_promise_release(gyre_promise_retain(promise));
    assert_status(gyre_future_status(gyre_promise_future(promise)), GYRE_EPENDING);
    gyre_promise_release(promise);
    advance_clock(*state, 0);
    assert_called_once(listener, GYRE_EBROKENPROMISE);
}

static int modify_and_reuse_promise(void *arg, gyre_value *) {
    gyre_promise *promise = new_promise(gyre_loop_current());
    gyre_promise_set_uncancellable(promise);
    gyre_promise_succeed(promise, arg, spy_destructor);
    gyre_promise_release(promise);
    promise = new_promise(gyre_loop_current());
    int error = cancel_promise(promise);
    gyre_promise_release(promise);
    return error;
}

static void a_promise_in_reused_memory_has_the_initial_state(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy value = {};
    gyre_future *call_future = nullptr;
    assert_ok(gyre_loop_call(loop, modify_and_reuse_promise, &value, &call_future));
    advance_clock(*state, 0);
    assert_ok(get_status_and_release(call_future));
    assert_called_once(value, 0);
}

static void promises_from_other_threads_do_not_stay_in_the_cache(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy listener = {};
    long initial_bytes = fixture->heap.live_bytes;
    for (int i = 0; i < 1000; i++) {
        gyre_promise *promise = nullptr;
        assert_ok(gyre_promise_new(loop, &promise));
        assert_ok(gyre_future_listen(gyre_promise_future(promise), spy_listener, &listener));
        gyre_promise_release(promise);
        advance_clock(fixture, 0);
    }
    assert_int_equal(listener.calls, 1000);
    advance_clock(fixture, GYRE_SECONDS(1)); /* The trim leaves 128 futures. */
    assert_in_range(fixture->heap.live_bytes, initial_bytes, initial_bytes + (16 << 10));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(only_the_first_completion_succeeds),
        loop_test(finishing_completes_and_releases_the_promise),
        loop_test(a_promise_fails_only_with_an_error),
        loop_test(an_uncancellable_promise_can_still_succeed),
        loop_test(an_unread_value_is_destroyed_by_the_last_release),
        loop_test(the_value_of_a_rejected_completion_is_destroyed_immediately),
        loop_test(only_the_first_take_returns_the_value_and_it_is_not_destroyed),
        loop_test(the_last_release_of_a_pending_promise_fails_it_with_ebrokenpromise),
        loop_test(a_promise_in_reused_memory_has_the_initial_state),
        loop_test(promises_from_other_threads_do_not_stay_in_the_cache),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
