/* Reference counting and freeing of loops. The teardown checks for memory and descriptor leaks. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"

/* The test must free the loop. */
static gyre_loop *new_loop(loop_fixture *fixture, gyre_loop_options options) {
    gyre_loop *loop = start_loop(fixture, options);
    fixture->loop = nullptr;
    return loop;
}

static pthread_key_t exit_key;

static void sleep_and_record(void *arg) {
    sleep_for(GYRE_MS(10));
    spy_destructor(arg);
}

static void register_exit_spy(void *arg, int) {
    pthread_setspecific(exit_key, arg);
}

/* Contract: safe-after-termination */
static void free_returns_only_when_the_threads_have_ended(void **state) {
    loop_fixture *fixture = *state;
    spy exits[2] = {};
    gyre_group *group = nullptr;
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){});
    gyre_loop *loop = new_loop(fixture, options);
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &options}, &group));
    assert_ok(pthread_key_create(&exit_key, sleep_and_record));
    assert_ok(gyre_loop_submit(loop, register_exit_spy, &exits[0]));
    assert_ok(gyre_loop_submit(gyre_group_loop(group, 1), register_exit_spy, &exits[1]));
    assert_ok(gyre_loop_free(loop));
    assert_called_once(exits[0], 0);
    assert_ok(gyre_group_free(group));
    assert_called_once(exits[1], 0);
    pthread_key_delete(exit_key);
}

/* Contract: termination */
static void termination_releases_the_thread_and_descriptors_before_the_loop_is_freed(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    flush_tasks(loop);
    int thread_count = count_threads();
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    assert_int_equal(count_descriptors(), fixture->descriptors_before);
    wait_until(count_threads() < thread_count);
}

/* Contract: safe-after-termination */
static void a_future_keeps_a_freed_loop_safe_to_call(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = new_loop(fixture, (gyre_loop_options){});
    gyre_promise *promise = new_promise(loop), *rejected = nullptr;
    gyre_future *future = nullptr;
    spy callback = {}, value = {};
    assert_ok(gyre_loop_free(loop));

    loop = gyre_loop_retain(gyre_future_loop(gyre_promise_future(promise)));
    gyre_promise_release(promise);
    assert_int_equal(gyre_loop_state(loop), GYRE_TERMINATED);
    assert_status(gyre_loop_submit(loop, spy_task, &callback), GYRE_ESHUTDOWN);
    assert_status(gyre_loop_call(loop, spy_call, &callback, nullptr), GYRE_ESHUTDOWN);
    assert_status(gyre_loop_schedule(loop, 0, spy_call, &callback, nullptr), GYRE_ESHUTDOWN);
    assert_status(gyre_loop_rebuild(loop, nullptr), GYRE_ESHUTDOWN);
    assert_status(gyre_promise_new(loop, &rejected), GYRE_ESHUTDOWN);
    assert_status(gyre_future_new_succeeded(loop, &value, spy_destructor, &future), GYRE_ESHUTDOWN);
    assert_called_once(value, 0);
    assert_not_called(callback);
    assert_true(fixture->heap.live_bytes > 0);
    gyre_loop_release(loop);
}

/* Contract: safe-after-termination */
static void only_the_last_release_shuts_down_and_it_does_not_wait(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = new_loop(fixture, (gyre_loop_options){});
    latch busy = {};
    spy task = {};
    assert_ok(gyre_loop_call(loop, wait_for_latch, &busy, nullptr));
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    gyre_loop_release(gyre_loop_retain(loop));
    assert_int_equal(gyre_loop_state(loop), GYRE_STARTED);
    gyre_future *terminated = gyre_future_retain(gyre_loop_termination(loop));
    gyre_loop_release(loop);
    assert_not_called(task);
    busy.open = true;
    assert_ok(wait_and_release(terminated));
    assert_called_once(task, 0);
    wait_until(fixture->heap.live_bytes == 0);
}

static void a_weak_reference_keeps_the_memory_of_a_loop_but_does_not_keep_it_running(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = gyre_loop_retain_weak(new_loop(fixture, (gyre_loop_options){}));
    spy task = {};
    flush_tasks(loop);
    gyre_loop_release(loop);
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    assert_status(gyre_loop_submit(loop, spy_task, &task), GYRE_ESHUTDOWN);
    assert_true(fixture->heap.live_bytes > 0);
    gyre_loop_release_weak(loop);
    wait_until(fixture->heap.live_bytes == 0);
}

static void release_loop(void *loop, int) {
    gyre_loop_release(loop);
}

static void a_task_can_release_the_last_reference(void **state) {
    gyre_loop *loop = new_loop(*state, (gyre_loop_options){.caller_run = true});
    assert_ok(gyre_loop_submit(loop, release_loop, loop));
    assert_ok(gyre_loop_run(loop));
}

static void free_and_release_run_a_caller_run_loop_until_termination(void **state) {
    spy tasks[2] = {};
    gyre_loop *freed_loop = new_loop(*state, (gyre_loop_options){.caller_run = true});
    gyre_loop *released_loop = new_loop(*state, (gyre_loop_options){.caller_run = true});
    assert_ok(gyre_loop_submit(freed_loop, spy_task, &tasks[0]));
    assert_ok(gyre_loop_submit(released_loop, spy_task, &tasks[1]));
    assert_ok(gyre_loop_free(freed_loop));
    gyre_loop_release(released_loop);
    assert_called_once(tasks[0], 0);
    assert_called_once(tasks[1], 0);
}

static void free_keeps_the_quiet_period_of_an_earlier_shutdown(void **state) {
    gyre_loop *loop = new_loop(*state, (gyre_loop_options){});
    int64_t start_time = gyre_now();
    assert_ok(gyre_loop_shutdown(loop, GYRE_MS(30), GYRE_FOREVER, nullptr));
    assert_ok(gyre_loop_free(loop));
    assert_true(gyre_now() - start_time >= GYRE_MS(30));
}

static int free_loop(void *loop, gyre_value *) {
    return gyre_loop_free(loop);
}

static void a_callback_cannot_free_its_loop(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    assert_status(run_on_loop(loop, free_loop, loop), -EDEADLK);
    assert_int_equal(gyre_loop_state(loop), GYRE_STARTED);
}

static void exit_thread(void *busy, int) {
    wait_for_latch(busy, nullptr);
    pthread_exit(nullptr);
}

static void a_task_that_ends_the_thread_fails_the_loop_and_cancels_the_rest(void **state) {
    gyre_loop *loop = new_loop(*state, (gyre_loop_options){});
    latch busy = {};
    spy later_task = {};
    assert_ok(gyre_loop_submit(loop, exit_thread, &busy));
    assert_ok(gyre_loop_submit(loop, spy_task, &later_task));
    busy.open = true;
    assert_status(gyre_loop_free(loop), GYRE_ETHREADEXIT);
    assert_called_once(later_task, -ECANCELED);
}

static void count_or_exit_thread(void *call_count, gyre_future *future) {
    if (++*(int *)call_count > 1) return;
    gyre_future_release(future); /* The loop cannot release its reference after pthread_exit. */
    pthread_exit(nullptr);
}

static void a_listener_that_ends_the_thread_leaves_a_large_backlog_to_run(void **state) {
    enum { LISTENER_COUNT = 1000 };
    gyre_loop *loop = new_loop(*state, (gyre_loop_options){});
    latch busy = {};
    int call_count = 0;
    assert_ok(gyre_loop_call(loop, wait_for_latch, &busy, nullptr));
    wait_until(busy.waiter_count);
    for (int i = 0; i < LISTENER_COUNT; i++) {
        gyre_future *future = nullptr;
        assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &future));
        assert_ok(gyre_future_listen(future, count_or_exit_thread, &call_count));
        gyre_future_release(future);
    }
    busy.open = true;
    assert_status(gyre_loop_free(loop), GYRE_ETHREADEXIT);
    assert_int_equal(call_count, LISTENER_COUNT);
}

static void null_handles_are_ignored(void **) {
    gyre_loop_release(nullptr);
    gyre_loop_release_weak(nullptr);
    gyre_future_release(nullptr);
    gyre_promise_release(nullptr);
    assert_ok(gyre_loop_free(nullptr));
    assert_ok(gyre_group_free(nullptr));
    assert_ok(gyre_pool_free(nullptr));
    assert_ok(gyre_hold_free(nullptr));
}

static void submit_and_release(void *task, int) {
    gyre_loop_submit(gyre_loop_current(), spy_task, task);
    gyre_loop_release(gyre_loop_current());
}

/* Contract: exactly-once, safe-after-termination */
static void a_caller_run_loop_terminates_if_a_task_releases_the_last_reference(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy task = {};
    fixture->loop = nullptr;
    assert_ok(gyre_loop_submit_end_of_turn(loop, submit_and_release, &task));
    assert_status(gyre_loop_run_once(loop, 0), GYRE_ESHUTDOWN);
    assert_called_once(task, 0);
}

static void *release_on_this_thread(void *loop) {
    gyre_loop_release(loop);
    return nullptr;
}

/* Contract: exactly-once, safe-after-termination */
static void the_last_release_runs_a_loop_that_no_thread_is_running(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy task = {};
    pthread_t thread;
    advance_clock(fixture, 0);
    fixture->loop = nullptr;
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    assert_ok(pthread_create(&thread, nullptr, release_on_this_thread, loop));
    assert_ok(pthread_join(thread, nullptr));
    assert_called_once(task, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(free_returns_only_when_the_threads_have_ended),
        loop_test(termination_releases_the_thread_and_descriptors_before_the_loop_is_freed),
        loop_test(a_future_keeps_a_freed_loop_safe_to_call),
        loop_test(only_the_last_release_shuts_down_and_it_does_not_wait),
        loop_test(a_weak_reference_keeps_the_memory_of_a_loop_but_does_not_keep_it_running),
        loop_test(a_task_can_release_the_last_reference),
        loop_test(free_and_release_run_a_caller_run_loop_until_termination),
        loop_test(free_keeps_the_quiet_period_of_an_earlier_shutdown),
        loop_test(a_callback_cannot_free_its_loop),
        loop_test(a_task_that_ends_the_thread_fails_the_loop_and_cancels_the_rest),
        loop_test(a_listener_that_ends_the_thread_leaves_a_large_backlog_to_run),
        loop_test(null_handles_are_ignored),
        loop_test(a_caller_run_loop_terminates_if_a_task_releases_the_last_reference),
        loop_test(the_last_release_runs_a_loop_that_no_thread_is_running),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
