/* Pings, the closing handshake and drains. */
#include "websocket/endpoint.h"

static void a_close_is_answered_and_later_frames_are_ignored(void **) {
    assert_response("close|", FRAME(CLOSE, ""), FRAME(PING, ""));
    assert_ok(ws_end_input_and_get_status());
    assert_int_equal(endpoint.close_code, GYRE_WEBSOCKET_NO_CODE);
    assert_response("close 1000|", FRAME(CLOSE, NORMAL_CLOSE_CODE "ok"), FRAME(FIN | TEXT, "a"),
                    FRAME(3, ""));
    assert_string_equal(endpoint.received_events, "closing ok|");
    assert_output_ended();
    assert_ok(ws_end_input_and_get_status());
}

static void only_codes_that_may_be_sent_are_accepted(void **) {
    static const int valid_codes[] = {1000, 1001, 1002, 1003, 1007, 1011, 1014, 3000, 4999};
    static const int invalid_codes[] = {0, 999, 1004, 1005, 1006, 1015, 1016, 2999, 5000, 65535};
    for (size_t i = 0; i < COUNT_OF(valid_codes) + COUNT_OF(invalid_codes); i++) {
        bool is_valid = i < COUNT_OF(valid_codes);
        int code = is_valid ? valid_codes[i] : invalid_codes[i - COUNT_OF(valid_codes)];
        char expected[32];
        (void)snprintf(expected, sizeof expected, "close %d|", is_valid ? code : 1002);
        open_server(0);
        if (!is_valid)
            assert_status(gyre_websocket_close(endpoint.channel, code, nullptr), -EINVAL);
        feed_frames({CLOSE, (uint8_t[]){(uint8_t)(code >> 8), (uint8_t)code}, 2});
        assert_sent(expected);
        assert_status(ws_end_input_and_get_status(), is_valid ? 0 : GYRE_EMALFORMED);
        assert_int_equal(endpoint.close_code, is_valid ? code : GYRE_WEBSOCKET_NO_CLOSE);
    }
}

static void a_truncated_code_or_an_invalid_reason_fails(void **) {
    assert_response("close 1002|", FRAME(CLOSE, "\x03"));
    assert_response("close 1007|", FRAME(CLOSE, NORMAL_CLOSE_CODE "\xc3"));
}

static void a_local_close_waits_for_the_peers_close(void **) {
    open_server(0);
    assert_ok(gyre_websocket_close(endpoint.channel, 4000, "bye"));
    assert_status(gyre_websocket_send(endpoint.channel, GYRE_WEBSOCKET_TEXT, "a", 1), GYRE_ECLOSED);
    feed_frames(FRAME(FIN | TEXT, "late"), FRAME(PING, ""));
    assert_sent("close 4000 bye|");
    assert_output_open();
    feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_sent("");
    assert_output_ended();
    assert_ok(ws_end_input_and_get_status());
    assert_int_equal(endpoint.close_code, 1000);
}

static void a_pause_does_not_delay_a_close(void **) {
    open_server(0);
    gyre_context_pause(endpoint.application_context);
    feed_frames(FRAME(FIN | TEXT, "a"), FRAME(CLOSE, NORMAL_CLOSE_CODE));
    gyre_channel_close(endpoint.channel);
    assert_sent("close 1000|");
    assert_output_ended();
    assert_ok(ws_end_input_and_get_status());
}

static void an_unanswered_close_times_out_whatever_else_arrives(void **) {
    open_server(.ping_interval = GYRE_SECONDS(1));
    gyre_channel_close(endpoint.channel);
    assert_sent("close 1000|");
    gyre_test_channel_advance(endpoint.test, GYRE_MS(4900));
    feed_frames(FRAME(PING, ""), FRAME(TEXT, "a"));
    assert_output_open();
    gyre_test_channel_advance(endpoint.test, GYRE_MS(200));
    assert_sent("");
    assert_output_ended();
    assert_status(ws_end_input_and_get_status(), GYRE_EHANDSHAKETIMEOUT);
}

static void a_close_can_wait_forever(void **) {
    open_server(.close_timeout = GYRE_FOREVER);
    gyre_channel_close(endpoint.channel);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(3600));
    assert_sent("close 1000|");
    assert_output_open();
}

static void a_client_waits_for_the_servers_eof_until_the_close_timeout(void **) {
    open_client(0);
    feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_sent("close 1000|");
    assert_output_open();
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(6));
    assert_output_ended();
    assert_ok(ws_end_input_and_get_status());
}

static void no_close_is_sent_after_eof_without_a_close(void **) {
    open_server(0);
    assert_ok(ws_end_input_and_get_status());
    assert_sent("");
    assert_int_equal(endpoint.close_code, GYRE_WEBSOCKET_NO_CLOSE);
}

static void a_drain_finishes_the_message_and_sends_1001(void **) {
    open_server(0);
    feed_frames(FRAME(TEXT, "a"));
    gyre_test_channel_drain(endpoint.test);
    feed_frames(FRAME(PING, ""));
    assert_sent("pong|");
    feed_frames(FRAME(FIN, "b"));
    assert_sent("text ab|close 1001|");
    feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_ok(ws_end_input_and_get_status());
}

static void an_unanswered_keep_alive_ping_times_out(void **) {
    open_server(.ping_interval = GYRE_SECONDS(10));
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(11));
    assert_sent("ping|");
    feed_frames(FRAME(PONG, ""));
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(10));
    assert_sent("ping|");
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(10));
    assert_sent("close 1011|");
    assert_status(ws_end_input_and_get_status(), GYRE_EREADTIMEOUT);
}

static void a_pause_by_a_later_handler_does_not_fail_the_keep_alive(void **) {
    open_server(.ping_interval = GYRE_SECONDS(10));
    gyre_context_pause(endpoint.application_context);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(35));
    assert_sent("ping|ping|ping|");
}

static void a_pause_by_an_earlier_handler_does_not_fail_the_keep_alive(void **) {
    static const gyre_handler limiter = {.name = "limiter"};
    gyre_context *earlier_context = nullptr;
    open_server(.ping_interval = GYRE_SECONDS(10));
    assert_ok(gyre_pipeline_insert(endpoint.channel, GYRE_PLACE_FIRST, nullptr, &limiter, nullptr,
                                   &earlier_context));
    gyre_context_pause(earlier_context);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(35));
    assert_sent("ping|ping|ping|");
}

static void pongs_do_not_accumulate_for_a_peer_that_does_not_read(void **) {
    static const char zeroes[200000];
    open_server(0);
    gyre_test_channel_accept(endpoint.test, 0);
    assert_ok(gyre_websocket_send(endpoint.channel, GYRE_WEBSOCKET_BINARY, zeroes, sizeof zeroes));
    feed_frames(FRAME(PING, "1"), FRAME(PING, "2"), FRAME(PING, "3"), FRAME(PING, "4"));
    gyre_test_channel_accept(endpoint.test, SIZE_MAX);
    assert_sent("binary |pong 1|pong 4|");
}

int main() {
    const struct CMUnitTest tests[] = {
        endpoint_test(a_close_is_answered_and_later_frames_are_ignored),
        endpoint_test(only_codes_that_may_be_sent_are_accepted),
        endpoint_test(a_truncated_code_or_an_invalid_reason_fails),
        endpoint_test(a_local_close_waits_for_the_peers_close),
        endpoint_test(a_pause_does_not_delay_a_close),
        endpoint_test(an_unanswered_close_times_out_whatever_else_arrives),
        endpoint_test(a_close_can_wait_forever),
        endpoint_test(a_client_waits_for_the_servers_eof_until_the_close_timeout),
        endpoint_test(no_close_is_sent_after_eof_without_a_close),
        endpoint_test(a_drain_finishes_the_message_and_sends_1001),
        endpoint_test(an_unanswered_keep_alive_ping_times_out),
        endpoint_test(a_pause_by_a_later_handler_does_not_fail_the_keep_alive),
        endpoint_test(a_pause_by_an_earlier_handler_does_not_fail_the_keep_alive),
        endpoint_test(pongs_do_not_accumulate_for_a_peer_that_does_not_read),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
