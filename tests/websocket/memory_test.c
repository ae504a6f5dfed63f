/* The memory budget, and the deadline of an unfinished message. */
#include "websocket/compressed_frames.h"

#define COMPRESSIBLE_TEXT "long enough for compression to be worth it"

static uint64_t get_used_bytes() {
    gyre_memory_budget_stats stats;
    gyre_test_channel_run(endpoint.test);
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes;
}

static int restore_budget(void **state) {
    gyre_memory_budget_set_limit(0);
    return ws_endpoint_teardown(state);
}

#define budget_test(function) cmocka_unit_test_teardown(function, restore_budget)

static void an_unfinished_message_counts_until_it_is_delivered(void **) {
    static const char zeroes[100000];
    open_server(0);
    endpoint.is_echo_disabled = true;
    feed_frames({BINARY, zeroes, sizeof zeroes});
    assert_in_range(get_used_bytes(), sizeof zeroes, 2 * sizeof zeroes);
    feed_frames(FRAME(FIN, ""));
    assert_int_equal(get_used_bytes(), 0);
}

static void zlib_state_counts_while_it_is_kept(void **) {
    open_server(.compress = true);
    endpoint.is_echo_disabled = true;
    feed_frames(ws_compress_zeroes(100, true));
    assert_in_range(get_used_bytes(), 32 << 10, 64 << 10);
    assert_ok(gyre_channel_write(endpoint.channel, COMPRESSIBLE_TEXT, strlen(COMPRESSIBLE_TEXT)));
    assert_in_range(get_used_bytes(), 256 << 10, 512 << 10);
    feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_int_equal(get_used_bytes(), 0);

    open_server(.compress = true, .no_context_takeover = true, .peer_no_context_takeover = true);
    feed_frames(ws_compress_zeroes(100, true));
    assert_int_equal(get_used_bytes(), 0);
}

static void the_deflater_is_not_kept_above_half_of_the_budget(void **) {
    assert_ok(gyre_memory_budget_set_limit(1 << 20));
    open_server(.compress = true);
    assert_ok(gyre_context_count_buffered(endpoint.application_context, 600 << 10));
    z_stream zlib = {};
    assert_ok(inflateInit2(&zlib, -15));
    for (int i = 0; i < 2; i++) {
        assert_int_equal(get_used_bytes(), 600 << 10);
        assert_ok(
            gyre_channel_write(endpoint.channel, COMPRESSIBLE_TEXT, strlen(COMPRESSIBLE_TEXT)));
        ws_frame message = ws_take_sent_frame();
        char text[64] = "";
        zlib.next_out = (uint8_t *)text;
        zlib.avail_out = sizeof text;
        zlib.next_in = message.payload;
        zlib.avail_in = (uInt)message.size;
        assert_ok(inflate(&zlib, Z_SYNC_FLUSH));
        zlib.next_in = (const uint8_t *)"\0\0\xff\xff";
        zlib.avail_in = 4;
        assert_ok(inflate(&zlib, Z_SYNC_FLUSH));
        assert_string_equal(text, COMPRESSIBLE_TEXT);
    }
    inflateEnd(&zlib);
}

static void exceeding_the_budget_frees_the_message_and_sends_1013(void **) {
    assert_ok(gyre_memory_budget_set_limit(1 << 20));
    for (int is_client = 0; is_client < 2; is_client++) {
        ws_endpoint_open(is_client, deflate_options);
        feed_frames(ws_compress_zeroes(2 << 20, false));
        assert_sent("close 1013|");
        assert_output_ended();
        assert_int_equal(get_used_bytes(), 0);
        assert_in_range(endpoint.heap.live_bytes, 0, 1 << 20);
        assert_status(ws_end_input_and_get_status(), GYRE_EMEMORYBUDGET);
    }
}

static void a_message_above_its_limit_is_freed_before_the_linger(void **) {
    open_server(.compress = true, .max_message = 2 << 20);
    feed_frames(ws_compress_zeroes(3 << 20, false));
    assert_sent("close 1009|");
    assert_in_range(endpoint.heap.live_bytes, 0, 1 << 20);
}

static void only_growth_restarts_the_message_timeout(void **) {
    const ws_frame empty_block = FRAME(CONTINUATION, "\0\0\0\xff\xff");
    const ws_frame fillers[] = {FRAME(PING, ""), FRAME(PONG, ""), FRAME(CONTINUATION, ""),
                                empty_block};
    for (size_t i = 0; i < COUNT_OF(fillers); i++) {
        open_server(.compress = true, .ping_interval = GYRE_SECONDS(20));
        feed_frames(ws_compress_zeroes(100, false));
        for (int seconds = 10; seconds < 60; seconds += 10) {
            gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(10));
            feed_frames(fillers[i]);
        }
        assert_output_open();
        gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(11));
        assert_non_null(strstr(ws_describe_sent_frames(), "close 1008|"));
        assert_int_equal(get_used_bytes(), 0);
        assert_status(ws_end_input_and_get_status(), GYRE_EFRAMETIMEOUT);
    }
}

static void a_partial_header_times_out(void **) {
    open_server(.message_timeout = GYRE_SECONDS(2));
    gyre_test_channel_feed_text(endpoint.test, "\x81");
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(3));
    assert_sent("close 1008|");
}

static void growth_pauses_and_idle_time_do_not_time_out(void **) {
    open_server(0);
    feed_frames(FRAME(TEXT, "a"));
    for (int i = 0; i < 3; i++) {
        gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(50));
        feed_frames(FRAME(CONTINUATION, "b"));
    }
    gyre_channel_pause(endpoint.channel);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(500));
    gyre_channel_resume(endpoint.channel);
    feed_frames(FRAME(FIN, ""));
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(500));
    assert_sent("text abbb|");
}

static void the_message_timeout_can_be_turned_off(void **) {
    open_server(.message_timeout = GYRE_FOREVER);
    feed_frames(FRAME(TEXT, "a"));
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(500));
    feed_frames(FRAME(FIN, "b"));
    assert_sent("text ab|");
}

int main() {
    const struct CMUnitTest tests[] = {
        budget_test(an_unfinished_message_counts_until_it_is_delivered),
        budget_test(zlib_state_counts_while_it_is_kept),
        budget_test(the_deflater_is_not_kept_above_half_of_the_budget),
        budget_test(exceeding_the_budget_frees_the_message_and_sends_1013),
        budget_test(a_message_above_its_limit_is_freed_before_the_linger),
        budget_test(only_growth_restarts_the_message_timeout),
        budget_test(a_partial_header_times_out),
        budget_test(growth_pauses_and_idle_time_do_not_time_out),
        budget_test(the_message_timeout_can_be_turned_off),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
