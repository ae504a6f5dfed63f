/* Reply deadlines while output is blocked, and output that cannot be framed. */
#include "support/peer_socket.h"
#include "websocket/endpoint.h"
#include <gyre/file_region.h>

static void an_unsent_ping_does_not_time_out(void **) {
    open_server(.ping_interval = GYRE_SECONDS(1));
    gyre_test_channel_accept(endpoint.test, 0);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(10));
    assert_true(gyre_channel_is_open(endpoint.channel));
    gyre_test_channel_accept(endpoint.test, SIZE_MAX);
    assert_sent("ping|");
}

static void the_close_timeout_starts_when_the_close_is_sent(void **) {
    open_server(.close_timeout = GYRE_SECONDS(1));
    gyre_test_channel_accept(endpoint.test, 0);
    gyre_channel_close(endpoint.channel);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(10));
    gyre_test_channel_accept(endpoint.test, SIZE_MAX);
    assert_sent("close 1000|");
    feed_frames(FRAME(CLOSE, NORMAL_CLOSE_CODE));
    assert_ok(ws_end_input_and_get_status());
}

static void a_reader_gets_time_for_its_receive_buffer(void **) {
    static const char zeroes[10000];
    open_server(.ping_interval = GYRE_SECONDS(1));
    gyre_test_channel_accept(endpoint.test, 0);
    assert_ok(gyre_channel_write(endpoint.channel, zeroes, sizeof zeroes));
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(10));
    gyre_test_channel_accept(endpoint.test, SIZE_MAX);
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(8));
    assert_sent("binary |ping|");
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(8));
    assert_status(ws_end_input_and_get_status(), GYRE_EREADTIMEOUT);
}

static void a_small_backlog_that_shrinks_is_progress(void **) {
    static const char zeroes[2000];
    open_server(.ping_interval = GYRE_SECONDS(1));
    gyre_test_channel_accept(endpoint.test, 0);
    assert_ok(gyre_channel_write(endpoint.channel, zeroes, sizeof zeroes));
    for (int i = 0; i < 10; i++) {
        gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(20));
        gyre_test_channel_accept(endpoint.test, 100);
    }
    assert_true(gyre_channel_is_open(endpoint.channel));
}

static void a_file_region_is_rejected(void **) {
    open_server(0);
    assert_status(
        gyre_channel_write_file(endpoint.channel, create_pattern_file(8), 0, 8, nullptr, nullptr),
        GYRE_EUNHANDLED);
    assert_status(ws_end_input_and_get_status(), GYRE_EUNHANDLED);
}

int main() {
    const struct CMUnitTest tests[] = {
        endpoint_test(an_unsent_ping_does_not_time_out),
        endpoint_test(the_close_timeout_starts_when_the_close_is_sent),
        endpoint_test(a_reader_gets_time_for_its_receive_buffer),
        endpoint_test(a_small_backlog_that_shrinks_is_progress),
        endpoint_test(a_file_region_is_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
