/* Waiting for a combined future of another loop, whose inputs depend on the waiting thread. */
#include "executor/future/state_word.h"
#include "support/futures.h"
#include "support/spy.h"

static gyre_loop *local_loop, *other_loop;
static gyre_promise *local_promise, *other_promise;
static gyre_future *inputs[2]; /* The futures of other_promise and local_promise. */
static gyre_future *combined_futures[4];

static int create_loops(void **state) {
    int error = setup_loop_fixture(state);
    gyre_loop_options options = get_fixture_options(*state, (gyre_loop_options){});
    local_loop = start_manual_loop(*state, (gyre_loop_options){});
    advance_clock(*state, 0);
    assert_ok(gyre_loop_new(&options, &other_loop));
    inputs[0] = gyre_promise_future(other_promise = new_promise(other_loop));
    inputs[1] = gyre_promise_future(local_promise = new_promise(local_loop));
    return error;
}

static int free_loops(void **state) {
    for (size_t i = 0; i < COUNT_OF(combined_futures); i++) {
        gyre_future_release(combined_futures[i]);
        combined_futures[i] = nullptr;
    }
    gyre_promise_release(local_promise);
    gyre_promise_release(other_promise);
    assert_ok(gyre_loop_free(other_loop));
    return teardown_loop_fixture(state);
}

/* Contract: future-wait */
static void waiting_for_all_deadlocks_if_one_input_depends_on_the_waiting_thread(void **state) {
    assert_ok(gyre_future_all(other_loop, inputs, 2, &combined_futures[0]));
    assert_status(gyre_future_wait(combined_futures[0], 0), -EDEADLK);
    assert_ok(gyre_future_all(other_loop, inputs, 1, &combined_futures[1]));
    assert_status(gyre_future_wait(combined_futures[1], GYRE_MS(5)), GYRE_EPENDING);

    assert_ok(gyre_future_all(other_loop, &inputs[1], 1, &combined_futures[2]));
    assert_ok(gyre_promise_succeed(local_promise, nullptr, nullptr));
    /* The input's listener has not run yet. */
    assert_status(gyre_future_wait(combined_futures[2], 0), -EDEADLK);
    advance_clock(*state, 0);
    assert_status(gyre_future_wait(combined_futures[0], 0), GYRE_EPENDING);
}

/* Contract: future-wait */
static void waiting_for_any_deadlocks_only_if_every_input_depends_on_the_waiting_thread(void **) {
    assert_ok(gyre_future_any(other_loop, inputs, 2, &combined_futures[0]));
    assert_status(gyre_future_wait(combined_futures[0], 0), GYRE_EPENDING);
    assert_ok(gyre_future_any(other_loop, &inputs[1], 1, &combined_futures[1]));
    assert_status(gyre_future_wait(combined_futures[1], 0), -EDEADLK);
}

static void follow_future(void *source, gyre_future *, gyre_promise *next) {
    gyre_promise_follow(next, source);
}

/* Contract: future-wait */
static void the_dependency_is_found_through_follow_then_and_timeout(void **) {
    assert_ok(gyre_promise_follow(other_promise, inputs[1]));
    assert_ok(gyre_future_then(inputs[0], follow_future, inputs[1], &combined_futures[0]));
    assert_ok(gyre_future_timeout(combined_futures[0], GYRE_HOURS(1), &combined_futures[1]));
    assert_ok(gyre_future_all(other_loop, &combined_futures[1], 1, &combined_futures[2]));
    for (size_t i = 0; i < 3; i++)
        assert_status(gyre_future_wait(combined_futures[i], 0), -EDEADLK);
}

static int return_success(void *, gyre_value *) {
    return 0;
}

/* Contract: future-wait */
static void a_dependency_added_during_the_wait_is_reported_as_a_deadlock(void **) {
    assert_ok(
        gyre_loop_schedule(other_loop, GYRE_MS(20), return_success, nullptr, &combined_futures[0]));
    assert_ok(
        gyre_future_then(combined_futures[0], follow_future, inputs[1], &combined_futures[1]));
    assert_status(gyre_future_wait(combined_futures[1], GYRE_SECONDS(20)), -EDEADLK);
}

static int wait_for_later_job(void *pool, gyre_value *) {
    int error = gyre_pool_submit(pool, other_loop, return_success, nullptr, &combined_futures[0]);
    if (!error) error = gyre_future_all(other_loop, combined_futures, 1, &combined_futures[1]);
    return error ? error : gyre_future_wait(combined_futures[1], 0);
}

/* Contract: future-wait */
static void the_only_thread_of_a_pool_cannot_wait_for_a_combination_of_its_jobs(void **) {
    gyre_pool *pool = nullptr;
    assert_ok(gyre_pool_new(&(gyre_pool_options){.threads = 1}, &pool));
    assert_ok(gyre_pool_submit(pool, other_loop, wait_for_later_job, pool, &combined_futures[2]));
    int status = gyre_future_wait(combined_futures[2], TEST_TIMEOUT);
    assert_ok(gyre_pool_free(pool));
    assert_status(status, -EDEADLK);
}

static void deadlock_detection_terminates_on_a_cycle_of_futures(void **) {
    gyre_promise *promise = new_promise(other_loop);
    assert_ok(gyre_promise_follow(promise, inputs[0]));
    assert_ok(gyre_promise_follow(other_promise, gyre_promise_future(promise)));
    assert_status(gyre_future_wait(inputs[0], 0), GYRE_EPENDING);
    assert_ok(gyre_promise_succeed(promise, nullptr, nullptr));
    gyre_promise_release(promise);
}

/* The test holds the lock of the input, like a second waiter that traverses a dependency cycle in
 * the opposite order. Such a waiter locks the combined future next, so blocking on the input would
 * deadlock. */
static void deadlock_detection_never_blocks_on_an_input_while_it_holds_a_lock(void **) {
    gyre_future *input = inputs[0];
    assert_ok(gyre_future_timeout(input, GYRE_HOURS(1), &combined_futures[0]));
    assert_ok(gyre_future_any(other_loop, &input, 1, &combined_futures[1]));
    assert_ok(gyre_future_all(other_loop, &input, 1, &combined_futures[2]));
    flush_tasks(other_loop);
    uint64_t locked_state = lock_state(input);
    int statuses[3];
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        statuses[i] = gyre_future_wait(combined_futures[i], 0);
    unlock_state(input, locked_state);
    for (size_t i = 0; i < COUNT_OF(statuses); i++) assert_status(statuses[i], GYRE_EPENDING);
}

#define two_loop_test(test) cmocka_unit_test_setup_teardown(test, create_loops, free_loops)

int main() {
    const struct CMUnitTest tests[] = {
        two_loop_test(waiting_for_all_deadlocks_if_one_input_depends_on_the_waiting_thread),
        two_loop_test(waiting_for_any_deadlocks_only_if_every_input_depends_on_the_waiting_thread),
        two_loop_test(the_dependency_is_found_through_follow_then_and_timeout),
        two_loop_test(a_dependency_added_during_the_wait_is_reported_as_a_deadlock),
        two_loop_test(the_only_thread_of_a_pool_cannot_wait_for_a_combination_of_its_jobs),
        two_loop_test(deadlock_detection_terminates_on_a_cycle_of_futures),
        two_loop_test(deadlock_detection_never_blocks_on_an_input_while_it_holds_a_lock),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
