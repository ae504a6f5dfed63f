/* Cases in which one backend could deliver less input or output, or deliver it later, than the
 * other. */
#include "support/test_connection.h"
#include <string.h>

static void a_half_closed_peer_that_does_not_read_leaves_the_loop_idle(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){.send_buffer = 4096});
    gyre_channel_hold(connection->channel);
    peer_shutdown_output(&connection->peer);
    assert_ok(write_pattern(connection, 1 << 20));
    run_until(connection->fixture, strstr(connection->events, "ended"));
    run_until_idle(connection->fixture);
    assert_true(gyre_channel_queued(connection->channel) > 0);
    run_until(connection->fixture, peer_receive_pattern(&connection->peer, 1 << 20));
    gyre_channel_unhold(connection->channel);
}

static void shutdown_answers_more_waiting_requests_than_a_turn_delivers(void **state) {
    enum { CONNECTION_COUNT = 400 };
    static peer_socket clients[CONNECTION_COUNT];
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    for (size_t i = 0; i < CONNECTION_COUNT; i++)
        assert_ok(gyre_channel_adopt(loop, peer_create_pair(&clients[i], false),
                                     &(gyre_channel_options){.setup = set_up_echo}, nullptr));
    run_until_idle(fixture);
    for (size_t i = 0; i < CONNECTION_COUNT; i++) assert_true(peer_send_pattern(&clients[i], 10));
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_SECONDS(10), nullptr));
    for (size_t i = 0; i < CONNECTION_COUNT; i++) {
        run_until(fixture, peer_read_to_eof(&clients[i]));
        assert_int_equal(clients[i].received, 10);
        peer_close(&clients[i]);
    }
}

static void pause_on_first_read(test_connection *connection, gyre_buffer *) {
    if (connection->reads == 1) gyre_channel_pause(connection->channel);
}

static void a_reset_follows_the_input_buffered_during_a_pause(void **state) {
    enum { SIZE = 100000 };
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    connection->on_read = pause_on_first_read;
    /* Closing a Unix socket that has unread input resets it. */
    assert_ok(write_pattern(connection, 1));
    run_until_idle(connection->fixture);
    assert_true(peer_send_pattern(&connection->peer, SIZE));
    peer_close(&connection->peer);
    run_until_idle(connection->fixture);
    assert_int_equal(connection->reads, 1);
    gyre_channel_resume(connection->channel);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_int_equal(connection->bytes_read, SIZE);
}

static void a_flush_sends_before_it_returns(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    run_until_idle(connection->fixture);
    assert_ok(write_pattern(connection, 3));
    gyre_channel_flush(connection->channel);
    assert_true(peer_receive_pattern(&connection->peer, 3));
}

static void ignore_completion(void *, int) {
}

static void completions_are_bounded_even_for_empty_writes(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.write_limit = 64 << 10});
    int error = 0;
    for (int i = 0; i < 10000 && !error; i++)
        error = write_pattern_buffer(connection, 0, ignore_completion, nullptr);
    assert_status(error, GYRE_EWRITELIMIT);
}

static void *release_loop(void *loop) {
    gyre_loop_release(loop);
    return nullptr;
}

static void a_loop_released_on_another_thread_sends_its_queued_output(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){.caller_run = true});
    gyre_channel *channel = nullptr;
    peer_socket peer;
    pthread_t thread;
    assert_ok(gyre_channel_adopt(loop, peer_create_pair(&peer, false),
                                 &(gyre_channel_options){.linger = GYRE_OFF}, &channel));
    run_until_idle(fixture);
    uint8_t bytes[5];
    fill_pattern(bytes, 0, sizeof bytes);
    assert_ok(gyre_channel_write(channel, bytes, sizeof bytes));
    gyre_channel_release(channel);
    fixture->loop = nullptr;
    assert_ok(pthread_create(&thread, nullptr, release_loop, loop));
    assert_ok(pthread_join(thread, nullptr));
    assert_true(peer_receive_pattern(&peer, sizeof bytes));
    assert_int_equal(fixture->log.lines, 0);
    peer_close(&peer);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(a_half_closed_peer_that_does_not_read_leaves_the_loop_idle),
        loop_test(shutdown_answers_more_waiting_requests_than_a_turn_delivers),
        connection_test(a_reset_follows_the_input_buffered_during_a_pause),
        connection_test(a_flush_sends_before_it_returns),
        connection_test(completions_are_bounded_even_for_empty_writes),
        loop_test(a_loop_released_on_another_thread_sends_its_queued_output),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
