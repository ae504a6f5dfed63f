/* Submitting tasks: order, rejection and end-of-turn tasks. */
#include "executor/loop/loop.h"
#include "support/spy.h"

typedef int (*submit_fn)(gyre_loop *loop, gyre_task_fn fn, void *arg);
static const submit_fn submit_functions[] = {gyre_loop_submit, gyre_loop_submit_lazy,
                                             gyre_loop_submit_end_of_turn};

/* Contract: submit-any-thread */
static void a_null_function_is_rejected(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    assert_ok(gyre_loop_submit(loop, trace_task,
                               "a")); /* allocates a chunk, which enables the fast path */
    for (size_t i = 0; i < COUNT_OF(submit_functions); i++)
        assert_status(submit_functions[i](loop, nullptr, nullptr), -EINVAL);
    assert_status(gyre_loop_call(loop, nullptr, nullptr, nullptr), -EINVAL);
    assert_status(gyre_loop_submit_batch(loop, (gyre_task[]){{trace_task, "b"}, {}}, 2), -EINVAL);
    assert_status(gyre_loop_submit_batch(loop, nullptr, 1), -EINVAL);
    assert_ok(gyre_loop_submit_batch(loop, nullptr, 0));
    advance_clock(fixture, 0);
    assert_trace("a");
}

static void submit_inner(void *loop, int status) {
    trace_task("(", status);
    assert_ok(gyre_loop_submit(loop, trace_task, "inner"));
    trace_task(")", status);
}

/* Contract: submit-any-thread, task-order */
static void a_task_from_the_loop_itself_runs_after_earlier_tasks(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    assert_ok(gyre_loop_submit(loop, submit_inner, loop));
    assert_ok(gyre_loop_submit(loop, trace_task, "earlier,"));
    assert_trace("");
    advance_clock(fixture, 0);
    assert_trace("()earlier,inner");
}

static int submit_f(void *loop) {
    return gyre_loop_submit(loop, trace_task, "f");
}

/* Contract: task-order */
static void all_submit_functions_share_one_order(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    assert_ok(gyre_loop_submit(loop, trace_task, "a"));
    assert_ok(gyre_loop_submit_lazy(loop, trace_task, "b"));
    assert_ok(gyre_loop_submit_batch(loop, (gyre_task[]){{trace_task, "c"}, {trace_task, "d"}}, 2));
    assert_ok(gyre_loop_call(loop, trace_call, "e", nullptr));
    assert_ok(run_on_new_thread(submit_f, loop));
    assert_ok(gyre_loop_submit(loop, trace_task, "g"));
    assert_int_equal(get_loop_stats(loop).tasks_waiting, 7);
    advance_clock(fixture, 0);
    assert_trace("abcdefg");
    assert_int_equal(get_loop_stats(loop).tasks_waiting, 0);
    assert_int_equal(get_loop_stats(loop).tasks_run, 7);
}

/* Contract: exactly-once */
static void immediate_shutdown_calls_each_accepted_task_once_as_cancelled(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy tasks[COUNT_OF(submit_functions)] = {};
    for (size_t i = 0; i < COUNT_OF(submit_functions); i++)
        assert_ok(submit_functions[i](loop, spy_task, &tasks[i]));
    gyre_loop_shutdown_now(loop);
    assert_ok(gyre_loop_run(loop));
    for (size_t i = 0; i < COUNT_OF(submit_functions); i++) {
        assert_int_equal(tasks[i].calls, 1);
        assert_status(tasks[i].status, -ECANCELED);
    }
}

/* Contract: exactly-once */
static void tasks_are_cancelled_only_once_the_shutdown_timeout_has_passed(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy slow = {.clock = &fixture->clock, .cost = GYRE_SECONDS(2), .status = 1}, late = {};
    assert_ok(gyre_loop_submit(loop, spy_task, &slow));
    assert_ok(gyre_loop_submit(loop, spy_task, &late));
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_SECONDS(1), nullptr));
    assert_ok(gyre_loop_run(loop));
    assert_ok(slow.status);
    assert_status(late.status, -ECANCELED);
    assert_int_equal(slow.calls + late.calls, 2);
}

/* `arg` is a spy, which records `error` as its status. */
static void record_rejection(void *count, void *arg, int error) {
    ++*(int *)count;
    spy_task(arg, error);
}

/* Contract: queue-limit */
static void a_rejection_returns_its_cause_and_calls_the_handler(void **state) {
    loop_fixture *fixture = *state;
    int rejection_count = 0;
    gyre_loop *loop = start_manual_loop(
        fixture, (gyre_loop_options){.task_limit = 2,
                                     .rejection_handler = {record_rejection, &rejection_count}});
    spy accepted = {}, rejected = {};
    for (int iteration = 1; iteration <= 2000; iteration++) {
        assert_ok(gyre_loop_submit(loop, spy_task, &accepted));
        assert_ok(gyre_loop_submit(loop, spy_task, &accepted));
        assert_status(gyre_loop_submit(loop, spy_task, &rejected), GYRE_EQUEUEFULL);
        advance_clock(fixture, 0);
        assert_status(rejected.status, GYRE_EQUEUEFULL);
        assert_int_equal(accepted.calls, 2 * iteration);
    }
    gyre_loop_shutdown_now(loop);
    for (size_t i = 0; i < COUNT_OF(submit_functions); i++)
        assert_status(submit_functions[i](loop, spy_task, &rejected), GYRE_ESHUTDOWN);
    assert_ok(gyre_loop_run(loop));
    assert_status(rejected.status, GYRE_ESHUTDOWN);
    assert_int_equal(rejection_count, 2003);
    assert_int_equal(rejected.calls, rejection_count);
}

/* Contract: queue-limit. Filling the queue would take 256 MiB. */
static void the_default_limit_is_16m_tasks(void **state) {
    loop_fixture *fixture = *state;
    assert_int_equal(start_manual_loop(fixture, (gyre_loop_options){})->options.task_limit,
                     1 << 24);
}

/* Contract: queue-limit */
static void a_batch_is_accepted_whole_or_not_at_all(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){.task_limit = 3});
    gyre_task batch[] = {{trace_task, "a"}, {trace_task, "b"}};
    assert_ok(gyre_loop_submit_batch(loop, batch, 2));
    assert_status(gyre_loop_submit_batch(loop, batch, 2), GYRE_EQUEUEFULL);
    assert_ok(gyre_loop_submit_batch(loop, batch, 1));
    advance_clock(fixture, 0);
    assert_trace("aba");
}

static void count_completion(void *arg, gyre_future *future) {
    spy_task(arg, gyre_future_status(future));
}

/* Contract: queue-limit */
static void a_full_queue_rejects_no_listener_or_timer(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){.task_limit = 1});
    spy callback = {};
    gyre_future *future = nullptr;
    assert_ok(gyre_loop_submit(loop, spy_task, &callback));
    assert_ok(gyre_future_new_succeeded(loop, nullptr, nullptr, &future));
    assert_ok(gyre_future_listen(future, count_completion, &callback));
    assert_ok(gyre_loop_schedule(loop, 0, spy_call, &callback, nullptr));
    gyre_future_release(future);
    advance_clock(fixture, 0);
    assert_int_equal(callback.calls, 3);
}

/* Contract: wakeup-cost */
static void end_of_turn_tasks_run_while_ordinary_tasks_remain(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy slow = {.clock = &fixture->clock, .cost = GYRE_MS(1)};
    assert_ok(gyre_loop_submit_end_of_turn(loop, trace_task, "y"));
    assert_ok(gyre_loop_submit(loop, trace_task, "a"));
    assert_ok(gyre_loop_submit_end_of_turn(loop, trace_task, "z"));
    for (int i = 0; i < 100; i++) assert_ok(gyre_loop_submit(loop, spy_task, &slow));
    run_turns(loop, 1, 0);
    assert_trace("ayz");
    assert_in_range(slow.calls, 1, 99);
    advance_clock(fixture, 0);
    assert_trace("");
}

static void the_pending_task_count_includes_both_queues(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    spy task = {};
    for (size_t i = 0; i < COUNT_OF(submit_functions); i++)
        assert_ok(submit_functions[i](loop, spy_task, &task));
    assert_int_equal(gyre_loop_get_pending_task_count(loop), COUNT_OF(submit_functions));
    advance_clock(*state, 0);
    assert_int_equal(gyre_loop_get_pending_task_count(loop), 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_pending_task_count_includes_both_queues),
        loop_test(a_null_function_is_rejected),
        loop_test(a_task_from_the_loop_itself_runs_after_earlier_tasks),
        loop_test(all_submit_functions_share_one_order),
        loop_test(immediate_shutdown_calls_each_accepted_task_once_as_cancelled),
        loop_test(tasks_are_cancelled_only_once_the_shutdown_timeout_has_passed),
        loop_test(a_rejection_returns_its_cause_and_calls_the_handler),
        loop_test(the_default_limit_is_16m_tasks),
        loop_test(a_batch_is_accepted_whole_or_not_at_all),
        loop_test(a_full_queue_rejects_no_listener_or_timer),
        loop_test(end_of_turn_tasks_run_while_ordinary_tasks_remain),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
