/* Each callback under test blocks until the watchdog has reported it. */
#include "diagnostics/watchdog.h"
#include "support/futures.h"
#include "support/socket_pair.h"
#include "support/test_connection.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>

static gyre_watchdog *watchdog;
static _Atomic uintptr_t expected_address;
static atomic_bool is_reported;
static char kind[16], function[96], text[512];
static int free_in_report_result;

/* On a busy machine any callback may exceed the limit, so reports of other callbacks are ignored.
 */
static void record_stall(void *, const gyre_stall *stall) {
    if (is_reported || !expected_address || stall->address != expected_address) return;
    (void)snprintf(kind, sizeof kind, "%s", stall->kind);
    (void)snprintf(function, sizeof function, "%s", stall->function);
    (void)snprintf(text, sizeof text, "%s: %s", gyre_loop_name(stall->loop), stall->text);
    free_in_report_result = gyre_watchdog_free(watchdog);
    is_reported = true;
}

static void block_until_reported() {
    for (int64_t deadline = gyre_now() + TEST_TIMEOUT; !is_reported && gyre_now() < deadline;)
        sleep_for(GYRE_US(200));
}

static void expect_stall_address(uintptr_t callback) {
    is_reported = false;
    expected_address = callback;
}

#define expect_stall(callback) expect_stall_address((uintptr_t)(callback))

static void start_watchdog(gyre_loop *loop) {
    gyre_watchdog_options options = {.limit = GYRE_MS(4), .report = record_stall};
    assert_ok(gyre_watchdog_new(&loop, 1, &options, &watchdog));
}

static void assert_reported(loop_fixture *fixture, const char *expected_kind,
                            const char *expected_function) {
    run_until(fixture, is_reported);
    assert_ok(gyre_watchdog_free(watchdog));
    assert_string_equal(kind, expected_kind);
    assert_string_equal(function, expected_function);
    assert_status(free_in_report_result, -EDEADLK);
}

static gyre_loop *start_watched_loop(loop_fixture *fixture) {
    start_watchdog(start_manual_loop(fixture, (gyre_loop_options){.name = "main"}));
    return fixture->loop;
}

/* Each callback increments a different counter, so that the compiler cannot merge the functions. */
static int call_counts[8];

static void stuck_task(void *arg, int status) {
    (void)arg, (void)status, call_counts[0]++;
    block_until_reported();
}

static int stuck_call(void *arg, gyre_value *result) {
    (void)arg, (void)result, call_counts[1]++;
    block_until_reported();
    return 0;
}

static void stuck_listener(void *arg, gyre_future *future) {
    (void)arg, (void)future, call_counts[2]++;
    block_until_reported();
}

static void stuck_watcher(void *pair, int status, unsigned events) {
    pair_read(pair, status, events);
    block_until_reported();
}

static void stuck_signal(void *arg, int status, int number) {
    (void)arg, (void)status, (void)number, call_counts[3]++;
    block_until_reported();
}

static void stuck_read(gyre_context *context, gyre_buffer *data) {
    (void)context, (void)data, call_counts[4]++;
    block_until_reported();
}

static int stuck_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    block_until_reported();
    return gyre_context_write_message(context, message, done, arg);
}

static void pass_input(gyre_context *context, gyre_buffer *data) {
    gyre_context_pass_read(context, data);
}

static void a_task_is_named_with_its_loop_and_offset(void **state) {
    expect_stall(stuck_task);
    assert_ok(gyre_loop_submit(start_watched_loop(*state), stuck_task, nullptr));
    assert_reported(*state, "task", "stuck_task");
    assert_non_null(strstr(text, "main: stuck for "));
    assert_non_null(strstr(text, " ms in task stuck_task (watchdog_test+0x"));
}

static void a_call_is_named(void **state) {
    expect_stall(stuck_call);
    assert_ok(gyre_loop_call(start_watched_loop(*state), stuck_call, nullptr, nullptr));
    assert_reported(*state, "call", "stuck_call");
    assert_null(strstr(text, "inside"));
}

static void a_timer_is_named(void **state) {
    gyre_timer timer;
    expect_stall(stuck_task);
    gyre_timer_init(&timer, start_watched_loop(*state), stuck_task, nullptr);
    assert_ok(gyre_timer_start(&timer, 0));
    assert_reported(*state, "timer", "stuck_task");
}

static void a_scheduled_call_is_named(void **state) {
    expect_stall(stuck_call);
    assert_ok(gyre_loop_schedule(start_watched_loop(*state), 0, stuck_call, nullptr, nullptr));
    assert_reported(*state, "timer", "stuck_call");
}

static void a_listener_is_named(void **state) {
    expect_stall(stuck_listener);
    gyre_promise *promise = new_promise(start_watched_loop(*state));
    assert_ok(gyre_future_listen(gyre_promise_future(promise), stuck_listener, nullptr));
    gyre_promise_release(promise);
    assert_reported(*state, "listener", "stuck_listener");
}

static void stuck_continuation(void *, gyre_future *, gyre_promise *next) {
    block_until_reported();
    assert_ok(gyre_promise_succeed(next, nullptr, nullptr));
}

static void the_function_of_a_then_is_named(void **state) {
    gyre_future *source = nullptr, *next = nullptr;
    expect_stall(stuck_continuation);
    assert_ok(gyre_future_new_succeeded(start_watched_loop(*state), nullptr, nullptr, &source));
    assert_ok(gyre_future_then(source, stuck_continuation, nullptr, &next));
    gyre_future_release(source);
    gyre_future_release(next);
    assert_reported(*state, "listener", "stuck_continuation");
}

static void stuck_destructor(void *count) {
    ++*(int *)count;
    block_until_reported();
}

static void ignore_result(void *, gyre_future *) {
}

static void a_values_destructor_is_named(void **state) {
    gyre_future *future = nullptr;
    int destroy_count = 0;
    expect_stall(stuck_destructor);
    assert_ok(gyre_future_new_succeeded(start_watched_loop(*state), &destroy_count,
                                        stuck_destructor, &future));
    /* This leaves the last reference to the loop. */
    assert_ok(gyre_future_listen(future, ignore_result, nullptr));
    gyre_future_release(future);
    assert_reported(*state, "callback", "stuck_destructor");
    assert_int_equal(destroy_count, 1);
}

static void a_watcher_is_named(void **state) {
    socket_pair pair = {};
    expect_stall(stuck_watcher);
    pair_watch(&pair, start_watched_loop(*state), GYRE_READABLE, stuck_watcher);
    pair_send(&pair);
    assert_reported(*state, "watcher", "stuck_watcher");
    pair_close(&pair);
}

static void a_signal_callback_is_named(void **state) {
    gyre_signal *signal = nullptr;
    expect_stall(stuck_signal);
    assert_ok(gyre_signal_new(start_watched_loop(*state), SIGUSR1, stuck_signal, nullptr, &signal));
    assert_int_equal(raise(SIGUSR1), 0);
    assert_reported(*state, "signal", "stuck_signal");
    assert_ok(gyre_signal_free(signal));
}

static void a_shutdown_hook_is_named(void **state) {
    loop_fixture *fixture = *state;
    expect_stall(stuck_task);
    assert_ok(gyre_loop_add_shutdown_hook(start_watched_loop(fixture), stuck_task, nullptr));
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_reported(fixture, "callback", "stuck_task");
}

static void add_first_handler(test_connection *connection, const gyre_handler *handler) {
    assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_FIRST, nullptr, handler, nullptr,
                                   nullptr));
}

static void handlers_are_named_by_each_new_watchdog(void **state) {
    static const gyre_handler outer = {.name = "outer", .read = pass_input};
    static const gyre_handler inner = {.name = "inner", .read = stuck_read};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    add_first_handler(connection, &inner);
    add_first_handler(connection, &outer);
    for (int iteration = 0; iteration < 2; iteration++) {
        expect_stall(stuck_read);
        start_watchdog(connection->fixture->loop);
        peer_send_text(&connection->peer, "watched");
        assert_reported(connection->fixture, "handler", "stuck_read");
        assert_non_null(strstr(text, "in handler \"inner\" stuck_read ("));
        assert_non_null(strstr(text, "), inside handler \"outer\" pass_input ("));

        int read_count = call_counts[4];
        peer_send_text(&connection->peer, "unwatched");
        run_until(connection->fixture, call_counts[4] > read_count);
    }
}

static void a_new_channels_write_handler_is_named(void **state) {
    static const gyre_handler encoder = {.write = stuck_write};
    test_connection *connection = *state;
    expect_stall(stuck_write);
    start_watchdog(connection->fixture->loop);
    open_unix_connection(connection, (gyre_channel_options){});
    add_first_handler(connection, &encoder);
    assert_ok(write_pattern(connection, 1));
    assert_reported(connection->fixture, "handler", "stuck_write");
}

static void a_write_completion_is_named(void **state) {
    test_connection *connection = *state;
    expect_stall(stuck_task);
    open_unix_connection(connection, (gyre_channel_options){});
    start_watchdog(connection->fixture->loop);
    assert_ok(write_pattern_buffer(connection, 1, stuck_task, nullptr));
    assert_reported(connection->fixture, "callback", "stuck_task");
}

static void call_inside_span(void *arg, int status) {
    gyre_span span = gyre_span_begin("library", (gyre_function)stuck_task);
    stuck_task(arg, status);
    gyre_span_end(span);
}

static void a_span_names_a_librarys_callback(void **state) {
    expect_stall(stuck_task);
    assert_ok(gyre_loop_submit(start_watched_loop(*state), call_inside_span, nullptr));
    assert_reported(*state, "callback", "stuck_task");
    assert_non_null(strstr(text, "\"library\" stuck_task ("));
}

static void a_groups_stall_is_logged_by_default(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){.name = "w"});
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &options}, &group));
    assert_ok(
        gyre_group_watchdog_new(group, &(gyre_watchdog_options){.limit = GYRE_MS(4)}, &watchdog));
    is_reported = false;
    assert_ok(gyre_loop_submit(gyre_group_loop(group, 1), stuck_task, nullptr));
    wait_until(log_contains(&fixture->log, "in task stuck_task"));
    assert_true(log_contains(&fixture->log, "w-1: stuck for"));
    is_reported = true;
    assert_ok(gyre_group_free(group));
    assert_ok(gyre_watchdog_free(watchdog));
}

/* For tests that take the samples themselves. The sleep exceeds the limit of 1 ns. */
static bool detect_stall(gyre__stall_detector *detector, gyre_loop *loop) {
    gyre__stall_report report;
    sleep_for(GYRE_US(10));
    return gyre__stall_detect(detector, loop, 1, &report);
}

static void a_stall_is_reported_once(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre__stall_detector detector = {};
    for (int stall = 0; stall < 2; stall++) {
        gyre__span_begin(loop, GYRE__SPAN_TASK, (uintptr_t)stuck_task, nullptr);
        for (int i = 0; i < 4; i++) assert_int_equal(detect_stall(&detector, loop), i == 1);
        gyre__span_end(loop);
    }
}

static void many_short_callbacks_are_not_a_stall(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre__stall_detector detector = {};
    gyre__span_begin(loop, GYRE__SPAN_IO, 0, nullptr);
    for (int i = 0; i < 4; i++) {
        gyre__span_begin(loop, GYRE__SPAN_HANDLER, (uintptr_t)stuck_read, nullptr);
        assert_false(detect_stall(&detector, loop));
        gyre__span_end(loop);
        assert_false(detect_stall(&detector, loop));
    }
    assert_true(detect_stall(&detector, loop));
    gyre__span_end(loop);
}

static int fail_thread_creation(void *, pthread_t *, const pthread_attr_t *, void *(*)(void *),
                                void *) {
    return EAGAIN;
}

static void a_failed_start_leaves_the_loop_unobserved(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop =
        start_loop(fixture, (gyre_loop_options){.thread_factory.create = fail_thread_creation});
    assert_status(gyre_watchdog_new(&loop, 0, nullptr, &watchdog), -EINVAL);
    assert_status(gyre_watchdog_new(&loop, 1, &(gyre_watchdog_options){.limit = 5}, &watchdog),
                  -EINVAL);
    assert_true(
        log_contains(&fixture->log, "gyre_watchdog_new: limit is 5; expected a value >= 1000000"));
    assert_status(gyre_watchdog_new(&loop, 1, nullptr, &watchdog), -EAGAIN);
    fixture->heap.fail_in = 1;
    assert_status(gyre_watchdog_new(&loop, 1, nullptr, &watchdog), -ENOMEM);
    assert_false(gyre__loop_is_instrumented(loop));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_task_is_named_with_its_loop_and_offset),
        loop_test(a_call_is_named),
        loop_test(a_timer_is_named),
        loop_test(a_scheduled_call_is_named),
        loop_test(a_listener_is_named),
        loop_test(the_function_of_a_then_is_named),
        loop_test(a_values_destructor_is_named),
        loop_test(a_watcher_is_named),
        loop_test(a_signal_callback_is_named),
        loop_test(a_shutdown_hook_is_named),
        connection_test(handlers_are_named_by_each_new_watchdog),
        connection_test(a_new_channels_write_handler_is_named),
        connection_test(a_write_completion_is_named),
        loop_test(a_span_names_a_librarys_callback),
        loop_test(a_groups_stall_is_logged_by_default),
        loop_test(a_stall_is_reported_once),
        loop_test(many_short_callbacks_are_not_a_stall),
        loop_test(a_failed_start_leaves_the_loop_unobserved),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
