/* Every way for a channel to close, as seen by the peer and by the `closed` callback. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test_connection.h"
#include <string.h>

enum { REPLY_SIZE = 2 << 20 };

static void close_sends_everything_and_waits_for_the_peer(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){});
    assert_ok(write_pattern(connection, REPLY_SIZE));
    gyre_channel_close(connection->channel);
    gyre_channel_close(connection->channel);
    assert_false(gyre_channel_is_open(connection->channel));
    assert_status(gyre_channel_write(connection->channel, "x", 1), GYRE_ECLOSED);
    assert_status(gyre_context_write(connection->context, "x", 1), GYRE_ECLOSED);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer));
    assert_int_equal(connection->peer.end, PEER_EOF);
    assert_int_equal(connection->peer.received, REPLY_SIZE);
    assert_false(connection->closed);
    peer_close(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
}

static void reply_and_close(test_connection *connection, gyre_buffer *) {
    gyre_channel_pause(connection->channel);
    write_pattern_buffer(connection, REPLY_SIZE, nullptr, nullptr);
    gyre_channel_close(connection->channel);
}

static void an_uploader_gets_the_whole_reply_and_is_dropped_at_the_deadline(void **state) {
    test_connection *connection = *state;
    peer_socket *peer = &connection->peer;
    open_tcp_connection(connection, (gyre_channel_options){});
    connection->on_read = reply_and_close;
    run_until(connection->fixture,
              (peer_send_pattern(peer, peer->sent + 10000), peer_read_to_eof(peer)));
    assert_int_equal(peer->end, PEER_EOF);
    assert_int_equal(peer->received, REPLY_SIZE);
    for (int second = 0; second < 5; second++) {
        run_until_idle(connection->fixture);
        assert_false(connection->closed);
        peer_send_pattern(peer, peer->sent + 10000);
        advance_clock(connection->fixture, GYRE_SECONDS(1));
    }
    /* The linger time counts from the first check that found the reply acknowledged. */
    run_until(connection->fixture, !gyre_channel_in_flight(connection->channel));
    for (int i = 0; i < 2; i++) advance_clock(connection->fixture, GYRE_SECONDS(5));
    assert_closes(connection, GYRE_CLOSED_BY_TIMEOUT, GYRE_ELINGER);
    assert_int_equal(connection->reads, 1);
}

static void without_linger_a_close_ends_once_the_output_is_sent(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){.linger = GYRE_OFF});
    assert_ok(write_pattern(connection, 1000));
    gyre_channel_close(connection->channel);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer) == PEER_EOF);
    assert_int_equal(connection->peer.received, 1000);
}

static void with_a_receive_in_flight_the_peer_sees_eof_and_no_callback_follows(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){.linger = GYRE_OFF});
    run_until_idle(connection->fixture);
    gyre_channel_close(connection->channel);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer) == PEER_EOF);
    peer_send_text(&connection->peer, "late");
    run_until_idle(connection->fixture);
    assert_string_equal(connection->events, "active closed");
    assert_int_equal(connection->reads, 0);
}

static void abort_drops_the_output_and_resets(void **state) {
    test_connection *connection = *state;
    spy done = {};
    open_tcp_connection(connection, (gyre_channel_options){});
    assert_ok(write_pattern_buffer(connection, 100, spy_task, &done));
    gyre_channel_abort(connection->channel, 0);
    gyre_channel_abort(connection->channel, -EIO);
    assert_false(connection->closed);
    assert_closes(connection, GYRE_CLOSED_BY_US, GYRE_EABORTED);
    assert_called_once(done, GYRE_EABORTED);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer));
    assert_status(connection->peer.end, -ECONNRESET);
    assert_int_equal(connection->peer.received, 0);
}

static void a_reset_is_reported_as_the_close_cause(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){});
    peer_reset(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_int_equal(connection->fixture->log.lines, 0);
}

static void writing_to_a_closed_peer_raises_no_sigpipe(void **state) {
    test_connection *connection = *state;
    for (int write_count = 1; write_count <= 2; write_count++) {
        open_unix_connection(connection, (gyre_channel_options){});
        gyre_channel_pause(connection->channel);
        run_until_idle(connection->fixture);
        peer_close(&connection->peer);
        for (int i = 0; i < write_count; i++)
            assert_ok(write_pattern_buffer(connection, 4096, nullptr, nullptr));
        assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
        finish_connection(connection);
    }
}

static void a_hold_keeps_the_channel_open_after_eof(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){});
    gyre_channel_hold(gyre_channel_hold(connection->channel));
    peer_shutdown_output(&connection->peer);
    run_until(connection->fixture, strstr(connection->events, "ended"));
    gyre_channel_unhold(connection->channel);
    run_until_idle(connection->fixture);
    assert_ok(write_pattern(connection, REPLY_SIZE));
    gyre_channel_unhold(connection->channel);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer) == PEER_EOF);
    assert_int_equal(connection->peer.received, REPLY_SIZE);
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
}

static void write_result(void *, gyre_channel *channel, gyre_future *work) {
    if (gyre_future_status(work) == 0) gyre_channel_write(channel, "done", 4);
}

static void work_on_a_pool_holds_the_channel(void **state) {
    test_connection *connection = *state;
    latch work = {};
    gyre_pool *pool = nullptr;
    assert_ok(gyre_pool_new(nullptr, &pool));
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_channel_offload(connection->channel, pool, wait_for_latch, write_result, &work));
    peer_shutdown_output(&connection->peer);
    run_until_idle(connection->fixture);
    assert_string_equal(connection->events, "active ended");
    work.open = true;
    peer_expect_text(connection->fixture, &connection->peer, "done");
    assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
    assert_ok(gyre_pool_free(pool));
}

static void ending_the_output_leaves_the_input_open(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){});
    assert_ok(write_pattern(connection, 100));
    gyre_channel_end_output(connection->channel);
    assert_status(gyre_channel_write(connection->channel, "x", 1), GYRE_ECLOSED);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer) == PEER_EOF);
    assert_int_equal(connection->peer.received, 100);
    advance_clock(connection->fixture, GYRE_HOURS(1));
    assert_true(gyre_channel_is_open(connection->channel));
    peer_send_text(&connection->peer, "still here");
    peer_close(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
    assert_string_equal(connection->input, "still here|");
}

static gyre_context *delaying_context;

static void delay_end_output(gyre_context *context) {
    delaying_context = context;
}

static int add_delaying_handler(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {.end_output = delay_end_output};
    return gyre_pipeline_add(channel, &handler, arg);
}

static void a_handler_may_write_before_it_passes_the_end_on(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.setup = add_delaying_handler});
    gyre_channel_close(connection->channel);
    run_until_idle(connection->fixture);
    assert_ok(gyre_context_write(delaying_context, "bye", 3));
    gyre_context_pass_end_output(delaying_context);
    assert_status(gyre_context_write(delaying_context, "x", 1), GYRE_ECLOSED);
    peer_expect_text(connection->fixture, &connection->peer, "bye");
    run_until(connection->fixture, peer_read_to_eof(&connection->peer) == PEER_EOF);
}

static void a_handler_cannot_delay_the_end_of_output_forever(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){.setup = add_delaying_handler});
    gyre_channel_close(connection->channel);
    run_until_idle(connection->fixture);
    advance_clock(connection->fixture, GYRE_SECONDS(60));
    assert_closes(connection, GYRE_CLOSED_BY_TIMEOUT, GYRE_EWRITESTALLED);
}

static void record_future_status(gyre_context *context) {
    spy *status_spy = gyre_context_arg(context);
    spy_task(status_spy, gyre_future_status(gyre_channel_data(gyre_context_channel(context))));
}

/* The future's listener may free what the handlers use. */
static void the_closed_future_completes_after_the_last_callback(void **state) {
    static const gyre_handler handler = {.removed = record_future_status};
    test_connection *connection = *state;
    spy removal_spy = {};
    gyre_future *before = nullptr, *after = nullptr;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_channel_closed(connection->channel, &before));
    run_until_idle(connection->fixture);
    gyre_channel_set_data(connection->channel, before);
    assert_ok(gyre_pipeline_add(connection->channel, &handler, &removal_spy));
    gyre_channel_abort(connection->channel, -EIO);
    run_until_idle(connection->fixture);
    assert_called_once(removal_spy, GYRE_EPENDING);
    assert_status(get_status_and_release(before), -EIO);
    assert_ok(gyre_channel_closed(connection->channel, &after));
    run_until_idle(connection->fixture);
    assert_status(get_status_and_release(after), -EIO);
}

static void the_closed_future_outlasts_the_removal_of_every_handler(void **state) {
    test_connection *connection = *state;
    gyre_future *closed = nullptr;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_channel_closed(connection->channel, &closed));
    run_until_idle(connection->fixture);
    for (gyre_context *context = nullptr;
         (context = gyre_pipeline_next(connection->channel, context));)
        if (context != connection->context) gyre_context_remove(context);
    peer_close(&connection->peer);
    run_until_idle(connection->fixture);
    assert_ok(get_status_and_release(closed));
}

static void a_channel_stays_safe_after_its_loop_has_ended(void **state) {
    test_connection *connection = *state;
    gyre_channel *channel = nullptr;
    gyre_future *closed = nullptr;
    gyre_address address;
    spy done = {};
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_channel_closed(connection->channel, &closed));
    assert_ok(write_pattern_buffer(connection, REPLY_SIZE, spy_task, &done));
    channel = gyre_channel_hold(connection->channel);
    gyre_loop_shutdown_now(connection->fixture->loop);
    assert_closes(connection, GYRE_CLOSED_BY_US, -ECANCELED);
    assert_called_once(done, -ECANCELED);
    assert_status(get_status_and_release(closed), -ECANCELED);
    assert_ok(gyre_loop_free(connection->fixture->loop));
    connection->fixture->loop = nullptr;

    assert_status(gyre_channel_write(channel, "x", 1), GYRE_ECLOSED);
    assert_status(write_pattern_buffer(connection, 1, spy_task, &done), GYRE_ECLOSED);
    assert_status(gyre_channel_fd(channel), GYRE_ECLOSED);
    assert_status(gyre_channel_peer_address(channel, &address), GYRE_ECLOSED);
    assert_status(gyre_pipeline_add(channel, &recording_handler, connection), GYRE_ECLOSED);
    assert_status(gyre_channel_closed(channel, &closed), GYRE_ESHUTDOWN);
    gyre_channel_flush(channel);
    gyre_channel_pause(channel);
    gyre_channel_close(channel);
    gyre_channel_unhold(channel);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(close_sends_everything_and_waits_for_the_peer),
        connection_test(an_uploader_gets_the_whole_reply_and_is_dropped_at_the_deadline),
        connection_test(without_linger_a_close_ends_once_the_output_is_sent),
        connection_test(with_a_receive_in_flight_the_peer_sees_eof_and_no_callback_follows),
        connection_test(abort_drops_the_output_and_resets),
        connection_test(a_reset_is_reported_as_the_close_cause),
        connection_test(writing_to_a_closed_peer_raises_no_sigpipe),
        connection_test(a_hold_keeps_the_channel_open_after_eof),
        connection_test(work_on_a_pool_holds_the_channel),
        connection_test(ending_the_output_leaves_the_input_open),
        connection_test(a_handler_may_write_before_it_passes_the_end_on),
        connection_test(a_handler_cannot_delay_the_end_of_output_forever),
        connection_test(the_closed_future_completes_after_the_last_callback),
        connection_test(the_closed_future_outlasts_the_removal_of_every_handler),
        connection_test(a_channel_stays_safe_after_its_loop_has_ended),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
