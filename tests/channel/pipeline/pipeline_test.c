/* The routing of events through a pipeline, and the thread checks. */
#include "support/spy.h"
#include "support/test_connection.h"

static void trace_read(gyre_context *context, gyre_buffer *data) {
    trace_task(gyre_context_arg(context), 0);
    gyre_context_pass_read(context, data);
}

static int trace_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    trace_task(gyre_context_arg(context), 0);
    return gyre_context_write_message(context, message, done, arg);
}

static void trace_removed(gyre_context *) {
    trace_task("-", 0);
}

static const gyre_handler tracer = {
    .read = trace_read, .write = trace_write, .removed = trace_removed};

static gyre_context *insert_tracer(test_connection *connection, gyre_place place,
                                   gyre_context *anchor, char *name) {
    gyre_context *added = nullptr;
    assert_ok(gyre_pipeline_insert(connection->channel, place, anchor, &tracer, name, &added));
    return added;
}

static void input_goes_forward_and_output_back(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = echo_input;
    gyre_context *old = insert_tracer(connection, GYRE_PLACE_FIRST, nullptr, "x");
    insert_tracer(connection, GYRE_PLACE_BEFORE, old, "a");
    insert_tracer(connection, GYRE_PLACE_AFTER, old, "c");
    insert_tracer(connection, GYRE_PLACE_INSTEAD, old, "b");
    insert_tracer(connection, GYRE_PLACE_LAST, nullptr, "z");
    assert_status(gyre_pipeline_insert(connection->channel, GYRE_PLACE_AFTER, nullptr, &tracer,
                                       nullptr, nullptr),
                  -EINVAL);
    peer_send_text(&connection->peer, "hi");
    peer_expect_text(connection->fixture, &connection->peer, "hi");
    assert_trace("-abccba");
    assert_ok(gyre_channel_write(connection->channel, "!", 1));
    finish_connection(connection);
    assert_trace("zcba----");
}

static int fail_in_added(gyre_context *context) {
    gyre_context_pause(context);
    return -EPERM;
}

static void a_failing_added_callback_leaves_the_pipeline_unchanged(void **state) {
    static const gyre_handler failing_handler = {.added = fail_in_added, .removed = trace_removed};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_status(gyre_pipeline_insert(connection->channel, GYRE_PLACE_INSTEAD, connection->context,
                                       &failing_handler, nullptr, nullptr),
                  -EPERM);
    assert_null(gyre_pipeline_find(connection->channel, &failing_handler));
    peer_send_text(&connection->peer, "hi");
    run_until(connection->fixture, connection->reads);
    assert_trace("");
}

static const gyre_message_type test_message_type = {.name = "test message",
                                                    .destroy = spy_destructor};

static void an_unhandled_message_is_destroyed_and_logged(void **state) {
    test_connection *connection = *state;
    spy destructor_spy = {};
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_context_emit(connection->context, gyre_message_of(&test_message_type, &destructor_spy));
    assert_called_once(destructor_spy, 0);
    assert_true(log_contains(&connection->fixture->log, "test message"));
    assert_true(gyre_channel_is_open(connection->channel));
}

static void keep_message(gyre_context *context, gyre_message *message) {
    *(void **)gyre_context_arg(context) = gyre_message_keep(message);
}

static void a_pause_delays_messages_but_not_events(void **state) {
    static const gyre_handler keeping_handler = {.message = keep_message, .event = keep_message};
    test_connection *connection = *state;
    spy message = {}, event = {};
    void *kept_data = nullptr;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_pipeline_add(connection->channel, &keeping_handler, (void *)&kept_data));
    gyre_channel_pause(connection->channel);
    gyre_context_pass_event(connection->context, &(gyre_message){&test_message_type, &event});
    gyre_context_emit(connection->context, gyre_message_of(&test_message_type, &message));
    assert_ptr_equal(kept_data, &event);
    gyre_channel_resume(connection->channel);
    run_until(connection->fixture, kept_data == &message);
    assert_not_called(message);
}

static void an_unhandled_error_closes_the_channel(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.linger = GYRE_OFF});
    gyre_context_pass_error(connection->context, GYRE_EMALFORMED);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, GYRE_EMALFORMED);
    assert_true(log_contains(&connection->fixture->log, gyre_strerror(GYRE_EMALFORMED)));
}

static void write_error_reply(gyre_context *context, int) {
    gyre_context_write(context, "sorry", 5);
}

static void a_handled_error_closes_only_if_it_is_fatal(void **state) {
    static const gyre_handler error_handler = {.error = write_error_reply};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.linger = GYRE_OFF});
    assert_ok(gyre_pipeline_add(connection->channel, &error_handler, nullptr));
    gyre_context_pass_error(connection->context, -EIO);
    gyre_context_fail(connection->context, GYRE_EREADTIMEOUT);
    peer_expect_text(connection->fixture, &connection->peer, "sorrysorry");
    assert_closes(connection, GYRE_CLOSED_BY_TIMEOUT, GYRE_EREADTIMEOUT);
    assert_int_equal(connection->fixture->log.lines, 0);
}

static void trace_read_complete(gyre_context *context) {
    const test_connection *connection = gyre_context_arg(context);
    trace_task(connection->reads ? "complete" : "early", 0);
}

static void read_complete_follows_the_input(void **state) {
    static const gyre_handler counter = {.read_complete = trace_read_complete};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_pipeline_add(connection->channel, &counter, connection));
    peer_send_text(&connection->peer, "hi");
    run_until(connection->fixture, connection->reads);
    assert_trace("complete");
}

/* Returns how many calls did not return GYRE_EWRONGTHREAD. */
static int call_from_other_thread(void *arg) {
    test_connection *connection = arg;
    gyre_address address;
    gyre_context_pause(connection->context);
    gyre_context_remove(connection->context);
    gyre_context_fail(connection->context, -EIO);
    const int results[] = {
        gyre_context_write(connection->context, "x", 1),
        gyre_context_write_buffer(connection->context, gyre_buffer_copy(nullptr, "x", 1)),
        gyre_pipeline_add(connection->channel, &tracer, nullptr),
        gyre_channel_fd(connection->channel),
        gyre_channel_local_address(connection->channel, &address),
        gyre_channel_offload(connection->channel, nullptr, nullptr, nullptr, nullptr),
        gyre_channel_adopt(connection->fixture->loop, socket(AF_UNIX, SOCK_STREAM, 0), nullptr,
                           nullptr),
    };
    int accepted_count = 0;
    for (size_t i = 0; i < COUNT_OF(results); i++)
        accepted_count += results[i] != GYRE_EWRONGTHREAD;
    return accepted_count;
}

static void loop_only_calls_from_another_thread_do_nothing(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = echo_input;
    assert_int_equal(run_on_new_thread(call_from_other_thread, connection), 0);
    assert_int_equal(connection->fixture->log.lines, 10);
    assert_true(log_contains(&connection->fixture->log, "gyre_context_pause"));
    peer_send_text(&connection->peer, "hi");
    peer_expect_text(connection->fixture, &connection->peer, "hi");
}

static void remove_and_close(gyre_context *context, gyre_buffer *) {
    gyre_context_remove(context);
    gyre_channel_close(gyre_context_channel(context));
}

static void write_on_removal(gyre_context *context) {
    assert_ok(gyre_context_write(context, "bye", 3));
}

static void a_handler_that_removes_itself_and_closes_can_write_from_removed(void **state) {
    static const gyre_handler removing_handler = {.read = remove_and_close,
                                                  .removed = write_on_removal};
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_FIRST, nullptr,
                                   &removing_handler, nullptr, nullptr));
    peer_send_text(&connection->peer, "go");
    peer_expect_text(connection->fixture, &connection->peer, "bye");
    run_until(connection->fixture, peer_read_to_eof(&connection->peer) == PEER_EOF);
}

static void remove_close_and_write(gyre_context *context, gyre_buffer *) {
    gyre_context_remove(context);
    gyre_channel_close(gyre_context_channel(context));
    *(int *)gyre_context_arg(context) = gyre_context_write(context, "bye", 3);
}

static void a_write_after_a_close_fails_at_any_position_in_the_pipeline(void **state) {
    static const gyre_handler removing_handler = {.read = remove_close_and_write};
    static const gyre_handler forwarding_handler = {.read = gyre_context_pass_read};
    test_connection *connection = *state;
    for (int has_earlier_handler = 0; has_earlier_handler <= 1; has_earlier_handler++) {
        int result = GYRE_EPENDING;
        open_unix_connection(connection, (gyre_channel_options){});
        assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_FIRST, nullptr,
                                       &removing_handler, &result, nullptr));
        if (has_earlier_handler)
            assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_FIRST, nullptr,
                                           &forwarding_handler, nullptr, nullptr));
        peer_send_text(&connection->peer, "hi");
        run_until(connection->fixture, result != GYRE_EPENDING);
        assert_status(result, GYRE_ECLOSED);
        finish_connection(connection);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(input_goes_forward_and_output_back),
        connection_test(a_failing_added_callback_leaves_the_pipeline_unchanged),
        connection_test(an_unhandled_message_is_destroyed_and_logged),
        connection_test(a_pause_delays_messages_but_not_events),
        connection_test(an_unhandled_error_closes_the_channel),
        connection_test(a_handled_error_closes_only_if_it_is_fatal),
        connection_test(read_complete_follows_the_input),
        connection_test(loop_only_calls_from_another_thread_do_nothing),
        connection_test(a_handler_that_removes_itself_and_closes_can_write_from_removed),
        connection_test(a_write_after_a_close_fails_at_any_position_in_the_pipeline),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
