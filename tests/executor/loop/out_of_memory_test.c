/* Fails each allocation, one at a time. The call must return -ENOMEM, leak nothing, and succeed
 * when retried. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"
#include <signal.h>
#include <unistd.h>

typedef struct {
    loop_fixture *fixture;
    gyre_loop *loop;
    gyre_pool *pool;
    gyre_promise *source; /* succeeds after the operation */
    gyre_future *future;  /* the operation's result, if any */
    spy callback;
} oom_fixture;

typedef int (*operation)(oom_fixture *oom);

/* Returns whether the operation reached the allocation `allocation_index`, counted from 1. */
static bool run_with_failed_allocation(loop_fixture *fixture, operation attempt,
                                       int expected_call_count, long allocation_index) {
    oom_fixture oom = {.fixture = fixture,
                       .loop = start_manual_loop(fixture, (gyre_loop_options){})};
    gyre_pool_options options = {.threads = 1,
                                 .allocator = get_allocator_interface(&fixture->heap)};
    assert_ok(gyre_pool_new(&options, &oom.pool));
    oom.source = new_promise(oom.loop);

    fixture->heap.failures = 0;
    fixture->heap.fail_in = allocation_index;
    int error = attempt(&oom);
    fixture->heap.fail_in = 0;
    bool has_failed = fixture->heap.failures > 0;
    assert_status(error, has_failed ? -ENOMEM : 0);
    if (has_failed) {
        assert_null(oom.future);
        advance_clock(fixture, 0);
        assert_not_called(oom.callback);
        assert_int_equal(gyre_loop_next_deadline(oom.loop), GYRE_FOREVER);
        assert_ok(attempt(&oom));
    }

    assert_ok(gyre_promise_succeed(oom.source, nullptr, nullptr));
    gyre_promise_release(oom.source);
    assert_ok(gyre_pool_free(oom.pool));
    advance_clock(fixture, 1);
    if (oom.future) assert_ok(get_status_and_release(oom.future));
    assert_ok(gyre_loop_shutdown(oom.loop, 0, 1, nullptr));
    assert_status(gyre_loop_run_once(oom.loop, 0), GYRE_ESHUTDOWN);
    assert_int_equal(oom.callback.calls, expected_call_count);
    fixture->loop = nullptr;
    assert_ok(gyre_loop_free(oom.loop));
    assert_int_equal(fixture->heap.live_bytes, 0);
    assert_int_equal(count_descriptors(), fixture->descriptors_before);
    return has_failed;
}

/* A successful `attempt` must cause `expected_call_count` calls of `callback`. */
static void fail_each_allocation(loop_fixture *fixture, operation attempt,
                                 int expected_call_count) {
    long allocation_index = 1;
    while (run_with_failed_allocation(fixture, attempt, expected_call_count, allocation_index))
        allocation_index++;
    assert_true(allocation_index > 1);
}

static int create_loop(oom_fixture *oom) {
    gyre_loop *loop = nullptr;
    gyre_loop_options options = get_fixture_options(oom->fixture, (gyre_loop_options){});
    int error = gyre_loop_new(&options, &loop);
    gyre_loop_free(loop);
    return error;
}

static int create_group(oom_fixture *oom) {
    gyre_group *group = nullptr;
    gyre_loop_options options = get_fixture_options(oom->fixture, (gyre_loop_options){});
    int error = gyre_group_new(&(gyre_group_options){.loops = 3, .loop = &options}, &group);
    gyre_group_free(group);
    return error;
}

static int create_pool(oom_fixture *oom) {
    gyre_pool *pool = nullptr;
    gyre_pool_options options = {.allocator = get_allocator_interface(&oom->fixture->heap)};
    int error = gyre_pool_new(&options, &pool);
    gyre_pool_free(pool);
    return error;
}

static void creating_loops_groups_and_pools_fails_cleanly(void **state) {
    fail_each_allocation(*state, create_loop, 0);
    fail_each_allocation(*state, create_group, 0);
    fail_each_allocation(*state, create_pool, 0);
}

static void ignore_events(void *, int, unsigned) {
}

static int create_watcher(oom_fixture *oom) {
    static int fds[2];
    /* The retry uses the same pipe, so it fails if the first attempt left a registration. */
    if (oom->fixture->heap.fail_in) assert_ok(pipe(fds));
    gyre_watcher *watcher = nullptr;
    int error =
        gyre_watcher_new(oom->loop, fds[0], GYRE_READABLE, ignore_events, nullptr, &watcher);
    if (error) return error;
    gyre_watcher_free(watcher);
    close(fds[0]);
    return close(fds[1]);
}

static void ignore_signal(void *, int, int) {
}

static int create_signal_watcher(oom_fixture *oom) {
    gyre_signal *signal_watcher = nullptr;
    int error = gyre_signal_new(oom->loop, SIGUSR1, ignore_signal, nullptr, &signal_watcher);
    gyre_signal_free(signal_watcher);
    return error;
}

static int create_hold(oom_fixture *oom) {
    gyre_hold *hold = nullptr;
    int error = gyre_hold_new(oom->loop, nullptr, nullptr, &hold);
    gyre_hold_free(hold);
    return error;
}

static int add_hook(oom_fixture *oom) {
    return gyre_loop_add_shutdown_hook(oom->loop, spy_task, &oom->callback);
}

static void registering_on_a_loop_fails_cleanly(void **state) {
    fail_each_allocation(*state, create_watcher, 0);
    fail_each_allocation(*state, create_signal_watcher, 0);
    fail_each_allocation(*state, create_hold, 0);
    fail_each_allocation(*state, add_hook, 1);
}

static int submit_task(oom_fixture *oom) {
    return gyre_loop_submit(oom->loop, spy_task, &oom->callback);
}

static int submit_lazy(oom_fixture *oom) {
    return gyre_loop_submit_lazy(oom->loop, spy_task, &oom->callback);
}

static int submit_end_of_turn(oom_fixture *oom) {
    return gyre_loop_submit_end_of_turn(oom->loop, spy_task, &oom->callback);
}

enum { BATCH_SIZE = 300000 }; /* more than two of the largest chunks of the queue */

static int submit_batch(oom_fixture *oom) {
    static gyre_task tasks[BATCH_SIZE];
    for (size_t i = 0; i < BATCH_SIZE; i++) tasks[i] = (gyre_task){spy_task, &oom->callback};
    return gyre_loop_submit_batch(oom->loop, tasks, BATCH_SIZE);
}

static int submit_call(oom_fixture *oom) {
    return gyre_loop_call(oom->loop, spy_call, &oom->callback, &oom->future);
}

static int request_rebuild(oom_fixture *oom) {
    return gyre_loop_rebuild(oom->loop, &oom->future);
}

static void submitting_tasks_fails_cleanly(void **state) {
    fail_each_allocation(*state, submit_task, 1);
    fail_each_allocation(*state, submit_lazy, 1);
    fail_each_allocation(*state, submit_end_of_turn, 1);
    fail_each_allocation(*state, submit_batch, BATCH_SIZE);
    fail_each_allocation(*state, submit_call, 1);
    fail_each_allocation(*state, request_rebuild, 0);
}

static void a_queue_that_cannot_grow_keeps_its_tasks(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy callback = {};
    int accepted_count = 1, error = 0;
    assert_ok(gyre_loop_submit(loop, spy_task, &callback));
    fixture->heap.fail_all = true;
    while (!(error = gyre_loop_submit(loop, spy_task, &callback))) accepted_count++;
    assert_status(error, -ENOMEM);
    fixture->heap.fail_all = false;
    assert_ok(gyre_loop_submit(loop, spy_task, &callback));
    advance_clock(*state, 0);
    assert_int_equal(callback.calls, accepted_count + 1);
}

static int schedule_timer(oom_fixture *oom) {
    return gyre_loop_schedule(oom->loop, 1, spy_call, &oom->callback, &oom->future);
}

static int schedule_with_deadline(oom_fixture *oom) {
    return gyre_loop_schedule_at(oom->loop, 0, spy_call, &oom->callback, &oom->future);
}

static int schedule_fixed_rate(oom_fixture *oom) {
    return gyre_loop_schedule_fixed_rate(oom->loop, 1, 100, spy_call, &oom->callback, nullptr);
}

static int schedule_fixed_delay(oom_fixture *oom) {
    return gyre_loop_schedule_fixed_delay(oom->loop, 1, 100, spy_call, &oom->callback, nullptr);
}

static void scheduling_fails_cleanly(void **state) {
    fail_each_allocation(*state, schedule_timer, 1);
    fail_each_allocation(*state, schedule_with_deadline, 1);
    fail_each_allocation(*state, schedule_fixed_rate, 1);
    fail_each_allocation(*state, schedule_fixed_delay, 1);
}

static int submit_to_pool(oom_fixture *oom) {
    return gyre_pool_submit(oom->pool, oom->loop, spy_call, &oom->callback, &oom->future);
}

static int submit_keyed_to_pool(oom_fixture *oom) {
    return gyre_pool_submit_keyed(oom->pool, oom->loop, 1, spy_call, &oom->callback, &oom->future);
}

static void submitting_to_a_pool_fails_cleanly(void **state) {
    fail_each_allocation(*state, submit_to_pool, 1);
    fail_each_allocation(*state, submit_keyed_to_pool, 1);
}

static gyre_future *get_source(oom_fixture *oom) {
    return gyre_promise_future(oom->source);
}

static int create_succeeded(oom_fixture *oom) {
    return gyre_future_new_succeeded(oom->loop, nullptr, nullptr, &oom->future);
}

static int create_failed(oom_fixture *oom) {
    gyre_future *future = nullptr;
    int error = gyre_future_new_failed(oom->loop, -EIO, &future);
    gyre_future_release(future);
    return error;
}

static int listen_twice(oom_fixture *oom) {
    assert_ok(gyre_future_listen(get_source(oom), spy_listener, &oom->callback));
    int error = gyre_future_listen(get_source(oom), spy_listener, &oom->callback);
    if (error) assert_ok(gyre_future_unlisten(get_source(oom), spy_listener, &oom->callback));
    return error;
}

static int combine_all(oom_fixture *oom) {
    return gyre_future_all(oom->loop, (gyre_future *[]){get_source(oom)}, 1, &oom->future);
}

static int combine_any(oom_fixture *oom) {
    return gyre_future_any(oom->loop, (gyre_future *[]){get_source(oom)}, 1, &oom->future);
}

static void succeed_next(void *arg, gyre_future *source, gyre_promise *next) {
    spy_listener(arg, source);
    gyre_promise_succeed(next, nullptr, nullptr);
}

static int chain_then(oom_fixture *oom) {
    return gyre_future_then(get_source(oom), succeed_next, &oom->callback, &oom->future);
}

static int add_timeout(oom_fixture *oom) {
    return gyre_future_timeout(get_source(oom), 100, &oom->future);
}

static int follow_source(oom_fixture *oom) {
    gyre_promise *promise = nullptr;
    int error = gyre_promise_new(oom->loop, &promise);
    if (!error) error = gyre_promise_follow(promise, get_source(oom));
    if (!error) oom->future = gyre_future_retain(gyre_promise_future(promise));
    gyre_promise_release(promise);
    return error;
}

static void creating_and_combining_futures_fails_cleanly(void **state) {
    const operation without_callback[] = {create_succeeded, create_failed, combine_all,
                                          combine_any,      add_timeout,   follow_source};
    for (size_t i = 0; i < COUNT_OF(without_callback); i++)
        fail_each_allocation(*state, without_callback[i], 0);
    fail_each_allocation(*state, listen_twice, 2);
    fail_each_allocation(*state, chain_then, 1);
}

static void completing_and_shutting_down_need_no_memory(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    spy listener = {};
    gyre_promise *promise = new_promise(loop);
    fixture->heap.fail_all = true;
    assert_ok(gyre_future_listen(gyre_promise_future(promise), spy_listener, &listener));
    gyre_promise_release(promise);
    fixture->loop = nullptr;
    assert_ok(gyre_loop_free(loop));
    assert_called_once(listener, GYRE_EBROKENPROMISE);
    assert_int_equal(fixture->heap.failures, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(creating_loops_groups_and_pools_fails_cleanly),
        loop_test(registering_on_a_loop_fails_cleanly),
        loop_test(submitting_tasks_fails_cleanly),
        loop_test(a_queue_that_cannot_grow_keeps_its_tasks),
        loop_test(scheduling_fails_cleanly),
        loop_test(submitting_to_a_pool_fails_cleanly),
        loop_test(creating_and_combining_futures_fails_cleanly),
        loop_test(completing_and_shutting_down_need_no_memory),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
