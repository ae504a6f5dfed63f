/* A connect that succeeds behind combinators, whose result is or is not used. */
#include "executor/future/claim.h"
#include "fiber/stream_fixture.h"
#include "support/futures.h"
#include "support/plain_socket.h"
#include <gyre/retry.h>

typedef gyre_future *(*wrap_fn)(gyre_future *input);

static plain_socket listener;
static gyre_channel *channel;

static int retain_channel(gyre_channel *opened, void *) {
    channel = gyre_channel_retain(opened);
    return 0;
}

static gyre_future *start_connect() {
    gyre_future *connected = nullptr;
    listener = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    assert_ok(listen(listener.fd, 1));
    channel = nullptr;
    assert_ok(gyre_client_connect(
        &(gyre_client_options){.loop = gyre_loop_current(), .address = listener.text},
        &(gyre_channel_options){.setup = retain_channel}, &connected));
    return connected;
}

/* Lets every chain of listeners in these tests finish. */
static void run_listeners() {
    for (int i = 0; i < 20; i++) assert_ok(gyre_fiber_yield());
}

static void finish_connect() {
    yield_until(channel);
    run_listeners();
}

static void expect_channel(bool should_be_open) {
    finish_connect();
    assert_int_equal(gyre_channel_is_open(channel), should_be_open);
    gyre_channel_abort(channel, 0);
    gyre_channel_release(channel);
    close(listener.fd);
}

/* Each wrapper releases its input. */

static gyre_future *wrap_in_timeout(gyre_future *input) {
    gyre_future *wrapper = nullptr;
    assert_ok(gyre_future_timeout(input, TEST_TIMEOUT, &wrapper));
    gyre_future_release(input);
    return wrapper;
}

static void forward_result(void *, gyre_future *source, gyre_promise *next) {
    assert_ok(gyre_promise_follow(next, source));
}

static gyre_future *wrap_in_then(gyre_future *input) {
    gyre_future *wrapper = nullptr;
    assert_ok(gyre_future_then(input, forward_result, nullptr, &wrapper));
    gyre_future_release(input);
    return wrapper;
}

static gyre_future *wrap_in_any(gyre_future *input) {
    gyre_future *wrapper = nullptr;
    assert_ok(gyre_future_any(gyre_loop_current(), &input, 1, &wrapper));
    gyre_future_release(input);
    return wrapper;
}

static gyre_future *wrap_in_all(gyre_future *input) {
    gyre_future *wrapper = nullptr;
    assert_ok(gyre_future_all(gyre_loop_current(), &input, 1, &wrapper));
    gyre_future_release(input);
    return wrapper;
}

/* The inner wrapper keeps the join from cancelling the connect. */
static gyre_future *wrap_in_join(gyre_future *input) {
    gyre_future *wrapper = nullptr;
    input = wrap_in_any(input);
    assert_ok(gyre_future_join(gyre_loop_current(), &input, 1, nullptr, &wrapper));
    gyre_future_release(input);
    return wrapper;
}

static const wrap_fn wrappers[] = {wrap_in_timeout, wrap_in_then, wrap_in_any, wrap_in_all,
                                   wrap_in_join};
enum { WRAPPER_COUNT = COUNT_OF(wrappers), PAIR_COUNT = WRAPPER_COUNT * WRAPPER_COUNT };

static gyre_future *wrap_in_pair(gyre_future *input, size_t index) {
    return wrappers[index / WRAPPER_COUNT](wrappers[index % WRAPPER_COUNT](input));
}

static void cancel_and_release(gyre_future *future) {
    assert_ok(gyre_future_cancel(future));
    gyre_future_release(future);
}

static void a_cancelled_wrapper_closes_the_late_channel(void **) {
    for (size_t i = 0; i < PAIR_COUNT; i++) {
        cancel_and_release(wrap_in_pair(start_connect(), i));
        expect_channel(false);
    }
}

static void an_interrupted_await_closes_the_late_channel(void **) {
    for (size_t i = 0; i < WRAPPER_COUNT; i++) {
        gyre_future *wrapper = wrappers[i](start_connect());
        GYRE_SCOPE(scope, GYRE_FOREVER);
        gyre_scope_cancel(&scope);
        assert_status(gyre_scope_end(&scope, gyre_fiber_await_take(wrapper, nullptr)), -ECANCELED);
        expect_channel(false);
    }
}

static void a_failed_join_closes_the_channel_of_a_wrapper_that_has_succeeded(void **) {
    for (size_t i = 0; i < PAIR_COUNT; i++) {
        gyre_promise *other = new_promise(gyre_loop_current());
        gyre_future *inputs[] = {wrap_in_pair(start_connect(), i), gyre_promise_future(other)};
        gyre_future *joined = nullptr;
        assert_ok(gyre_future_join(gyre_loop_current(), inputs, 2, nullptr, &joined));
        finish_connect();
        assert_ok(gyre_future_peek_status(inputs[0]));
        gyre_future_release(inputs[0]);
        assert_ok(gyre_promise_finish(other, -EIO, (gyre_value){}));
        assert_status(gyre_fiber_await_take(joined, nullptr), -EIO);
        expect_channel(false);
    }
}

/* The attempt follows the connect, and never succeeds. */
static int start_attempt(void *promise, gyre_future **attempt) {
    gyre_future *inputs[] = {start_connect(), gyre_promise_future(promise)};
    int error = gyre_future_all(gyre_loop_current(), inputs, 2, attempt);
    gyre_future_release(inputs[0]);
    return error;
}

static void a_timeout_closes_the_channel(void **) {
    gyre_promise *pending = new_promise(gyre_loop_current());
    gyre_future *attempt = nullptr, *wrapper = nullptr;
    assert_ok(start_attempt(pending, &attempt));
    assert_ok(gyre_future_timeout(attempt, GYRE_MS(1), &wrapper));
    gyre_future_release(attempt);
    assert_status(gyre_fiber_await_take(wrapper, nullptr), -ETIMEDOUT);
    gyre_promise_release(pending);
    expect_channel(false);
}

static void a_cancelled_retry_closes_the_channel(void **) {
    gyre_promise *pending = new_promise(gyre_loop_current());
    gyre_future *retry = nullptr;
    channel = nullptr;
    assert_ok(gyre_future_retry(gyre_loop_current(), start_attempt, pending, nullptr, GYRE_FOREVER,
                                nullptr, &retry));
    finish_connect();
    cancel_and_release(retry);
    expect_channel(false);
    gyre_promise_release(pending);
}

static void a_delivered_channel_stays_open(void **) {
    for (size_t i = 0; i < PAIR_COUNT; i++) {
        gyre_future_release(wrap_in_pair(start_connect(), i));
        expect_channel(true);
    }
}

static void a_shared_connect_stays_open_if_another_consumer_sees_its_success(void **) {
    for (size_t i = 0; i <= WRAPPER_COUNT; i++) {
        gyre_future *connected = start_connect();
        cancel_and_release(wrap_in_timeout(gyre_future_retain(connected)));
        gyre_future *consumer = i < WRAPPER_COUNT ? wrappers[i](connected) : connected;
        assert_ok(gyre_fiber_await(consumer));
        bool has_value =
            i == WRAPPER_COUNT || (wrappers[i] != wrap_in_all && wrappers[i] != wrap_in_join);
        assert_ptr_equal(gyre_future_value(consumer), has_value ? channel : nullptr);
        gyre_future_release(consumer);
        expect_channel(true);
    }
}

static int retain_as_attempt(void *future, gyre_future **attempt) {
    *attempt = gyre_future_retain(future);
    return 0;
}

static void a_shared_connect_stays_open_if_a_released_wrapper_delivers_it(void **) {
    for (size_t i = 0; i <= PAIR_COUNT; i++) {
        gyre_future *connected = start_connect(), *consumer = nullptr;
        cancel_and_release(wrap_in_timeout(gyre_future_retain(connected)));
        if (i < PAIR_COUNT)
            consumer = wrap_in_pair(gyre_future_retain(connected), i);
        else
            assert_ok(gyre_future_retry(gyre_loop_current(), retain_as_attempt, connected, nullptr,
                                        GYRE_FOREVER, nullptr, &consumer));
        gyre_future_release(consumer);
        finish_connect();
        gyre_future_release(connected);
        expect_channel(true);
    }
}

static void cancelling_another_input_of_all_keeps_the_channel_open(void **) {
    gyre_promise *other = new_promise(gyre_loop_current());
    gyre_future *all = nullptr;
    assert_ok(start_attempt(other, &all));
    assert_ok(gyre_future_cancel(gyre_promise_future(other)));
    assert_status(gyre_fiber_await_take(all, nullptr), -ECANCELED);
    gyre_promise_release(other);
    expect_channel(true);
}

static void reject_discard(void *) {
    fail_msg("discard was called for an input without a value");
}

/* Passes `input`, which succeeds, to a join that then fails. Releases `input`. */
static void abandon_in_join(gyre_future *input, gyre_discard_fn discard) {
    gyre_promise *other = new_promise(gyre_loop_current());
    gyre_future *inputs[] = {input, gyre_promise_future(other)}, *joined = nullptr;
    assert_ok(gyre_future_join(gyre_loop_current(), inputs, 2, discard, &joined));
    yield_until(gyre_future_peek_status(input) == 0);
    gyre_future_release(input);
    assert_ok(gyre_promise_finish(other, -EIO, (gyre_value){}));
    assert_status(gyre_fiber_await_take(joined, nullptr), -EIO);
}

static void a_discard_function_does_not_claim_the_inputs_of_a_nested_join(void **) {
    abandon_in_join(wrap_in_join(start_connect()), reject_discard);
    expect_channel(false);
}

/* Replaces `*accumulator` with the gyre_future_all of it and `input`, and releases both. */
static void accumulate_input(gyre_future **accumulator, gyre_future *input) {
    gyre_future *inputs[] = {*accumulator, input};
    assert_ok(gyre_future_all(gyre_loop_current(), inputs, 2, accumulator));
    gyre_future_release(inputs[0]);
    gyre_future_release(input);
}

static gyre_future *new_channel_future() {
    gyre_promise *promise = new_promise(gyre_loop_current());
    gyre_future *future = gyre_future_retain(gyre_promise_future(promise));
    assert_ok(gyre_promise_succeed_with_channel(promise, channel));
    gyre_promise_release(promise);
    return future;
}

/* A recursive release would overflow the fiber's stack. */
static void a_long_chain_of_all_is_released_iteratively(void **) {
    for (int is_abandoned = 0; is_abandoned < 2; is_abandoned++) {
        gyre_future *chain = start_connect();
        finish_connect();
        for (int i = 0; i < 10'000; i++) accumulate_input(&chain, new_channel_future());
        if (is_abandoned) abandon_in_join(gyre_future_retain(chain), nullptr);
        run_listeners();
        gyre_future_release(chain);
        expect_channel(!is_abandoned);
    }
}

static void a_chain_of_all_does_not_retain_its_links(void **) {
    gyre_future *chain = wrap_in_all(start_connect()), *first_link = gyre_future_retain(chain);
    finish_connect();
    for (int i = 0; i < 3; i++) chain = wrap_in_all(chain);
    yield_until(gyre_future_peek_status(chain) == 0);
    assert_true(gyre__future_shares_value(chain, first_link));
    gyre_future_release(first_link);
    abandon_in_join(chain, nullptr);
    expect_channel(false);
}

static void a_cancelled_promise_closes_its_channel(void **) {
    gyre_promise *promise = new_promise(gyre_loop_current());
    assert_ok(gyre_fiber_await_take(start_connect(), nullptr));
    assert_status(gyre_promise_succeed_with_channel(promise, nullptr), -EINVAL);
    assert_ok(gyre_future_cancel(gyre_promise_future(promise)));
    assert_status(gyre_promise_succeed_with_channel(promise, channel), GYRE_ECOMPLETED);
    gyre_promise_release(promise);
    expect_channel(false);
}

int main() {
    const struct CMUnitTest tests[] = {
        fiber_test(a_cancelled_wrapper_closes_the_late_channel),
        fiber_test(an_interrupted_await_closes_the_late_channel),
        fiber_test(a_failed_join_closes_the_channel_of_a_wrapper_that_has_succeeded),
        fiber_test(a_timeout_closes_the_channel),
        fiber_test(a_cancelled_retry_closes_the_channel),
        fiber_test(a_delivered_channel_stays_open),
        fiber_test(a_shared_connect_stays_open_if_another_consumer_sees_its_success),
        fiber_test(a_shared_connect_stays_open_if_a_released_wrapper_delivers_it),
        fiber_test(cancelling_another_input_of_all_keeps_the_channel_open),
        fiber_test(a_discard_function_does_not_claim_the_inputs_of_a_nested_join),
        fiber_test(a_chain_of_all_does_not_retain_its_links),
        fiber_test(a_long_chain_of_all_is_released_iteratively),
        fiber_test(a_cancelled_promise_closes_its_channel),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
