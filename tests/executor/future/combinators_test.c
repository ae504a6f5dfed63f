/* The combinators: all, any, then, timeout and follow. */
#include "support/futures.h"
#include "support/socket_pair.h"
#include "support/spy.h"
#include "support/test.h"

enum { INPUT_COUNT = 3 };

typedef struct {
    gyre_promise *promises[INPUT_COUNT];
    gyre_future *futures[INPUT_COUNT];
} combinator_inputs;

static combinator_inputs new_inputs(gyre_loop *loop) {
    combinator_inputs result;
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        result.promises[i] = new_promise(loop);
        result.futures[i] = gyre_promise_future(result.promises[i]);
    }
    return result;
}

static void release_inputs(combinator_inputs *inputs) {
    for (size_t i = 0; i < INPUT_COUNT; i++) gyre_promise_release(inputs->promises[i]);
}

/* Contract: combinators */
static void all_succeeds_when_every_input_has_succeeded(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    combinator_inputs inputs = new_inputs(loop);
    gyre_future *all_future = nullptr;
    assert_ok(gyre_future_all(loop, inputs.futures, INPUT_COUNT, &all_future));
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        assert_status(gyre_future_status(all_future), GYRE_EPENDING);
        assert_ok(gyre_promise_succeed(inputs.promises[i], &inputs, nullptr));
        advance_clock(*state, 0);
    }
    assert_null(gyre_future_value(all_future));
    assert_ok(get_status_and_release(all_future));
    release_inputs(&inputs);
}

/* Contract: combinators */
static void all_waits_for_every_input_and_reports_the_first_error_in_array_order(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    combinator_inputs inputs = new_inputs(loop);
    gyre_future *all_future = nullptr;
    assert_ok(gyre_future_all(loop, inputs.futures, INPUT_COUNT, &all_future));
    assert_ok(gyre_promise_fail(inputs.promises[2], -EIO));
    assert_ok(gyre_promise_fail(inputs.promises[0], -EPIPE));
    advance_clock(*state, 0);
    assert_status(gyre_future_status(all_future), GYRE_EPENDING);
    release_inputs(&inputs);
    advance_clock(*state, 0);
    assert_status(get_status_and_release(all_future), -EPIPE); /* The error of input 0. */
}

static void all_with_no_inputs_succeeds(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_future *all_future = nullptr;
    assert_ok(gyre_future_all(loop, nullptr, 0, &all_future));
    assert_ok(get_status_and_release(all_future));
}

/* Contract: combinators */
static void any_shares_the_value_of_the_first_input_to_complete(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy first = {}, second = {};
    combinator_inputs inputs = new_inputs(loop);
    gyre_future *any_future = nullptr;
    assert_ok(gyre_future_any(loop, inputs.futures, INPUT_COUNT, &any_future));
    assert_ok(gyre_promise_succeed(inputs.promises[1], &first, spy_destructor));
    assert_ok(gyre_promise_succeed(inputs.promises[0], &second, spy_destructor));
    release_inputs(&inputs);
    advance_clock(*state, 0);
    assert_ptr_equal(gyre_future_value(any_future), &first);
    assert_not_called(first);
    assert_called_once(second, 0);
    assert_ok(get_status_and_release(any_future));
    assert_called_once(first, 0);
}

/* Contract: combinators */
static void any_fails_if_the_first_input_to_complete_fails(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    combinator_inputs inputs = new_inputs(loop);
    gyre_future *any_future = nullptr;
    assert_ok(gyre_future_any(loop, inputs.futures, INPUT_COUNT, &any_future));
    assert_ok(gyre_promise_fail(inputs.promises[2], -EIO));
    advance_clock(*state, 0);
    assert_status(get_status_and_release(any_future), -EIO);
    release_inputs(&inputs);
}

static void cancelling_a_combined_future_does_not_affect_its_inputs(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    combinator_inputs inputs = new_inputs(loop);
    long initial_bytes = fixture->heap.live_bytes;
    gyre_future *all_future = nullptr;
    assert_ok(gyre_future_all(loop, inputs.futures, INPUT_COUNT, &all_future));
    assert_ok(gyre_future_cancel(all_future));
    advance_clock(*state, 0);
    assert_status(get_status_and_release(all_future), -ECANCELED);
    assert_int_equal(fixture->heap.live_bytes, initial_bytes);
    for (size_t i = 0; i < INPUT_COUNT; i++)
        assert_status(gyre_future_status(inputs.futures[i]), GYRE_EPENDING);
    release_inputs(&inputs);
}

static void retain_next(void *retained_promise, gyre_future *, gyre_promise *next) {
    *(gyre_promise **)retained_promise = gyre_promise_retain(next);
}

/* Contract: combinators */
static void then_keeps_the_sources_value_until_next_completes(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy value = {};
    gyre_promise *retained_promise = nullptr;
    gyre_future *source = nullptr, *next = nullptr;
    assert_ok(gyre_future_new_succeeded(loop, &value, spy_destructor, &source));
    assert_ok(gyre_future_then(source, retain_next, &retained_promise, &next));
    gyre_future_release(source);
    assert_null(retained_promise);
    advance_clock(*state, 0);
    assert_not_called(value);
    assert_ok(gyre_promise_fail(retained_promise, -EIO));
    gyre_promise_release(retained_promise);
    advance_clock(*state, 0);
    assert_called_once(value, 0);
    assert_status(get_status_and_release(next), -EIO);
}

/* Contract: combinators */
static void then_skips_its_function_after_a_failure_or_a_cancel(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    combinator_inputs inputs = new_inputs(loop);
    gyre_promise *retained_promise = nullptr;
    gyre_future *failed_future = nullptr, *cancelled_future = nullptr;
    assert_ok(gyre_future_then(inputs.futures[0], retain_next, &retained_promise, &failed_future));
    assert_ok(
        gyre_future_then(inputs.futures[1], retain_next, &retained_promise, &cancelled_future));
    assert_ok(gyre_promise_fail(inputs.promises[0], -EIO));
    assert_ok(gyre_promise_succeed(inputs.promises[1], nullptr, nullptr));
    assert_ok(gyre_future_cancel(cancelled_future));
    advance_clock(*state, 0);
    assert_null(retained_promise);
    assert_status(get_status_and_release(failed_future), -EIO);
    assert_status(get_status_and_release(cancelled_future), -ECANCELED);
    release_inputs(&inputs);
}

static void ignore_next(void *, gyre_future *, gyre_promise *) {
}

/* Contract: combinators */
static void then_reports_a_broken_promise_if_its_function_does_not_complete_next(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_future *source = nullptr, *next = nullptr;
    assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &source));
    assert_ok(gyre_future_then(source, ignore_next, nullptr, &next));
    gyre_future_release(source);
    advance_clock(*state, 0);
    assert_status(get_status_and_release(next), GYRE_EBROKENPROMISE);
}

/* Contract: combinators */
static void a_timeout_fails_at_its_deadline_and_leaves_the_source_pending(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *source = new_promise(loop);
    gyre_future *timeout_future = nullptr;
    assert_ok(gyre_future_timeout(gyre_promise_future(source), 100, &timeout_future));
    advance_clock(*state, 99);
    assert_status(gyre_future_status(timeout_future), GYRE_EPENDING);
    advance_clock(*state, 1);
    assert_status(get_status_and_release(timeout_future), -ETIMEDOUT);
    assert_ok(gyre_promise_succeed(source, nullptr, nullptr));
    gyre_promise_release(source);
}

/* Contract: combinators */
static void
a_source_that_succeeds_before_the_timeout_passes_its_value_and_stops_the_timer(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *source = new_promise(loop);
    gyre_future *timeout_future = nullptr;
    assert_ok(gyre_future_timeout(gyre_promise_future(source), 100, &timeout_future));
    advance_clock(*state, 99);
    assert_ok(gyre_promise_succeed(source, loop, nullptr));
    gyre_promise_release(source);
    advance_clock(*state, 0);
    assert_ptr_equal(gyre_future_value(timeout_future), loop);
    assert_ok(get_status_and_release(timeout_future));
    assert_int_equal(gyre_loop_next_deadline(loop), GYRE_FOREVER);
}

static void a_completed_source_has_priority_over_an_expired_timer(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *source = new_promise(loop);
    gyre_future *timeout_future = nullptr;
    assert_ok(gyre_future_timeout(gyre_promise_future(source), 100, &timeout_future));
    advance_clock(*state, 0);
    assert_ok(gyre_promise_succeed(source, nullptr, nullptr));
    gyre_promise_release(source);
    advance_clock(*state, 100);
    assert_ok(get_status_and_release(timeout_future));
}

static void shutdown_cancels_a_timeout(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *source = new_promise(loop);
    gyre_future *timeout_future = nullptr;
    assert_ok(gyre_future_timeout(gyre_promise_future(source), 100, &timeout_future));
    assert_ok(gyre_loop_shutdown(loop, 0, 50, nullptr));
    advance_clock(*state, 0);
    assert_status(get_status_and_release(timeout_future), -ECANCELED);
    gyre_promise_release(source);
}

static void a_value_shared_by_a_long_chain_of_followers_is_taken_once(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){.stack_size = 256 << 10});
    spy value = {};
    gyre_promise *first = new_promise(loop);
    gyre_future *last = gyre_future_retain(gyre_promise_future(first));
    for (int i = 0; i < 20000; i++) {
        gyre_promise *follower = new_promise(loop);
        assert_ok(gyre_promise_follow(follower, last));
        gyre_future_release(last);
        last = gyre_future_retain(gyre_promise_future(follower));
        gyre_promise_release(follower);
    }
    assert_ok(gyre_promise_succeed(first, &value, spy_destructor));
    assert_ok(gyre_future_wait(last, TEST_TIMEOUT));
    assert_ptr_equal(gyre_future_take(last), &value);
    assert_null(gyre_future_take(gyre_promise_future(first)));
    gyre_future_release(last);
    gyre_promise_release(first);
    assert_not_called(value);
}

static void null_inputs_are_rejected(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop);
    gyre_future *futures[] = {gyre_promise_future(promise), nullptr}, *output = nullptr;
    assert_status(gyre_future_all(loop, futures, 2, &output), -EINVAL);
    assert_status(gyre_future_all(loop, nullptr, 1, &output), -EINVAL);
    assert_status(gyre_future_any(loop, futures, 2, &output), -EINVAL);
    assert_status(gyre_future_any(loop, futures, 0, &output), -EINVAL);
    assert_status(gyre_future_then(nullptr, ignore_next, nullptr, &output), -EINVAL);
    assert_status(gyre_future_then(futures[0], nullptr, nullptr, &output), -EINVAL);
    assert_status(gyre_future_timeout(nullptr, 1, &output), -EINVAL);
    assert_status(gyre_promise_follow(promise, nullptr), -EINVAL);
    assert_status(gyre_promise_follow(promise, futures[0]), -EINVAL);
    gyre_promise_release(promise);
}

static void all_waits_for_the_listeners_of_an_input_that_has_completed(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy listener = {};
    gyre_future *input = nullptr, *all_future = nullptr;
    assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &input));
    assert_ok(gyre_future_listen(input, spy_listener, &listener));
    assert_ok(gyre_future_all(loop, &input, 1, &all_future));
    gyre_future_release(input);
    assert_status(gyre_future_status(all_future), GYRE_EPENDING);
    advance_clock(*state, 0);
    assert_called_once(listener, 0);
    assert_ok(get_status_and_release(all_future));
}

enum { PAIR_COUNT = 100 };
static socket_pair pairs[PAIR_COUNT];
static gyre_promise *replies[PAIR_COUNT];

static void complete_reply(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    gyre_promise_succeed(replies[(socket_pair *)pair - pairs], nullptr, nullptr);
}

static void forward_reply(void *, gyre_future *, gyre_promise *next) {
    gyre_promise_succeed(next, nullptr, nullptr);
}

static void a_timeout_does_not_expire_before_input_that_arrived_during_a_stall(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    gyre_future *timeout_futures[PAIR_COUNT];
    for (size_t i = 0; i < PAIR_COUNT; i++) {
        gyre_future *forwarded_reply = nullptr;
        replies[i] = new_promise(loop);
        pair_watch(&pairs[i], loop, GYRE_READABLE, complete_reply);
        pairs[i].seen = (spy){.clock = &fixture->clock, .cost = GYRE_MS(1)};
        assert_ok(gyre_future_then(gyre_promise_future(replies[i]), forward_reply, nullptr,
                                   &forwarded_reply));
        assert_ok(gyre_future_timeout(forwarded_reply, GYRE_SECONDS(1), &timeout_futures[i]));
        gyre_future_release(forwarded_reply);
    }
    advance_clock(fixture, 0);
    for (size_t i = 0; i < PAIR_COUNT; i++) pair_send(&pairs[i]);
    fixture->clock.now += GYRE_SECONDS(2);
    size_t success_count = 0;
    for (size_t i = 0; i < PAIR_COUNT; i++) {
        while (gyre_future_status(timeout_futures[i]) == GYRE_EPENDING) run_turns(loop, 1, 0);
        success_count += get_status_and_release(timeout_futures[i]) == 0;
    }
    for (size_t i = 0; i < PAIR_COUNT; i++) {
        pair_close(&pairs[i]);
        gyre_promise_release(replies[i]);
    }
    assert_int_equal(success_count, PAIR_COUNT);
}

static void listen_again_while_pending(void *timeout_future, gyre_future *future) {
    if (gyre_future_status(timeout_future) == GYRE_EPENDING)
        gyre_future_listen(future, listen_again_while_pending, timeout_future);
}

static void a_listener_that_adds_itself_does_not_starve_a_timeout(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    gyre_promise *source = new_promise(loop);
    gyre_future *timeout_future = nullptr, *completed_future = nullptr;
    assert_ok(gyre_future_timeout(gyre_promise_future(source), 100, &timeout_future));
    assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &completed_future));
    assert_ok(gyre_future_listen(completed_future, listen_again_while_pending, timeout_future));
    fixture->clock.now += GYRE_SECONDS(1);
    run_turns(loop, 20, 0);
    int status = gyre_future_status(timeout_future);
    gyre_promise_release(source);
    advance_clock(fixture, 0);
    gyre_future_release(completed_future);
    gyre_future_release(timeout_future);
    assert_status(status, -ETIMEDOUT);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(all_succeeds_when_every_input_has_succeeded),
        loop_test(all_waits_for_every_input_and_reports_the_first_error_in_array_order),
        loop_test(all_with_no_inputs_succeeds),
        loop_test(any_shares_the_value_of_the_first_input_to_complete),
        loop_test(any_fails_if_the_first_input_to_complete_fails),
        loop_test(cancelling_a_combined_future_does_not_affect_its_inputs),
        loop_test(then_keeps_the_sources_value_until_next_completes),
        loop_test(then_skips_its_function_after_a_failure_or_a_cancel),
        loop_test(then_reports_a_broken_promise_if_its_function_does_not_complete_next),
        loop_test(a_timeout_fails_at_its_deadline_and_leaves_the_source_pending),
        loop_test(a_source_that_succeeds_before_the_timeout_passes_its_value_and_stops_the_timer),
        loop_test(a_completed_source_has_priority_over_an_expired_timer),
        loop_test(shutdown_cancels_a_timeout),
        loop_test(a_value_shared_by_a_long_chain_of_followers_is_taken_once),
        loop_test(null_inputs_are_rejected),
        loop_test(all_waits_for_the_listeners_of_an_input_that_has_completed),
        loop_test(a_timeout_does_not_expire_before_input_that_arrived_during_a_stall),
        loop_test(a_listener_that_adds_itself_does_not_starve_a_timeout),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
