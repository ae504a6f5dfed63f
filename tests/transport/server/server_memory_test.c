/* Fails each allocation of a server and its connection, one per run. */
#include "support/servers.h"

enum { REQUEST_SIZE = 5000, REPLY_SIZE = REQUEST_SIZE + 100 };

static long write_count, completion_count;

static void on_written(void *, int) {
    completion_count++;
}

static void emit_slice(gyre_context *context, gyre_buffer *data, size_t offset, size_t size) {
    gyre_context_emit(context,
                      gyre_message_of(&gyre_buffer_type, gyre_buffer_slice(data, offset, size)));
}

/* The next handler pauses, so the second half is buffered. */
static void split_in_half(gyre_context *context, gyre_buffer *data) {
    size_t half = gyre_buffer_size(data) / 2;
    emit_slice(context, data, 0, half);
    emit_slice(context, data, half, gyre_buffer_size(data) - half);
}

static void echo_as_bytes_and_buffer(gyre_context *context, gyre_buffer *data) {
    gyre_context_pause(context);
    gyre_context_resume(context);
    gyre_channel_write(gyre_context_channel(context), gyre_buffer_data(data), 1);
    gyre_buffer *remainder = gyre_buffer_copy(
        gyre_context_buffers(context), gyre_buffer_data(data) + 1, gyre_buffer_size(data) - 1);
    write_count += !gyre_context_write_message(
        context, gyre_message_of(&gyre_buffer_type, remainder), on_written, nullptr);
}

static void send_file(gyre_context *context) {
    write_count +=
        !gyre_channel_write_file(gyre_context_channel(context), create_pattern_file(REPLY_SIZE),
                                 REQUEST_SIZE, REPLY_SIZE - REQUEST_SIZE, on_written, nullptr);
}

static int set_up_channel(gyre_channel *channel, void *arg) {
    static const gyre_handler splitter = {.read = split_in_half};
    static const gyre_handler responder = {.read = echo_as_bytes_and_buffer,
                                           .input_ended = send_file};
    gyre_address address = {};
    gyre_future *closed = nullptr;
    int error = gyre_channel_closed(channel, &closed);
    gyre_future_release(closed);
    if (!error) error = gyre_channel_set_addresses(channel, &address, &address);
    if (!error) error = gyre_pipeline_add(channel, &splitter, arg);
    return error ? error : gyre_pipeline_add(channel, &responder, arg);
}

/* Returns whether the client got the whole reply. */
static bool run_exchange(loop_fixture *fixture, const gyre_server *server) {
    peer_socket client = connect_to(server);
    assert_true(peer_send_pattern(&client, REQUEST_SIZE));
    peer_shutdown_output(&client);
    /* Advances the clock, in case the server is in a backoff. */
    run_until(fixture, (advance_clock(fixture, GYRE_US(10)), peer_read_to_eof(&client)));
    peer_close(&client);
    /* A truncated reply must end with a reset and not with an EOF. */
    assert_true(client.received == REPLY_SIZE || client.end == -ECONNRESET);
    return client.received == REPLY_SIZE;
}

static bool run_with_failing_allocation(long allocation_index) {
    void *state = nullptr;
    assert_ok(setup_loop_fixture(&state));
    loop_fixture *fixture = state;
    gyre_server *server = nullptr;
    gyre_server_options options = {.loop = start_manual_loop(fixture, (gyre_loop_options){}),
                                   .address = "127.0.0.1:0"};
    fixture->heap.fail_in = allocation_index;
    int error =
        gyre_server_new(&options, &(gyre_channel_options){.setup = set_up_channel}, &server);
    assert_status(error, fixture->heap.failures ? -ENOMEM : 0);
    if (!error && !run_exchange(fixture, server)) {
        assert_int_equal(fixture->heap.failures, 1);
        assert_true(run_exchange(fixture, server));
    }
    gyre_server_free(server);
    run_until_idle(fixture);
    bool has_failed = fixture->heap.failures;
    teardown_loop_fixture(&state);
    assert_int_equal(completion_count, write_count);
    return has_failed;
}

static void an_allocation_failure_closes_at_most_one_connection(void **) {
    long allocation_index = 1;
    while (run_with_failing_allocation(allocation_index)) allocation_index++;
    assert_true(allocation_index > 15);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_allocation_failure_closes_at_most_one_connection)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
