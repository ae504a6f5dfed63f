/* Framing, fragments, text and the message limit. */
#include "support/peer_socket.h"
#include "websocket/endpoint.h"

static void messages_and_pings_are_answered_in_order(void **) {
    assert_response("text a|binary \xff|pong p|text|pong|", FRAME(FIN | TEXT, "a"),
                    FRAME(FIN | BINARY, "\xff"), FRAME(PING, "p"), FRAME(FIN | TEXT, ""),
                    FRAME(PONG, "unasked"), FRAME(PING, ""));
}

static void sizes_around_each_length_encoding_are_echoed(void **) {
    static const size_t sizes[] = {0, 1, 125, 126, 127, 128, 65535, 65536, 200000};
    static uint8_t bytes[200000];
    fill_pattern(bytes, 0, sizeof bytes);
    for (size_t i = 0; i < 4 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 4], chunk_size = i & 2 ? 997 : SIZE_MAX;
        ws_endpoint_open(i & 1, (gyre_websocket_options){});
        gyre_buffer *input = ws_encode_frames((ws_frame[]){{FIN | BINARY, bytes, size}, {}});
        for (gyre_cursor cursor = gyre_buffer_cursor(input); cursor.left;) {
            size_t chunk = cursor.left < chunk_size ? cursor.left : chunk_size;
            gyre_test_channel_feed(endpoint.test, gyre_cursor_bytes(&cursor, chunk), chunk);
        }
        gyre_buffer_release(input);
        ws_frame echo = ws_take_sent_frame();
        assert_int_equal(echo.first_byte, FIN | BINARY);
        assert_int_equal(echo.size, size);
        assert_true(matches_pattern(echo.payload, 0, size));
    }
}

static void reserved_bits_and_opcodes_are_protocol_errors(void **) {
    for (int first_byte = 0; first_byte < 256; first_byte++) {
        if ((first_byte & ~FIN) == TEXT || (first_byte & ~FIN) == BINARY) continue;
        if (first_byte >= CLOSE && first_byte <= PONG) continue;
        open_server(0);
        feed_frames(FRAME(FIN | TEXT, "a"), {first_byte, "", 0}, FRAME(PING, ""));
        assert_sent("text a|close 1002|");
        assert_output_ended();
        assert_status(ws_end_input_and_get_status(), GYRE_EMALFORMED);
    }
}

static void a_control_frame_is_limited_to_125_bytes(void **) {
    static const char zeroes[126];
    open_server(0);
    feed_frames({PING, zeroes, 125});
    assert_int_equal(ws_take_sent_frame().size, 125);
    feed_frames({PING, zeroes, 126});
    assert_sent("close 1002|");
}

static void a_size_must_be_in_its_shortest_form_and_below_2_to_the_63(void **) {
    static const uint8_t headers[][10] = {
        {0x82, 126, 0, 125}, {0x82, 127, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, {0x82, 127, 0x80}};
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        open_client(0);
        gyre_test_channel_feed(endpoint.test, headers[i], sizeof headers[i]);
        assert_sent("close 1002|");
    }
}

static void only_a_client_masks(void **) {
    for (int is_client = 0; is_client < 2; is_client++) {
        ws_endpoint_open(is_client, (gyre_websocket_options){});
        gyre_buffer *input = gyre_buffer_new(nullptr, 0);
        ws_append_frame(input, (ws_frame)FRAME(FIN | TEXT, "a"), is_client);
        gyre_test_channel_feed_buffer(endpoint.test, input);
        assert_sent("close 1002|");
    }
}

static void shared_input_is_not_unmasked_in_place(void **) {
    open_server(0);
    gyre_buffer *input = ws_encode_frames((ws_frame[]){FRAME(FIN | TEXT, "a"), {}});
    uint8_t masked_byte = gyre_buffer_data(input)[6];
    gyre_test_channel_feed_buffer(endpoint.test, gyre_buffer_retain(input));
    assert_sent("text a|");
    assert_int_equal(gyre_buffer_data(input)[6], masked_byte);
    gyre_buffer_release(input);
}

static void fragments_are_joined_around_control_frames(void **) {
    assert_response("pong 1|pong 2|text abcde|binary|", FRAME(TEXT, "ab"), FRAME(PING, "1"),
                    FRAME(CONTINUATION, ""), FRAME(CONTINUATION, "c"), FRAME(PING, "2"),
                    FRAME(FIN, "de"), FRAME(BINARY, ""), FRAME(FIN, ""));
    assert_response("close 1000|", FRAME(TEXT, "ab"), FRAME(CLOSE, NORMAL_CLOSE_CODE),
                    FRAME(FIN, "c"));
    assert_ok(ws_end_input_and_get_status());
}

static void fragments_out_of_sequence_are_protocol_errors(void **) {
    assert_response("close 1002|", FRAME(TEXT, "a"), FRAME(FIN | TEXT, "b"));
    assert_response("text ab|close 1002|", FRAME(TEXT, "a"), FRAME(FIN, "b"), FRAME(FIN, "c"));
}

static void a_character_may_span_fragments_but_not_messages(void **) {
    assert_response("text \xf0\x9f\x8c\x80|", FRAME(TEXT, "\xf0"), FRAME(CONTINUATION, "\x9f\x8c"),
                    FRAME(FIN, "\x80"));
    assert_response("close 1007|", FRAME(FIN | TEXT, "\xc3"), FRAME(FIN | TEXT, "\xa9"));
}

static void invalid_utf8_fails_at_the_first_invalid_byte(void **) {
    assert_response("close 1007|", FRAME(TEXT, "a\xf4"), FRAME(CONTINUATION, "\x90"));
    open_client(0);
    gyre_test_channel_feed_text(endpoint.test, "\x81\x20ok\xed");
    assert_sent("");
    gyre_test_channel_feed_text(endpoint.test, "\xa0");
    assert_sent("close 1007|");
    assert_status(ws_end_input_and_get_status(), GYRE_EMALFORMED);
}

static void the_limit_counts_all_fragments(void **) {
    const gyre_websocket_options options = {.max_message = 4};
    assert_response_with_options(options, "text abcd|close 1009|", FRAME(FIN | TEXT, "abcd"),
                                 FRAME(FIN | TEXT, "abcde"));
    assert_response_with_options(options, "text abcd|close 1009|", FRAME(TEXT, "ab"),
                                 FRAME(FIN, "cd"), FRAME(TEXT, "ab"), FRAME(CONTINUATION, "cde"));
    assert_status(ws_end_input_and_get_status(), GYRE_EFRAMETOOLARGE);
}

static void a_header_allocates_nothing_and_is_rejected_above_16_mib(void **) {
    for (uint8_t excess = 0; excess < 2; excess++) {
        open_client(0);
        long initial_bytes = endpoint.heap.live_bytes;
        gyre_test_channel_feed(endpoint.test,
                               (uint8_t[]){0x82, 127, 0, 0, 0, 0, 1, 0, 0, excess, 1}, 11);
        assert_sent(excess ? "close 1009|" : "");
        assert_true(endpoint.heap.live_bytes - initial_bytes < 1 << 20);
    }
}

static void the_largest_message_can_be_echoed_with_the_defaults(void **) {
    static const uint8_t header[14] = {0x82, 0xff, 0, 0, 0, 0, 1};
    static uint8_t chunk[1 << 16];
    open_server(0);
    gyre_test_channel_feed(endpoint.test, header, sizeof header);
    for (int i = 0; i < 256; i++) gyre_test_channel_feed(endpoint.test, chunk, sizeof chunk);
    size_t size = 0;
    gyre_test_channel_output(endpoint.test, &size);
    assert_int_equal(size, 10 + (16 << 20));
}

static void input_that_ends_within_a_message_is_truncated(void **) {
    open_server(0);
    feed_frames(FRAME(TEXT, "a"));
    assert_status(ws_end_input_and_get_status(), GYRE_ETRUNCATED);
    assert_string_equal(endpoint.received_events, "");
}

static void a_pause_delays_messages(void **) {
    open_server(0);
    gyre_context_pause(endpoint.application_context);
    feed_frames(FRAME(FIN | TEXT, "a"), FRAME(PONG, "b"), FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_sent("");
    gyre_context_resume(endpoint.application_context);
    assert_sent("text a|close 1000|");
    assert_string_equal(endpoint.received_events, "text a|pong b|closing|");
}

int main() {
    const struct CMUnitTest tests[] = {
        endpoint_test(messages_and_pings_are_answered_in_order),
        endpoint_test(sizes_around_each_length_encoding_are_echoed),
        endpoint_test(reserved_bits_and_opcodes_are_protocol_errors),
        endpoint_test(a_control_frame_is_limited_to_125_bytes),
        endpoint_test(a_size_must_be_in_its_shortest_form_and_below_2_to_the_63),
        endpoint_test(only_a_client_masks),
        endpoint_test(shared_input_is_not_unmasked_in_place),
        endpoint_test(fragments_are_joined_around_control_frames),
        endpoint_test(fragments_out_of_sequence_are_protocol_errors),
        endpoint_test(a_character_may_span_fragments_but_not_messages),
        endpoint_test(invalid_utf8_fails_at_the_first_invalid_byte),
        endpoint_test(the_limit_counts_all_fragments),
        endpoint_test(a_header_allocates_nothing_and_is_rejected_above_16_mib),
        endpoint_test(the_largest_message_can_be_echoed_with_the_defaults),
        endpoint_test(input_that_ends_within_a_message_is_truncated),
        endpoint_test(a_pause_delays_messages),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
