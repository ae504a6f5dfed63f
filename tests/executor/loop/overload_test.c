/* No source of callbacks or requests can monopolize a loop, or grow its queues without limit. */
#include "executor/loop/completion_queue.h"
#include "support/futures.h"
#include "support/socket_pair.h"
#include "support/spy.h"
#include <limits.h>

enum { SLOW_CALL_COUNT = 100, MAX_UNCHECKED_CALLS = 32, REQUEST_LIMIT = 2000 };

static gyre_loop *loop;
static spy slow_calls;
static long remaining_quick_calls;

static void start_loaded_loop(loop_fixture *fixture, gyre_loop_options options,
                              int64_t slow_call_duration) {
    loop = start_manual_loop(fixture, options);
    slow_calls = (spy){.clock = &fixture->clock, .cost = slow_call_duration};
    remaining_quick_calls = 0;
}

static void run_task(void *, int status) {
    if (remaining_quick_calls-- <= 0) spy_task(&slow_calls, status);
}

static void run_listener(void *, gyre_future *) {
    run_task(nullptr, 0);
}

static int run_call(void *, gyre_value *) {
    run_task(nullptr, 0);
    return 0;
}

/* These functions each request one callback, except the one for a future with four listeners. */

static int submit_task() {
    return gyre_loop_submit(loop, run_task, nullptr);
}

static int schedule_timer() {
    return gyre_loop_schedule(loop, 0, run_call, nullptr, nullptr);
}

static int add_listeners(int listener_count) {
    gyre_future *future = nullptr;
    int error = gyre_future_new_succeeded(loop, nullptr, nullptr, &future);
    while (!error && listener_count--) error = gyre_future_listen(future, run_listener, nullptr);
    gyre_future_release(future);
    return error;
}

static int add_listener() {
    return add_listeners(1);
}

static int add_four_listeners() {
    return add_listeners(4);
}

/* Contract: fairness */
static void at_most_32_slow_callbacks_follow_quick_ones_with_the_same_function(void **state) {
    int (*const sources[])() = {submit_task, schedule_timer, add_listener, add_four_listeners};
    start_loaded_loop(*state, (gyre_loop_options){}, GYRE_MS(10));
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        for (long quick_count = 340; quick_count < 380; quick_count++) {
            remaining_quick_calls = quick_count;
            slow_calls.calls = 0;
            for (long n = 0; n < quick_count + SLOW_CALL_COUNT; n++) assert_ok(sources[i]());
            run_turns(loop, 1, 0);
            long call_count = slow_calls.calls;
            advance_clock(*state, 0);
            assert_in_range(call_count, 1, MAX_UNCHECKED_CALLS);
        }
    }
}

/* Contract: fairness */
static void one_slow_io_callback_does_not_lengthen_the_task_slice(void **state) {
    loop_fixture *fixture = *state;
    static socket_pair busy;
    start_loaded_loop(fixture, (gyre_loop_options){}, GYRE_MS(1));
    pair_watch(&busy, loop, GYRE_WRITABLE, pair_record_event);
    busy.seen = (spy){.clock = &fixture->clock, .cost = GYRE_SECONDS(1)};
    for (int i = 0; i < SLOW_CALL_COUNT; i++) assert_ok(submit_task());
    run_turns(loop, 1, 0);
    pair_close(&busy);
    assert_in_range(slow_calls.calls, 1, 5);
}

static long accepted_count;
static int (*send_request)();

static int send_requests_until_rejected(void *) {
    int error = 0;
    for (accepted_count = 0; accepted_count < 4 * REQUEST_LIMIT; accepted_count++)
        if ((error = send_request())) break;
    return error;
}

static void assert_requests_are_limited(loop_fixture *fixture, int (*source)()) {
    send_request = source;
    slow_calls.calls = 0;
    int error = run_on_new_thread(send_requests_until_rejected, nullptr);
    advance_clock(fixture, 0);
    assert_status(error, GYRE_EQUEUEFULL);
    assert_in_range(accepted_count, REQUEST_LIMIT - 1, REQUEST_LIMIT + 1);
    assert_int_equal(slow_calls.calls, accepted_count);
}

static gyre_future *shared_future;

static int listen_to_shared_future() {
    return gyre_future_listen(shared_future, run_listener, nullptr);
}

/* Contract: queue-limit */
static void other_threads_timers_and_listeners_are_limited_and_accepted_ones_run(void **state) {
    int (*const sources[])() = {schedule_timer, add_listener, listen_to_shared_future};
    start_loaded_loop(*state, (gyre_loop_options){.task_limit = REQUEST_LIMIT}, 0);
    assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &shared_future));
    /* Each source runs twice, to check that the count returns to zero. */
    for (size_t i = 0; i < 2 * COUNT_OF(sources); i++)
        assert_requests_are_limited(*state, sources[i / 2]);
    gyre_future_release(shared_future);
}

static void the_loops_thread_has_no_request_limit(void **state) {
    start_loaded_loop(*state, (gyre_loop_options){.task_limit = REQUEST_LIMIT}, 0);
    for (int turn = 0; turn < 2; turn++) {
        send_request = turn ? schedule_timer : add_listener;
        assert_ok(send_requests_until_rejected(nullptr));
        advance_clock(*state, 0);
    }
}

/* Contract: queue-limit */
static void due_timers_from_another_thread_cannot_outrun_the_loop(void **state) {
    start_loaded_loop(*state, (gyre_loop_options){.task_limit = REQUEST_LIMIT}, GYRE_MS(1));
    send_request = schedule_timer;
    for (int turn = 0; turn < 50; turn++) {
        run_on_new_thread(send_requests_until_rejected, nullptr);
        run_turns(loop, 1, 0);
    }
    uint64_t timer_count = get_loop_stats(loop).timers_waiting;
    gyre_loop_shutdown_now(loop);
    assert_in_range(timer_count, 1, 10 * REQUEST_LIMIT);
}

static int send_requests_without_bound(void *) {
    int error = 0;
    for (accepted_count = 0; !(error = send_request());) accepted_count++;
    return error;
}

/* Contract: queue-limit */
static void sustained_overload_lowers_the_limit_until_the_backlog_is_empty(void **state) {
    enum { TASK_LIMIT = 20000, OVERLOAD_LIMIT = 16384 };
    int (*const sources[])() = {add_listener, schedule_timer};
    start_loaded_loop(*state, (gyre_loop_options){.task_limit = TASK_LIMIT}, GYRE_US(1));
    send_request = sources[0];
    assert_status(run_on_new_thread(send_requests_without_bound, nullptr), GYRE_EQUEUEFULL);
    long total_count = accepted_count;
    while (slow_calls.calls < TASK_LIMIT / 2) run_turns(loop, 1, 0);
    run_on_new_thread(send_requests_without_bound, nullptr);
    long backlog_count = total_count + accepted_count - slow_calls.calls;
    advance_clock(*state, 0);
    assert_in_range(backlog_count, OVERLOAD_LIMIT, OVERLOAD_LIMIT + 100);
    for (size_t i = 0; i < 2 * COUNT_OF(sources); i++) {
        send_request = sources[i / 2];
        run_on_new_thread(send_requests_without_bound, nullptr);
        advance_clock(*state, 0);
        assert_int_equal(accepted_count, TASK_LIMIT);
    }
}

static int listen_and_cancel(gyre_future *future) {
    int error = gyre_future_listen(future, run_listener, nullptr);
    gyre_future_cancel(future);
    gyre_future_release(future);
    return error;
}

static int add_listener_to_timer() {
    gyre_future *future = nullptr;
    int error = gyre_loop_schedule(loop, GYRE_HOURS(1), run_call, nullptr, &future);
    return error ? error : listen_and_cancel(future);
}

static int add_listener_to_call() {
    gyre_future *future = nullptr;
    int error = gyre_loop_call(loop, run_call, nullptr, &future);
    return error ? error : listen_and_cancel(future);
}

/* Contract: queue-limit */
static void listeners_on_cancelled_timers_and_calls_are_limited(void **state) {
    int (*const sources[])() = {add_listener_to_timer, add_listener_to_call};
    start_loaded_loop(*state, (gyre_loop_options){.task_limit = REQUEST_LIMIT}, 0);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        long total_count = slow_calls.calls = 0;
        send_request = sources[i];
        slow_calls.cost = GYRE_MS(1);
        for (int turn = 0; turn < 8; turn++) {
            run_on_new_thread(send_requests_until_rejected, nullptr);
            total_count += accepted_count;
            run_turns(loop, 1, 0);
        }
        long backlog_count = total_count - slow_calls.calls;
        slow_calls.cost = 0;
        advance_clock(*state, 0);
        assert_in_range(backlog_count, 3 * REQUEST_LIMIT, 4 * REQUEST_LIMIT + 100);
        assert_int_equal(slow_calls.calls, total_count);
    }
}

static int add_repeating_listener(void *);

/* As if a thread added listeners as fast as they run. */
static void refill_from_another_thread(void *, gyre_future *) {
    if (++slow_calls.calls > REQUEST_LIMIT) return;
    run_on_new_thread(add_repeating_listener, nullptr);
}

static int add_repeating_listener(void *) {
    return gyre_future_listen(shared_future, refill_from_another_thread, nullptr);
}

/* Contract: shutdown-timeout */
static void a_thread_that_keeps_adding_listeners_cannot_prevent_termination(void **state) {
    start_loaded_loop(*state, (gyre_loop_options){.task_limit = REQUEST_LIMIT}, 0);
    assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &shared_future));
    send_request = listen_to_shared_future;
    assert_status(run_on_new_thread(send_requests_until_rejected, nullptr), GYRE_EQUEUEFULL);
    advance_clock(*state, 0);
    slow_calls.calls = 0;
    assert_ok(run_on_new_thread(add_repeating_listener, nullptr));
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_loop_run(loop));
    long call_count = slow_calls.calls;
    /* After termination, no listener is rejected. */
    assert_ok(run_on_new_thread(send_requests_until_rejected, nullptr));
    gyre_future_release(shared_future);
    assert_int_equal(call_count, 1);
}

static void run_completion(gyre__completion *) {
    remaining_quick_calls = LONG_MAX;
}

/* The completion stands for a write from another thread, or a new connection. */
static void a_backlog_of_remote_listeners_delays_no_other_work(void **state) {
    static gyre__completion completion = {.run = run_completion};
    start_loaded_loop(*state, (gyre_loop_options){}, GYRE_US(100));
    send_request = add_listener;
    assert_ok(run_on_new_thread(send_requests_until_rejected, nullptr));
    gyre__completion_post(loop, &completion);
    advance_clock(*state, 0);
    assert_in_range(slow_calls.calls, 0, 100);
}

static void record_listener_count(void *listener_count, int) {
    *(long *)listener_count = slow_calls.calls;
}

/* Contract: quiet-period */
static void a_graceful_shutdown_runs_a_backlog_of_listeners_before_its_hooks(void **state) {
    long listener_count = 0;
    start_loaded_loop(*state, (gyre_loop_options){}, GYRE_US(100));
    send_request = add_listener;
    assert_ok(gyre_loop_add_shutdown_hook(loop, record_listener_count, &listener_count));
    assert_ok(run_on_new_thread(send_requests_until_rejected, nullptr));
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr));
    assert_ok(gyre_loop_run(loop));
    assert_int_equal(listener_count, accepted_count);
}

/* Each reading takes a millisecond, so a time slice ends after a few steps. */
static int64_t read_slow_clock(void *clock) {
    return ((fake_clock *)clock)->now += GYRE_MS(1);
}

static void start_loop_on_slow_clock(loop_fixture *fixture) {
    gyre_clock clock = {read_slow_clock, &fixture->clock};
    loop = start_loop(fixture, (gyre_loop_options){.caller_run = true, .clock = clock});
}

/* Contract: timer-cancel, fairness */
static void timer_requests_are_applied_in_slices_while_timers_and_tasks_run(void **state) {
    static spy timer_call, task_call;
    static gyre_timer timer;
    start_loop_on_slow_clock(*state);
    gyre_timer_init(&timer, loop, spy_task, &timer_call);
    assert_ok(gyre_timer_start(&timer, 0));
    for (int i = 0; i < 20000; i++)
        assert_ok(gyre_loop_schedule_at(loop, GYRE_HOURS(1), run_call, nullptr, nullptr));
    assert_ok(gyre_loop_submit(loop, spy_task, &task_call));
    run_turns(loop, 1, 0);
    assert_in_range(get_loop_stats(loop).timers_waiting, 1, 5000);
    assert_called_once(timer_call, 0);
    assert_called_once(task_call, 0);
    run_turns(loop, 20, 0);
    assert_int_equal(get_loop_stats(loop).timers_waiting, 20000);
}

/* Contract: timer-order */
static void a_timer_behind_a_backlog_of_requests_fires_in_deadline_order(void **state) {
    static spy earlier, later;
    start_loop_on_slow_clock(*state);
    assert_ok(gyre_loop_schedule_at(loop, 2, spy_call, &later, nullptr));
    for (int i = 0; i < 20000; i++)
        assert_ok(gyre_loop_schedule_at(loop, GYRE_HOURS(1), run_call, nullptr, nullptr));
    assert_ok(gyre_loop_schedule_at(loop, 1, spy_call, &earlier, nullptr));
    while (!earlier.calls || !later.calls) run_turns(loop, 1, 0);
    assert_true(earlier.order < later.order);
}

/* Contract: drain, fairness */
static void slow_hold_callbacks_are_spread_over_turns(void **state) {
    gyre_hold *holds[SLOW_CALL_COUNT];
    start_loaded_loop(*state, (gyre_loop_options){}, GYRE_MS(1));
    for (size_t i = 0; i < COUNT_OF(holds); i++)
        assert_ok(gyre_hold_new(loop, run_task, nullptr, &holds[i]));
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr));
    run_turns(loop, 1, 0);
    long first_turn_count = slow_calls.calls;
    advance_clock(*state, 0);
    for (size_t i = 0; i < COUNT_OF(holds); i++) assert_ok(gyre_hold_free(holds[i]));
    assert_in_range(first_turn_count, 1, 5);
    assert_int_equal(slow_calls.calls, SLOW_CALL_COUNT);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(at_most_32_slow_callbacks_follow_quick_ones_with_the_same_function),
        loop_test(one_slow_io_callback_does_not_lengthen_the_task_slice),
        loop_test(other_threads_timers_and_listeners_are_limited_and_accepted_ones_run),
        loop_test(the_loops_thread_has_no_request_limit),
        loop_test(due_timers_from_another_thread_cannot_outrun_the_loop),
        loop_test(sustained_overload_lowers_the_limit_until_the_backlog_is_empty),
        loop_test(listeners_on_cancelled_timers_and_calls_are_limited),
        loop_test(a_thread_that_keeps_adding_listeners_cannot_prevent_termination),
        loop_test(a_backlog_of_remote_listeners_delays_no_other_work),
        loop_test(a_graceful_shutdown_runs_a_backlog_of_listeners_before_its_hooks),
        loop_test(timer_requests_are_applied_in_slices_while_timers_and_tasks_run),
        loop_test(a_timer_behind_a_backlog_of_requests_fires_in_deadline_order),
        loop_test(slow_hold_callbacks_are_spread_over_turns),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
