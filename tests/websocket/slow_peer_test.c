/* Timeouts and errors on real sockets: slow readers, a late loop, and a reset. */
#include "websocket/socket_endpoint.h"

/* The message fits in the kernel's send queue, and not in the peer's receive buffer. */
enum { MESSAGE_SIZE = 192 << 10, HEADER_SIZE = 10, READ_SIZE = 48 << 10 };

static void set_option(int fd, int level, int name, int value) {
    assert_ok(gyre__os->setsockopt(fd, level, name, &value, sizeof value));
}

static void advance_seconds(test_connection *connection, int seconds) {
    for (int step = 0; step < 4 * seconds; step++) advance_clock(connection->fixture, GYRE_MS(250));
}

static void send_large_message(test_connection *connection) {
    set_option(connection->peer.fd, SOL_SOCKET, SO_RCVBUF, 16 << 10);
    set_option(gyre_channel_fd(connection->channel), SOL_SOCKET, SO_SNDBUF, MESSAGE_SIZE);
    assert_ok(write_pattern_buffer(connection, MESSAGE_SIZE, nullptr, nullptr));
    run_until(connection->fixture, !gyre_channel_queued(connection->channel));
}

static void receive_exactly(test_connection *connection, uint8_t *bytes, size_t size) {
    for (size_t offset = 0; offset < size;) {
        run_until(connection->fixture, peer_is_readable(&connection->peer));
        ssize_t count = gyre__os->recv(connection->peer.fd, bytes + offset, size - offset, 0);
        assert_true(count > 0);
        offset += (size_t)count;
    }
}

static void expect_bytes(test_connection *connection, const char *expected, size_t size) {
    uint8_t bytes[16];
    receive_exactly(connection, bytes, size);
    assert_memory_equal(bytes, expected, size);
}

/* The TCP window stays closed for 20 s at a time, and the transfer takes longer than the stall
 * timeout. */
static void read_large_message_slowly(test_connection *connection, bool sends_pings) {
    static uint8_t bytes[READ_SIZE];
    receive_exactly(connection, bytes, HEADER_SIZE);
    for (size_t offset = 0; offset < MESSAGE_SIZE; offset += READ_SIZE) {
        advance_seconds(connection, 20);
        assert_false(connection->closed);
        if (sends_pings) peer_send_frames(&connection->peer, FRAME(PING, ""));
        receive_exactly(connection, bytes, READ_SIZE);
        assert_true(matches_pattern(bytes, offset, READ_SIZE));
    }
}

static void a_close_delivers_every_byte_to_a_slow_reader(void **state) {
    test_connection *connection = *state;
    ws_endpoint_open_socket(connection, (gyre_websocket_options){});
    send_large_message(connection);
    gyre_channel_close(connection->channel);
    read_large_message_slowly(connection, true);
    expect_bytes(connection, "\x88\2" NORMAL_CLOSE_CODE, 4);
    peer_send_frames(&connection->peer, FRAME(CLOSE, NORMAL_CLOSE_CODE));
    peer_shutdown_output(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
    assert_int_equal(endpoint.close_code, GYRE_WEBSOCKET_NORMAL);
}

static void a_ping_behind_output_does_not_fail_a_slow_reader(void **state) {
    test_connection *connection = *state;
    ws_endpoint_open_socket(connection, (gyre_websocket_options){.ping_interval = GYRE_SECONDS(2)});
    send_large_message(connection);
    read_large_message_slowly(connection, false);
    expect_bytes(connection, "\x89\0", 2);
    assert_true(gyre_channel_is_open(connection->channel));
}

static void a_peer_that_stops_reading_fails_after_the_stall_timeout(void **state) {
    test_connection *connection = *state;
    for (int is_closing = 0; is_closing < 2; is_closing++) {
        ws_endpoint_open_socket(connection,
                                (gyre_websocket_options){.ping_interval = GYRE_SECONDS(2)});
        send_large_message(connection);
        if (is_closing) gyre_channel_close(connection->channel);
        advance_seconds(connection, 55);
        assert_false(connection->closed);
        /* A late acknowledgement counts as progress, and restarts the timeout. */
        advance_seconds(connection, 200);
        assert_true(connection->closed);
        assert_status(connection->error, GYRE_EWRITESTALLED);
        finish_connection(connection);
    }
}

static void write_small_message(void *channel, int status) {
    if (!status) gyre_websocket_send(channel, GYRE_WEBSOCKET_TEXT, "a", 1);
}

static void small_messages_do_not_hide_a_peer_that_hangs(void **state) {
    test_connection *connection = *state;
    ws_endpoint_open_socket(connection, (gyre_websocket_options){.ping_interval = GYRE_SECONDS(1)});
    static gyre_timer timer;
    gyre_timer_init(&timer, connection->fixture->loop, write_small_message, connection->channel);
    assert_ok(gyre_timer_start_fixed_rate(&timer, GYRE_MS(499), GYRE_MS(500)));
    advance_seconds(connection, 3);
    gyre_timer_stop(&timer);
    assert_false(gyre_channel_is_open(connection->channel));
    peer_shutdown_output(&connection->peer);
    run_until(connection->fixture, connection->closed);
    assert_status(connection->error, GYRE_EREADTIMEOUT);
}

static ws_frame pending_reply;

static void send_pending_reply(void *arg, int) {
    test_connection *connection = arg;
    peer_send_frames(&connection->peer, pending_reply);
    wait_until(peer_is_readable(&(peer_socket){.fd = gyre_channel_fd(connection->channel)}) ||
               gyre_channel_has_unread_input(connection->channel));
}

/* The reply arrives after the loop's wait, and the turn's timers then run 30 s late. */
static void reply_during_stall(test_connection *connection, ws_frame reply) {
    static gyre_timer timer;
    pending_reply = reply;
    gyre_timer_init(&timer, connection->fixture->loop, send_pending_reply, connection);
    assert_ok(gyre_timer_start(&timer, GYRE_MS(1)));
    advance_clock(connection->fixture, GYRE_SECONDS(30));
}

static void a_late_loop_reads_the_pong_first(void **state) {
    test_connection *connection = *state;
    ws_endpoint_open_socket(connection, (gyre_websocket_options){.ping_interval = GYRE_SECONDS(1)});
    advance_seconds(connection, 1);
    expect_bytes(connection, "\x89\0", 2);
    reply_during_stall(connection, (ws_frame)FRAME(PONG, ""));
    assert_true(gyre_channel_is_open(connection->channel));
    assert_string_equal(endpoint.received_events, "pong|");
}

static void a_late_loop_reads_the_close_first(void **state) {
    test_connection *connection = *state;
    ws_endpoint_open_socket(connection, (gyre_websocket_options){});
    gyre_channel_close(connection->channel);
    expect_bytes(connection, "\x88\2" NORMAL_CLOSE_CODE, 4);
    reply_during_stall(connection, (ws_frame)FRAME(CLOSE, NORMAL_CLOSE_CODE));
    peer_shutdown_output(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
    assert_int_equal(endpoint.close_code, GYRE_WEBSOCKET_NORMAL);
}

/* The channel is paused, so that it finds the reset by writing. */
static void send_messages_and_reset(test_connection *connection) {
    ws_endpoint_open_socket(connection, (gyre_websocket_options){});
    gyre_channel_pause(connection->channel);
    run_until_idle(connection->fixture);
    peer_send_frames(&connection->peer, FRAME(FIN | TEXT, "a"), FRAME(PING, ""),
                     FRAME(FIN | TEXT, "b"), FRAME(CLOSE, "\x0f\xa0why"));
    peer_reset(&connection->peer);
}

static void received_messages_and_the_close_precede_a_write_error(void **state) {
    test_connection *connection = *state;
    send_messages_and_reset(connection);
    assert_ok(gyre_websocket_send(connection->channel, GYRE_WEBSOCKET_TEXT, "c", 1));
    run_until_idle(connection->fixture);
    gyre_channel_resume(connection->channel);
    run_until(connection->fixture, connection->closed);
    assert_string_equal(endpoint.received_events, "text a|text b|closing why|");
    assert_int_equal(endpoint.close_code, 4000);
}

static void a_received_close_precedes_the_write_error_of_the_local_close(void **state) {
    test_connection *connection = *state;
    send_messages_and_reset(connection);
    gyre_channel_close(connection->channel);
    gyre_channel_flush(connection->channel);
    run_until(connection->fixture, connection->closed);
    assert_int_equal(endpoint.close_code, 4000);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(a_close_delivers_every_byte_to_a_slow_reader),
        connection_test(a_ping_behind_output_does_not_fail_a_slow_reader),
        connection_test(a_peer_that_stops_reading_fails_after_the_stall_timeout),
        connection_test(small_messages_do_not_hide_a_peer_that_hangs),
        connection_test(a_late_loop_reads_the_pong_first),
        connection_test(a_late_loop_reads_the_close_first),
        connection_test(received_messages_and_the_close_precede_a_write_error),
        connection_test(a_received_close_precedes_the_write_error_of_the_local_close),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
