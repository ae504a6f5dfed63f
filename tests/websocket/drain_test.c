/* Messages that arrive during a drain. */
#include "websocket/endpoint.h"

static void messages_are_delivered_until_the_peers_close(void **) {
    for (int is_client = 0; is_client < 2; is_client++) {
        ws_endpoint_open(is_client, (gyre_websocket_options){});
        feed_frames(FRAME(FIN | TEXT, "a"));
        gyre_test_channel_drain(endpoint.test);
        assert_sent("text a|close 1001|");
        feed_frames(FRAME(FIN | TEXT, "b"), FRAME(TEXT, "c"));
        feed_frames(FRAME(FIN, "d"), FRAME(CLOSE, NORMAL_CLOSE_CODE));
        assert_string_equal(endpoint.received_events, "text a|text b|text cd|closing|");
        assert_sent("");
        assert_ok(ws_end_input_and_get_status());
    }
}

static void messages_that_have_arrived_are_answered_first(void **) {
    open_server(0);
    gyre_channel_pause(endpoint.channel);
    for (int i = 0; i < 8; i++) feed_frames(FRAME(FIN | TEXT, "a"));
    gyre_test_channel_drain(endpoint.test);
    gyre_channel_resume(endpoint.channel);
    assert_sent("text a|text a|text a|text a|text a|text a|text a|text a|close 1001|");
}

static void a_long_pause_loses_no_message_and_does_not_delay_the_close(void **) {
    open_server(0);
    gyre_channel_pause(endpoint.channel);
    feed_frames(FRAME(FIN | TEXT, "a"));
    gyre_test_channel_drain(endpoint.test);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(20));
    assert_sent("close 1001|");
    feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
    gyre_channel_resume(endpoint.channel);
    assert_ok(ws_end_input_and_get_status());
    assert_string_equal(endpoint.received_events, "text a|closing|");
}

static void a_hold_delays_the_close(void **) {
    open_server(0);
    feed_frames(FRAME(PONG, ""));
    gyre_channel_hold(endpoint.channel);
    gyre_test_channel_drain(endpoint.test);
    assert_sent("");
    assert_ok(gyre_websocket_send(endpoint.channel, GYRE_WEBSOCKET_TEXT, "a", 1));
    gyre_channel_unhold(endpoint.channel);
    assert_sent("text a|close 1001|");
}

static void a_peer_that_is_always_within_a_message_still_gets_the_close(void **) {
    open_server(0);
    endpoint.is_echo_disabled = true;
    feed_frames(FRAME(TEXT, "a"));
    gyre_test_channel_drain(endpoint.test);
    for (int i = 0; i < 3; i++) {
        gyre_test_channel_advance(endpoint.test, GYRE_MS(400));
        feed_frames(FRAME(FIN, ""), FRAME(TEXT, "a"));
    }
    assert_sent("close 1001|");
}

static void a_slow_message_extends_the_close_timeout(void **) {
    open_server(0);
    feed_frames(FRAME(PONG, ""));
    gyre_test_channel_drain(endpoint.test);
    assert_sent("close 1001|");
    feed_frames(FRAME(TEXT, "a"));
    for (int i = 0; i < 4; i++) {
        gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(4));
        feed_frames(FRAME(CONTINUATION, "b"));
    }
    feed_frames(FRAME(FIN, ""), FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_string_equal(endpoint.received_events, "pong|text abbbb|closing|");
    assert_ok(ws_end_input_and_get_status());
}

static void a_peer_that_ignores_the_close_times_out(void **) {
    open_server(0);
    feed_frames(FRAME(PONG, ""));
    gyre_test_channel_drain(endpoint.test);
    for (int i = 0; i < 6; i++) {
        gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(1));
        feed_frames(FRAME(FIN | TEXT, "a"));
    }
    assert_output_ended();
    assert_status(ws_end_input_and_get_status(), GYRE_EHANDSHAKETIMEOUT);
}

int main() {
    const struct CMUnitTest tests[] = {
        endpoint_test(messages_are_delivered_until_the_peers_close),
        endpoint_test(messages_that_have_arrived_are_answered_first),
        endpoint_test(a_long_pause_loses_no_message_and_does_not_delay_the_close),
        endpoint_test(a_hold_delays_the_close),
        endpoint_test(a_peer_that_is_always_within_a_message_still_gets_the_close),
        endpoint_test(a_slow_message_extends_the_close_timeout),
        endpoint_test(a_peer_that_ignores_the_close_times_out),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
