/* Failures of writes from another thread. The loop does not run while that thread writes. */
#include "support/spy.h"
#include "support/test_connection.h"

static struct {
    test_connection *connection;
    gyre_message message;
    spy done;
} request;

static int write_request(void *) {
    return gyre_channel_write_message(request.connection->channel, request.message, spy_task,
                                      &request.done);
}

static int write_from_other_thread(gyre_message message) {
    request.message = message;
    return run_on_new_thread(write_request, nullptr);
}

static gyre_message create_message(size_t size) {
    uint8_t *added = nullptr;
    gyre_buffer *buffer =
        gyre_buffer_new(gyre_loop_buffers(request.connection->fixture->loop), size);
    assert_ok(gyre_buffer_extend(buffer, size, &added));
    fill_pattern(added, 0, size);
    return gyre_message_of(&gyre_buffer_type, buffer);
}

static test_connection *open_connection(void **state, gyre_channel_options options) {
    request.connection = *state;
    request.done = (spy){};
    open_unix_connection(request.connection, options);
    return request.connection;
}

static void the_writer_sees_the_high_water_mark_at_once(void **state) {
    test_connection *connection = open_connection(state, (gyre_channel_options){.high_water = 100});
    assert_ok(write_from_other_thread(create_message(101)));
    assert_false(gyre_channel_is_writable(connection->channel));
    run_until(connection->fixture,
              peer_receive_pattern(&connection->peer, 101) && request.done.calls);
    run_until(connection->fixture, gyre_channel_is_writable(connection->channel));
    assert_ok(request.done.status);
}

static void exceeding_the_write_limit_also_fails_the_earlier_writes(void **state) {
    test_connection *connection =
        open_connection(state, (gyre_channel_options){.high_water = 50, .write_limit = 100});
    assert_ok(write_from_other_thread(create_message(60)));
    assert_status(write_from_other_thread(create_message(60)), GYRE_EWRITELIMIT);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, GYRE_EWRITELIMIT);
    assert_int_equal(request.done.calls, 1);
    assert_status(request.done.status, GYRE_EWRITELIMIT);
}

static void a_write_without_memory_fails_the_channel(void **state) {
    test_connection *connection = open_connection(state, (gyre_channel_options){});
    gyre_message message = create_message(1);
    connection->fixture->heap.fail_in = 1;
    assert_status(write_from_other_thread(message), -ENOMEM);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -ENOMEM);
    assert_int_equal(request.done.calls, 0);
}

static void an_error_on_the_loop_goes_to_the_completion(void **state) {
    static const gyre_message_type unknown = {.name = "unknown"};
    test_connection *connection = open_connection(state, (gyre_channel_options){});
    assert_ok(write_from_other_thread(gyre_message_of(&unknown, connection)));
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, GYRE_EUNHANDLED);
    run_until_idle(connection->fixture);
    assert_int_equal(request.done.calls, 1);
    assert_status(request.done.status, GYRE_EUNHANDLED);
}

static void an_abort_completes_a_write_that_the_loop_has_not_seen(void **state) {
    test_connection *connection = open_connection(state, (gyre_channel_options){});
    assert_ok(write_from_other_thread(create_message(1)));
    gyre_channel_abort(connection->channel, -EPROTO);
    assert_closes(connection, GYRE_CLOSED_BY_ERROR, -EPROTO);
    assert_int_equal(request.done.calls, 1);
    assert_status(request.done.status, -EPROTO);
    assert_status(write_from_other_thread(create_message(1)), GYRE_ECLOSED);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(the_writer_sees_the_high_water_mark_at_once),
        connection_test(exceeding_the_write_limit_also_fails_the_earlier_writes),
        connection_test(a_write_without_memory_fails_the_channel),
        connection_test(an_error_on_the_loop_goes_to_the_completion),
        connection_test(an_abort_completes_a_write_that_the_loop_has_not_seen),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
