/* gyre_context_defer. */
#include "support/spy.h"
#include "support/test_connection.h"

typedef struct {
    int deferred_count, removed_count;
    int remaining_repeat_count; /* how many more times the callback defers again */
    bool is_in_read;
} defer_state;

static void on_deferred(gyre_context *context) {
    defer_state *self = gyre_context_arg(context);
    assert_false(self->is_in_read);
    self->deferred_count++;
    if (self->remaining_repeat_count-- > 0)
        gyre_context_defer(context);
    else
        gyre_context_write(context, "deferred", 8);
}

static void on_read(gyre_context *context, gyre_buffer *) {
    defer_state *self = gyre_context_arg(context);
    self->is_in_read = true;
    gyre_context_defer(context);
    gyre_channel_flush(gyre_context_channel(context));
    self->is_in_read = false;
}

static void on_removed(gyre_context *context) {
    defer_state *self = gyre_context_arg(context);
    self->removed_count++;
    gyre_context_defer(context);
}

static const gyre_handler deferring_handler = {
    .removed = on_removed, .read = on_read, .deferred = on_deferred};

static defer_state calls;

static gyre_context *open_with_handler(test_connection *connection, size_t handler_size) {
    gyre_context *context = nullptr;
    calls = (defer_state){};
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_pipeline_insert_sized(connection->channel, GYRE_PLACE_FIRST, nullptr,
                                         &deferring_handler, handler_size, &calls, &context));
    run_until_idle(connection->fixture);
    return context;
}

static void requests_are_coalesced_and_served_in_one_turn(void **state) {
    test_connection *connection = *state;
    gyre_context *context = open_with_handler(connection, sizeof(gyre_handler));
    gyre_context_defer(context);
    gyre_context_defer(context);
    assert_int_equal(calls.deferred_count, 0);
    run_turns(connection->fixture->loop, 1, 0);
    assert_int_equal(calls.deferred_count, 1);
    run_until_idle(connection->fixture);
    assert_int_equal(calls.deferred_count, 1);
}

static void a_request_from_read_is_served_after_read_returns(void **state) {
    test_connection *connection = *state;
    open_with_handler(connection, sizeof(gyre_handler));
    peer_send_text(&connection->peer, "request");
    run_until(connection->fixture, calls.deferred_count == 1);
}

static void a_pause_does_not_delay_the_callback(void **state) {
    test_connection *connection = *state;
    gyre_context *context = open_with_handler(connection, sizeof(gyre_handler));
    gyre_channel_pause(connection->channel);
    gyre_context_pause(context);
    gyre_context_defer(context);
    run_turns(connection->fixture->loop, 1, 0);
    assert_int_equal(calls.deferred_count, 1);
}

static void a_repeated_request_waits_for_the_next_turn(void **state) {
    test_connection *connection = *state;
    gyre_context *context = open_with_handler(connection, sizeof(gyre_handler));
    calls.remaining_repeat_count = 9;
    gyre_context_defer(context);
    for (int turn_count = 1; turn_count <= 10; turn_count++) {
        run_turns(connection->fixture->loop, 1, 0);
        assert_int_equal(calls.deferred_count, turn_count);
    }
}

static void a_graceful_close_does_not_suppress_the_callback(void **state) {
    test_connection *connection = *state;
    gyre_context *context = open_with_handler(connection, sizeof(gyre_handler));
    gyre_channel_close(connection->channel);
    gyre_context_defer(context);
    run_turns(connection->fixture->loop, 1, 0);
    assert_int_equal(calls.deferred_count, 1);
}

static void repeated_requests_do_not_keep_a_channel_open(void **state) {
    test_connection *connection = *state;
    gyre_context *context = open_with_handler(connection, sizeof(gyre_handler));
    calls.remaining_repeat_count = INT32_MAX;
    gyre_context_defer(context);
    peer_shutdown_output(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    assert_true(calls.deferred_count > 0);
}

static void removal_drops_the_request(void **state) {
    test_connection *connection = *state;
    gyre_context *context = open_with_handler(connection, sizeof(gyre_handler));
    gyre_context_defer(context);
    gyre_context_remove(context);
    run_until_idle(connection->fixture);
    assert_int_equal(calls.deferred_count, 0);
    assert_int_equal(calls.removed_count, 1);
}

static void an_abort_drops_the_request(void **state) {
    test_connection *connection = *state;
    gyre_context_defer(open_with_handler(connection, sizeof(gyre_handler)));
    gyre_channel_abort(connection->channel, 0);
    assert_closes(connection, GYRE_CLOSED_BY_US, GYRE_EABORTED);
    assert_int_equal(calls.deferred_count, 0);
    assert_int_equal(calls.removed_count, 1);
}

static void a_handler_of_an_older_version_is_not_called(void **state) {
    test_connection *connection = *state;
    gyre_context_defer(open_with_handler(connection, offsetof(gyre_handler, deferred)));
    run_until_idle(connection->fixture);
    assert_int_equal(calls.deferred_count, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(requests_are_coalesced_and_served_in_one_turn),
        connection_test(a_request_from_read_is_served_after_read_returns),
        connection_test(a_pause_does_not_delay_the_callback),
        connection_test(a_repeated_request_waits_for_the_next_turn),
        connection_test(a_graceful_close_does_not_suppress_the_callback),
        connection_test(repeated_requests_do_not_keep_a_channel_open),
        connection_test(removal_drops_the_request),
        connection_test(an_abort_drops_the_request),
        connection_test(a_handler_of_an_older_version_is_not_called),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
