/* When, where and in what order a future's listeners run. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"

static gyre_future *new_succeeded_future(gyre_loop *loop) {
    gyre_future *future = nullptr;
    assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &future));
    return future;
}

/* Contract: listeners */
static void listeners_run_once_in_order_on_the_loop_also_when_added_late(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy listeners[6] = {};
    gyre_promise *promise = new_promise(loop);
    gyre_future *future = gyre_promise_future(promise);
    assert_status(gyre_future_listen(future, nullptr, nullptr), -EINVAL);
    for (size_t i = 0; i < COUNT_OF(listeners); i++) {
        if (i == 3) assert_ok(gyre_promise_fail(promise, -EIO));
        if (i == 5) advance_clock(*state, 0);
        assert_ok(gyre_future_listen(future, spy_listener, &listeners[i]));
    }
    gyre_promise_release(promise);
    assert_not_called(listeners[5]);
    advance_clock(*state, 0);
    for (size_t i = 0; i < COUNT_OF(listeners); i++) {
        assert_called_once(listeners[i], -EIO);
        assert_ptr_equal(listeners[i].loop, loop);
        if (i) assert_true(listeners[i - 1].order < listeners[i].order);
    }
}

static void listen_complete_and_listen(void *arg, int status) {
    spy *spies = arg;
    gyre_promise *promise = new_promise(gyre_loop_current());
    gyre_future_listen(gyre_promise_future(promise), spy_listener, &spies[1]);
    gyre_promise_succeed(promise, nullptr, nullptr);
    gyre_future_listen(gyre_promise_future(promise), spy_listener, &spies[2]);
    gyre_promise_release(promise);
    spy_task(&spies[0], status);
}

/* Contract: listeners */
static void listeners_never_run_synchronously_even_on_the_loop(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy spies[3] = {};
    assert_ok(gyre_loop_submit(loop, listen_complete_and_listen, spies));
    advance_clock(*state, 0);
    assert_true(spies[0].order < spies[1].order && spies[1].order < spies[2].order);
}

static void on_unregistered_listener(void *arg, gyre_future *future) {
    spy_listener(arg, future);
}

/* Contract: listeners */
static void unlisten_removes_the_first_match_only(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy duplicate_spy = {}, middle_spy = {}, removed_spy = {};
    gyre_future *future = new_succeeded_future(loop);
    assert_ok(gyre_future_listen(future, spy_listener, &duplicate_spy));
    assert_ok(gyre_future_listen(future, spy_listener, &middle_spy));
    assert_ok(gyre_future_listen(future, spy_listener, &removed_spy));
    assert_ok(gyre_future_listen(future, spy_listener, &duplicate_spy));
    assert_status(gyre_future_unlisten(future, on_unregistered_listener, &duplicate_spy), -ENOENT);
    assert_ok(gyre_future_unlisten(future, spy_listener, &removed_spy));
    assert_ok(gyre_future_unlisten(future, spy_listener, &duplicate_spy));
    advance_clock(*state, 0);
    assert_not_called(removed_spy);
    assert_called_once(duplicate_spy, 0);
    assert_true(middle_spy.order < duplicate_spy.order);
    assert_status(gyre_future_unlisten(future, spy_listener, &duplicate_spy), -ENOENT);
    gyre_future_release(future);
}

static void remove_self_and_next_listener(void *arg, gyre_future *future) {
    assert_status(gyre_future_unlisten(future, remove_self_and_next_listener, arg), -ENOENT);
    assert_ok(gyre_future_unlisten(future, spy_listener, arg));
}

static void a_listener_can_remove_a_later_listener(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy next = {};
    gyre_future *future = new_succeeded_future(loop);
    assert_ok(gyre_future_listen(future, remove_self_and_next_listener, &next));
    assert_ok(gyre_future_listen(future, spy_listener, &next));
    gyre_future_release(future);
    advance_clock(*state, 0);
    assert_not_called(next);
}

static void listen_again_until_called(void *arg, gyre_future *future) {
    if (!((spy *)arg)->calls) gyre_future_listen(future, listen_again_until_called, arg);
}

static void a_listener_that_adds_itself_does_not_starve_tasks(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy task = {};
    gyre_future *future = new_succeeded_future(loop);
    assert_ok(gyre_future_listen(future, listen_again_until_called, &task));
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    wait_until(task.calls);
    gyre_future_release(future);
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
}

static void terminate_loop(gyre_loop *loop) {
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
}

/* Both calls take a lock, so they deadlock if the listener runs with that lock held. */
static void use_future_and_loop(void *arg, gyre_future *future) {
    gyre_loop_shutdown_now(gyre_future_loop(future));
    gyre_future_listen(future, spy_listener, arg);
}

/* Contract: listeners */
static void after_termination_listeners_run_on_the_calling_thread_without_locks(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy early_spy = {}, late_spy = {};
    gyre_promise *promise = new_promise(loop);
    assert_ok(gyre_future_listen(gyre_promise_future(promise), use_future_and_loop, &early_spy));
    terminate_loop(loop);
    assert_ok(gyre_promise_fail(promise, -EIO));
    assert_called_once(early_spy, -EIO);
    assert_ok(gyre_future_listen(gyre_promise_future(promise), use_future_and_loop, &late_spy));
    assert_called_once(late_spy, -EIO);
    assert_true(pthread_equal(early_spy.thread, pthread_self()));
    assert_true(pthread_equal(late_spy.thread, pthread_self()));
    gyre_promise_release(promise);
}

enum { CHAIN_LENGTH = 100000, SMALL_STACK_SIZE = 256 << 10 };

static void complete_next_promise(void *next, gyre_future *) {
    gyre_promise_succeed(next, nullptr, nullptr);
    gyre_promise_release(next);
}

/* Returns the first promise of the chain. `end_spy` records the completion of the last promise. */
static gyre_promise *new_chain(gyre_loop *loop, spy *end_spy) {
    gyre_promise *first = new_promise(loop);
    assert_ok(gyre_future_listen(gyre_promise_future(first), spy_listener, end_spy));
    for (int i = 1; i < CHAIN_LENGTH; i++) {
        gyre_promise *next = first;
        first = new_promise(loop);
        assert_ok(gyre_future_listen(gyre_promise_future(first), complete_next_promise, next));
    }
    return first;
}

/* Contract: listeners */
static void a_long_chain_completes_on_a_small_stack(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){.stack_size = SMALL_STACK_SIZE});
    spy end_spy = {};
    complete_next_promise(new_chain(loop, &end_spy), nullptr);
    wait_until(end_spy.calls);
    assert_called_once(end_spy, 0);
    assert_ptr_equal(end_spy.loop, loop);
}

static void *start_chain(void *first) {
    complete_next_promise(first, nullptr);
    return nullptr;
}

/* Contract: listeners */
static void a_long_chain_completes_on_a_small_stack_after_termination(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy end_spy = {};
    gyre_promise *first = new_chain(loop, &end_spy);
    terminate_loop(loop);
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    assert_ok(pthread_attr_setstacksize(&attributes, SMALL_STACK_SIZE));
    assert_ok(pthread_create(&thread, &attributes, start_chain, first));
    pthread_attr_destroy(&attributes);
    pthread_join(thread, nullptr);
    assert_called_once(end_spy, 0);
}

typedef struct {
    gyre_promise *source, *follower;
    int status;
} follow_state;

static void fail_source_and_await_follower(void *arg, gyre_future *) {
    follow_state *self = arg;
    gyre_promise_fail(self->source, -EIO);
    self->status = gyre_future_wait(gyre_promise_future(self->follower), 0);
}

/* Contract: future-wait */
static void a_wait_after_termination_runs_the_listeners_that_this_thread_deferred(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    follow_state promises = {.source = new_promise(loop), .follower = new_promise(loop)};
    assert_ok(gyre_promise_follow(promises.follower, gyre_promise_future(promises.source)));
    gyre_future *trigger = new_succeeded_future(loop);
    terminate_loop(loop);
    assert_ok(gyre_future_listen(trigger, fail_source_and_await_follower, &promises));
    assert_status(promises.status, -EIO);
    gyre_future_release(trigger);
    gyre_promise_release(promises.source);
    gyre_promise_release(promises.follower);
}

/* Contract: promise-once, listeners */
static void a_future_with_waiters_completes_once_and_notifies_late_listeners(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy late_spy = {};
    gyre_promise *promise = new_promise(loop);
    assert_status(gyre_future_wait(gyre_promise_future(promise), 0), GYRE_EPENDING);
    assert_ok(gyre_promise_fail(promise, -EIO));
    assert_status(gyre_promise_succeed(promise, nullptr, nullptr), GYRE_ECOMPLETED);
    assert_ok(gyre_future_listen(gyre_promise_future(promise), spy_listener, &late_spy));
    wait_until(late_spy.calls);
    assert_called_once(late_spy, -EIO);
    gyre_promise_release(promise);
}

/* Contract: listeners */
static void a_listener_added_after_a_removal_still_runs_last(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy removed_spy = {}, second_spy = {}, third_spy = {};
    gyre_promise *promise = new_promise(loop);
    gyre_future *future = gyre_promise_future(promise);
    assert_ok(gyre_future_listen(future, spy_listener, &removed_spy));
    assert_ok(gyre_future_listen(future, spy_listener, &second_spy));
    assert_ok(gyre_future_unlisten(future, spy_listener, &removed_spy));
    assert_ok(gyre_future_listen(future, spy_listener, &third_spy));
    gyre_promise_release(promise);
    advance_clock(*state, 0);
    assert_not_called(removed_spy);
    assert_called_once(second_spy, GYRE_EBROKENPROMISE);
    assert_true(second_spy.order < third_spy.order);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(listeners_run_once_in_order_on_the_loop_also_when_added_late),
        loop_test(listeners_never_run_synchronously_even_on_the_loop),
        loop_test(unlisten_removes_the_first_match_only),
        loop_test(a_listener_can_remove_a_later_listener),
        loop_test(a_listener_that_adds_itself_does_not_starve_tasks),
        loop_test(after_termination_listeners_run_on_the_calling_thread_without_locks),
        loop_test(a_long_chain_completes_on_a_small_stack),
        loop_test(a_long_chain_completes_on_a_small_stack_after_termination),
        loop_test(a_wait_after_termination_runs_the_listeners_that_this_thread_deferred),
        loop_test(a_future_with_waiters_completes_once_and_notifies_late_listeners),
        loop_test(a_listener_added_after_a_removal_still_runs_last),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
