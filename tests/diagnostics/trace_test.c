/* The contents of a saved trace, as read by Python's JSON parser. */
#include "command.h"
#include "executor/instrumentation/span_recorder.h"
#include "support/test_connection.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char path[] = "trace-XXXXXX";
static loop_fixture *current_fixture;
static gyre_trace *trace;

/* Returns one line of `fields` for each event `e` in the file that satisfies the Python
 * `condition`. */
static const char *list_events(const char *fields, const char *condition) {
    return run_shell_command(
        "python3 -ISX utf8 -c 'import json\n"
        "for e in json.load(open(\"%s\"))[\"traceEvents\"]:\n"
        "    args = e.get(\"args\", {})\n"
        "    if %s: print(*(e.get(k, args.get(k, \"-\")) for k in \"%s\".split()))'",
        path, condition, fields);
}

#define IS_SPAN "e[\"ph\"] != \"M\""

static gyre_loop *start_traced(loop_fixture *fixture, const char *name, size_t events) {
    gyre_loop *loop =
        start_manual_loop(current_fixture = fixture, (gyre_loop_options){.name = name});
    fixture->clock.now = 0;
    assert_ok(gyre_trace_start(&loop, 1, &(gyre_trace_options){.events = events}, &trace));
    return loop;
}

static void save_and_free() {
    assert_ok(gyre_trace_save(trace, path));
    gyre_trace_free(trace);
}

static void consume_time(void *, int) {
    current_fixture->clock.now += 1500;
}

static void run_task(gyre_loop *loop, gyre_task_fn fn) {
    assert_ok(gyre_loop_submit(loop, fn, nullptr));
    assert_ok(gyre_loop_run_once(loop, 0));
}

static void a_turn_contains_its_timers_and_tasks(void **state) {
    gyre_loop *loop = start_traced(*state, "main", 0);
    gyre_timer timer;
    gyre_timer_init(&timer, loop, consume_time, nullptr);
    assert_ok(gyre_timer_start(&timer, 0));
    run_task(loop, consume_time);
    gyre_trace_stop(trace);
    run_task(loop, consume_time);
    save_and_free();
    assert_false(gyre__loop_is_instrumented(loop));
    assert_string_equal(list_events("ph tid cat name ts dur", "True"),
                        "M 1 - thread_name - -\n"
                        "X 1 turn turn 0.0 3.0\n"
                        "X 1 task consume_time 1.5 1.5\n"
                        "X 1 timer consume_time 0.0 1.5\n");
}

static void pass_input(gyre_context *context, gyre_buffer *data) {
    gyre_context_pass_read(context, data);
}

static void io_and_its_handlers_are_traced(void **state) {
    static const gyre_handler handler = {.name = "reader", .read = pass_input};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_FIRST, nullptr, &handler,
                                   nullptr, nullptr));
    assert_ok(gyre_trace_start(&connection->fixture->loop, 1, nullptr, &trace));
    peer_send_text(&connection->peer, "input");
    run_until(connection->fixture, connection->reads);
    save_and_free();
    assert_non_null(
        strstr(list_events("cat name label", "e.get(\"cat\") in (\"I/O\", \"handler\")"),
               "I/O I/O -\nhandler pass_input reader\n"));
}

static void only_the_newest_events_are_kept_and_nothing_is_allocated(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_traced(fixture, "main", 3);
    run_task(loop, consume_time);
    long allocations = fixture->heap.allocations;
    for (int i = 1; i < 100; i++) run_task(loop, consume_time);
    assert_int_equal(fixture->heap.allocations, allocations);
    save_and_free();
    assert_string_equal(list_events("name ts overwritten", "True"),
                        "thread_name - 197\nturn 148.5 -\nconsume_time 148.5 -\nturn 147.0 -\n");
}

static void begin_span_with_special_characters(void *, int) {
    /* The truncation at 31 bytes falls inside a UTF-8 character. */
    gyre_span_end(gyre_span_begin("\"},\\\n\t\xff éééééééééééééé", nullptr));
}

static void names_are_escaped(void **state) {
    run_task(start_traced(*state, "\"]}\\", 0), begin_span_with_special_characters);
    save_and_free();
    assert_string_equal(list_events("name", "e.get(\"cat\") == \"callback\""),
                        "\"},\\\n?? ééééééééééé?\n");
    assert_string_equal(list_events("args", "e[\"ph\"] == \"M\""),
                        "{'name': '\"]}\\\\', 'overwritten': 0}\n");
}

static void save_in_callback(void *, int) {
    save_and_free();
}

static void a_running_callback_has_no_end(void **state) {
    run_task(start_traced(*state, "main", 0), save_in_callback);
    assert_string_equal(list_events("ph name dur", IS_SPAN), "B save_in_callback -\n");
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as `arg` says
static void nest_spans(void *arg, int status) {
    gyre_span span = gyre_span_begin("nested", nullptr);
    if ((intptr_t)arg < 2 * GYRE__MAX_SPAN_DEPTH) nest_spans((void *)((intptr_t)arg + 1), status);
    gyre_span_end(span);
}

static void spans_beyond_the_maximum_depth_are_omitted(void **state) {
    run_task(start_traced(*state, "main", 0), nest_spans);
    save_and_free();
    assert_int_equal(strlen(list_events("ph", "e[\"name\"] == \"nested\"")),
                     2 * (GYRE__MAX_SPAN_DEPTH - 1));
}

static void resubmit_task(void *arg, int status) {
    if (!status && !*(atomic_bool *)arg) gyre_loop_submit(gyre_loop_current(), resubmit_task, arg);
}

static void another_thread_traces_a_busy_group(void **state) {
    gyre_loop_options options = get_fixture_options(*state, (gyre_loop_options){});
    gyre_group *group = nullptr;
    atomic_bool should_stop = false;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &options}, &group));
    for (int i = 0; i < 2; i++) assert_ok(gyre_group_submit(group, resubmit_task, &should_stop));
    for (int iteration = 0; iteration < 5; iteration++) {
        gyre_trace_free(iteration ? trace : nullptr);
        assert_ok(gyre_group_trace_start(group, &(gyre_trace_options){.events = 50}, &trace));
        for (size_t i = 0; i < 2; i++) flush_tasks(gyre_group_loop(group, i));
        assert_ok(gyre_trace_save(trace, path));
    }
    should_stop = true;
    assert_ok(gyre_group_free(group));
    save_and_free();
    const char *threads = list_events("tid", IS_SPAN);
    assert_non_null(strstr(threads, "1\n2\n"));
}

static void a_sleep_is_traced(void **state) {
    gyre_loop *loop = start_traced(*state, "main", 0);
    assert_ok(gyre_loop_run_once(loop, GYRE_MS(1)));
    save_and_free();
    assert_string_equal(list_events("name", IS_SPAN), "turn\nsleep\n");
}

static void errors_leave_the_trace_usable(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_traced(fixture, "main", 10);
    gyre_trace *second = nullptr;
    assert_status(gyre_trace_start(&loop, 0, nullptr, &second), -EINVAL);
    assert_status(gyre_trace_start(&loop, 1, nullptr, &second), -EBUSY);
    assert_status(gyre_trace_start(&loop, 1, &(gyre_trace_options){SIZE_MAX}, &second), -ENOMEM);
    assert_status(gyre_trace_save(trace, "absent/trace.json"), -ENOENT);
    assert_status(gyre_trace_save(trace, "/dev/full"), -ENOSPC);
    for (long allocation = 1; allocation <= 2; allocation++) {
        fixture->heap.fail_in = allocation;
        assert_status(gyre_trace_start(&loop, 1, nullptr, &second), -ENOMEM);
        fixture->heap.fail_in = allocation;
        assert_status(gyre_trace_save(trace, path), -ENOMEM);
    }
    run_task(loop, consume_time);
    save_and_free();
    assert_string_equal(list_events("name", IS_SPAN), "turn\nconsume_time\n");
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_turn_contains_its_timers_and_tasks),
        connection_test(io_and_its_handlers_are_traced),
        loop_test(only_the_newest_events_are_kept_and_nothing_is_allocated),
        loop_test(names_are_escaped),
        loop_test(a_running_callback_has_no_end),
        loop_test(spans_beyond_the_maximum_depth_are_omitted),
        loop_test(another_thread_traces_a_busy_group),
        loop_test(a_sleep_is_traced),
        loop_test(errors_leave_the_trace_usable),
    };
    if (close(mkstemp(path))) return 1;
    int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    unlink(path);
    return failures;
}
