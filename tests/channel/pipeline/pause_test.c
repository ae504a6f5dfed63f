/* Pauses, and changing decoders while input is being delivered. */
#include "support/test_connection.h"

/* Splits its input into frames of `*arg` bytes. It ignores pauses, so the pipeline must buffer the
 * frames. After its removal, it passes on the remaining bytes in one buffer. */
static void split_frames(gyre_context *context, gyre_buffer *data) {
    size_t size = gyre_buffer_size(data), frame_size = *(const size_t *)gyre_context_arg(context);
    for (size_t offset = 0; offset < size; offset += frame_size) {
        if (gyre_context_is_removed(context) || frame_size > size - offset)
            frame_size = size - offset;
        gyre_context_emit(context, gyre_message_of(&gyre_buffer_type,
                                                   gyre_buffer_slice(data, offset, frame_size)));
    }
}

static const gyre_handler splitter = {.name = "splitter", .read = split_frames};
static size_t one_byte = 1, two_bytes = 2, three_bytes = 3;

static int add_splitter(gyre_channel *channel, void *frame_size) {
    return gyre_pipeline_add(channel, &splitter, frame_size);
}

static void pause_context(test_connection *connection, gyre_buffer *) {
    gyre_context_pause(connection->context);
}

static void pause_channel(test_connection *connection, gyre_buffer *) {
    gyre_channel_pause(connection->channel);
}

static void assert_one_frame_for_each_resume(test_connection *connection) {
    open_unix_connection(connection,
                         (gyre_channel_options){.setup = add_splitter, .arg = &two_bytes});
    assert_true(peer_send_pattern(&connection->peer, 200));
    peer_shutdown_output(&connection->peer);
    for (long frame_count = 1; frame_count <= 100; frame_count++) {
        run_until_idle(connection->fixture);
        assert_int_equal(connection->reads, frame_count);
        assert_string_equal(connection->events, "active");
        gyre_context_resume(connection->context);
        gyre_channel_resume(connection->channel);
        assert_int_equal(connection->reads, frame_count);
    }
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    assert_string_equal(connection->events, "active ended closed");
}

static void a_handlers_pause_stops_frames_at_once(void **state) {
    ((test_connection *)*state)->on_read = pause_context;
    assert_one_frame_for_each_resume(*state);
}

static void a_channels_pause_stops_frames_at_once(void **state) {
    ((test_connection *)*state)->on_read = pause_channel;
    assert_one_frame_for_each_resume(*state);
}

static void pauses_of_different_owners_are_independent(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection,
                         (gyre_channel_options){.setup = add_splitter, .arg = &one_byte});
    gyre_context *first = gyre_pipeline_find(connection->channel, &splitter);
    gyre_context_pause(first);
    gyre_context_pause(connection->context);
    gyre_channel_pause(connection->channel);
    peer_send_text(&connection->peer, "ab");
    gyre_channel_resume(connection->channel);
    gyre_context_resume(connection->context);
    run_until_idle(connection->fixture);
    assert_true(gyre_context_is_paused(first));
    assert_int_equal(connection->reads, 0);
    gyre_context_remove(first);
    run_until(connection->fixture, connection->reads);
    assert_string_equal(connection->input, "ab|");
}

static void a_paused_channel_whose_peer_has_reset_is_idle(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){});
    gyre_channel_pause(connection->channel);
    run_until_idle(connection->fixture);
    peer_reset(&connection->peer);
    run_until_idle(connection->fixture);
    assert_sleeps(connection->fixture);
    gyre_channel_resume(connection->channel);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
}

static void replace_splitter(test_connection *connection, gyre_buffer *) {
    connection->on_read = nullptr;
    gyre_pipeline_insert(connection->channel, GYRE_PLACE_INSTEAD,
                         gyre_pipeline_find(connection->channel, &splitter), &splitter, &two_bytes,
                         nullptr);
}

static void a_new_decoder_gets_exactly_the_remaining_bytes(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection,
                         (gyre_channel_options){.setup = add_splitter, .arg = &three_bytes});
    connection->on_read = replace_splitter;
    peer_send_text(&connection->peer, "abcdefghi");
    run_until(connection->fixture, connection->bytes_read == 9);
    assert_string_equal(connection->input, "abc|de|fg|hi|");
}

static void what_a_replaced_handler_had_passed_on_is_not_decoded_twice(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection,
                         (gyre_channel_options){.setup = add_splitter, .arg = &three_bytes});
    connection->on_read = pause_context;
    peer_send_text(&connection->peer, "abcdefghi");
    run_until(connection->fixture, connection->reads);
    replace_splitter(connection, nullptr);
    peer_send_text(&connection->peer, "jklm");
    gyre_context_resume(connection->context);
    run_until(connection->fixture, connection->bytes_read == 13);
    assert_string_equal(connection->input, "abc|def|ghi|jk|lm|");
}

static void queued_output_stops_reading_only_if_asked(void **state) {
    enum { TOTAL = 6 << 20, LIMIT = 100000, MAX_READ_SIZE = 1 << 20 };
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.pause_reading_above = LIMIT});
    connection->on_read = echo_input;
    for (int i = 0; i < 50; i++) {
        assert_false(peer_send_pattern(&connection->peer, TOTAL));
        run_until_idle(connection->fixture);
    }
    assert_in_range(gyre_channel_queued(connection->channel), LIMIT, LIMIT + MAX_READ_SIZE);
    run_until(connection->fixture, (peer_send_pattern(&connection->peer, TOTAL),
                                    peer_receive_pattern(&connection->peer, TOTAL)));
    finish_connection(connection);

    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = echo_input;
    run_until(connection->fixture,
              peer_send_pattern(&connection->peer, TOTAL) && connection->bytes_read == TOTAL);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(a_handlers_pause_stops_frames_at_once),
        connection_test(a_channels_pause_stops_frames_at_once),
        connection_test(pauses_of_different_owners_are_independent),
        connection_test(a_paused_channel_whose_peer_has_reset_is_idle),
        connection_test(a_new_decoder_gets_exactly_the_remaining_bytes),
        connection_test(what_a_replaced_handler_had_passed_on_is_not_decoded_twice),
        connection_test(queued_output_stops_reading_only_if_asked),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
