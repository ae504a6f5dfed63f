#include "support/test_connection.h"
#include "transport/socket/socket_channel.h"
#include <gyre/link.h>
#include <signal.h>
#include <sys/socket.h>

enum { LARGE_SIZE = 8 << 20, BULK_SIZE = 64 << 10 };

/* The channel towards the server. `*state` is the channel towards the client. */
static test_connection server;

/* Tests that check for a reset need TCP. The others use Unix sockets, which involve no kernel
 * timer. */
static void open_channels(test_connection *client, bool use_tcp) {
    void (*open)(test_connection *, gyre_channel_options) =
        use_tcp ? open_tcp_connection : open_unix_connection;
    server = (test_connection){.fixture = client->fixture};
    open(client, (gyre_channel_options){});
    open(&server, (gyre_channel_options){});
}

/* The recording handler consumes input, so it must follow the link. */
static void move_recorder_last(test_connection *connection) {
    gyre_context_remove(connection->context);
    assert_ok(gyre_pipeline_insert(connection->channel, GYRE_PLACE_LAST, nullptr,
                                   &recording_handler, connection, &connection->context));
}

static void link_channels(test_connection *client) {
    assert_ok(gyre_channel_link(client->channel, server.channel));
    move_recorder_last(client);
    move_recorder_last(&server);
}

static test_connection *open_linked(void **state, bool use_tcp) {
    open_channels(*state, use_tcp);
    link_channels(*state);
    return *state;
}

static int tear_down_link(void **state) {
    finish_connection(&server);
    return teardown_test_connection(state);
}

#define link_test(function)                                                                        \
    cmocka_unit_test_setup_teardown(function, setup_test_connection, tear_down_link)

static bool transfer_pattern(peer_socket *from, peer_socket *to, uint64_t total) {
    peer_send_pattern(from, total);
    return peer_receive_pattern(to, total);
}

static void send_until_paused(test_connection *client) {
    run_until(client->fixture,
              (peer_send_pattern(&client->peer, UINT64_MAX),
               gyre_context_is_paused(gyre_pipeline_next(client->channel, nullptr))));
}

static void large_streams_cross_in_both_directions_at_once(void **state) {
    test_connection *client = open_linked(state, false);
    run_until(client->fixture, transfer_pattern(&client->peer, &server.peer, LARGE_SIZE) +
                                       transfer_pattern(&server.peer, &client->peer, LARGE_SIZE) ==
                                   2);
}

static void a_peer_that_does_not_read_stops_the_other_side(void **state) {
    test_connection *client = open_linked(state, false);
    send_until_paused(client);
    for (int i = 0; i < 100; i++) {
        peer_send_pattern(&client->peer, UINT64_MAX);
        run_until_idle(client->fixture);
    }
    assert_in_range(gyre_channel_queued(server.channel), 0, 512 << 10);
    peer_send_text(&server.peer, "the other way is open");
    peer_expect_text(client->fixture, &client->peer, "the other way is open");
    run_until(client->fixture, peer_receive_pattern(&server.peer, client->peer.sent));
}

static void a_reply_follows_a_half_close_and_then_both_close(void **state) {
    test_connection *client = open_linked(state, false);
    peer_shutdown_output(&client->peer);
    run_until(client->fixture, peer_read_to_eof(&server.peer) == PEER_EOF);
    run_until(client->fixture, transfer_pattern(&server.peer, &client->peer, 1 << 20));
    assert_false(client->closed || server.closed);
    peer_close(&server.peer);
    run_until(client->fixture, peer_read_to_eof(&client->peer) == PEER_EOF);
    assert_closes(client, GYRE_CLOSED_BY_EOF, 0);
    assert_closes(&server, GYRE_CLOSED_BY_US, 0);
}

static void input_from_a_pause_before_the_link_is_forwarded(void **state) {
    test_connection *client = *state;
    open_channels(client, false);
    gyre_channel_pause(client->channel);
    run_until(client->fixture, peer_send_pattern(&client->peer, 1000));
    peer_shutdown_output(&client->peer);
    run_until_idle(client->fixture);
    link_channels(client);
    run_until(client->fixture, peer_read_to_eof(&server.peer) == PEER_EOF);
    assert_int_equal(server.peer.received, 1000);
}

static void end_input_while_held(test_connection *client) {
    gyre_channel_hold(client->channel);
    peer_shutdown_output(&client->peer);
    run_until(client->fixture, gyre_channel_input_has_ended(client->channel));
}

static void an_eof_from_before_the_link_is_forwarded(void **state) {
    test_connection *client = *state;
    open_channels(client, false);
    end_input_while_held(client);
    link_channels(client);
    gyre_channel_unhold(client->channel);
    run_until(client->fixture, peer_read_to_eof(&server.peer) == PEER_EOF);
    run_until(client->fixture, transfer_pattern(&server.peer, &client->peer, 100));
    peer_close(&server.peer);
    assert_closes(client, GYRE_CLOSED_BY_EOF, 0);
}

static void an_eof_from_before_the_link_follows_buffered_input(void **state) {
    test_connection *client = *state;
    open_channels(client, false);
    end_input_while_held(client);
    gyre_channel_pause(client->channel);
    gyre_context_emit(client->context,
                      gyre_message_of(&gyre_buffer_type, gyre_buffer_copy(nullptr, "held", 4)));
    link_channels(client);
    gyre_channel_unhold(client->channel);
    peer_expect_text(client->fixture, &server.peer, "held");
    run_until(client->fixture, peer_read_to_eof(&server.peer) == PEER_EOF);
}

static void a_failure_resets_the_other_peer_after_delivering_forwarded_bytes(void **state) {
    test_connection *client = open_linked(state, true);
    assert_ok(write_pattern(&server, LARGE_SIZE));
    peer_reset(&client->peer);
    assert_closes(client, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    advance_clock(client->fixture, GYRE_SECONDS(1));
    assert_false(server.closed);

    run_until(client->fixture, peer_receive_pattern(&server.peer, LARGE_SIZE));
    run_until(client->fixture, (advance_clock(client->fixture, GYRE_MS(10)), server.closed));
    assert_status(server.error, -ECONNRESET);
    run_until(client->fixture, peer_read_to_eof(&server.peer));
    assert_status(server.peer.end, -ECONNRESET);
}

static void a_reset_is_propagated_at_once_if_no_output_is_pending(void **state) {
    test_connection *client = open_linked(state, true);
    peer_reset(&server.peer);
    run_until(client->fixture, peer_read_to_eof(&client->peer));
    assert_status(client->peer.end, -ECONNRESET);
}

static void a_reset_waits_at_most_stall_timeout_for_a_peer_that_does_not_read(void **state) {
    test_connection *client = open_linked(state, false);
    assert_ok(write_pattern(&server, LARGE_SIZE));
    gyre_channel_abort(client->channel, -EPROTO);
    run_until(client->fixture, client->closed);
    advance_clock(client->fixture, GYRE_SECONDS(59));
    assert_false(server.closed);
    advance_clock(client->fixture, GYRE_SECONDS(1));
    assert_closes(&server, GYRE_CLOSED_BY_ERROR, -EPROTO);
}

static void a_long_wait_for_delivery_rarely_wakes_the_loop(void **state) {
    test_connection *client = open_linked(state, false);
    assert_ok(write_pattern(&server, LARGE_SIZE));
    gyre_channel_abort(client->channel, -EPROTO);
    run_until(client->fixture, client->closed);
    int wakeup_count = 0;
    for (; !server.closed; wakeup_count++) {
        run_until_idle(client->fixture);
        int64_t delay = gyre_loop_next_deadline(client->fixture->loop) - client->fixture->clock.now;
        advance_clock(client->fixture, delay < 0 ? 0 : delay);
    }
    assert_in_range(wakeup_count, 1, 500);
}

static void closing_one_side_closes_the_other(void **state) {
    test_connection *client = open_linked(state, false);
    gyre_channel_close(server.channel);
    run_until(client->fixture, peer_read_to_eof(&server.peer) == PEER_EOF);
    peer_close(&server.peer);
    run_until(client->fixture, peer_read_to_eof(&client->peer) == PEER_EOF);
    peer_close(&client->peer);
    assert_closes(client, GYRE_CLOSED_BY_US, 0);
}

static void a_drain_waits_for_the_link(void **state) {
    test_connection *client = open_linked(state, false);
    assert_ok(gyre_loop_shutdown(client->fixture->loop, 0, GYRE_SECONDS(10), nullptr));
    run_until(client->fixture, gyre_channel_is_draining(server.channel));
    advance_clock(client->fixture, GYRE_SECONDS(2));
    run_until(client->fixture, transfer_pattern(&client->peer, &server.peer, 100000));
}

static void a_rejected_link_changes_nothing(void **state) {
    test_connection *client = *state;
    open_channels(client, false);
    assert_status(gyre_channel_link(client->channel, client->channel), -EINVAL);
    client->fixture->heap.fail_in = 2;
    assert_status(gyre_channel_link(client->channel, server.channel), -ENOMEM);
    link_channels(client);
    assert_status(gyre_channel_link(server.channel, client->channel), -EALREADY);
    run_until(client->fixture, transfer_pattern(&client->peer, &server.peer, 100));
    gyre_channel_close(server.channel);
    assert_status(gyre_channel_link(server.channel, client->channel), GYRE_ECLOSED);
}

static bool is_splicing(const test_connection *connection) {
    return gyre__as_socket_channel(connection->channel)->registration.io.callbacks->on_readable;
}

static void send_until_splicing(test_connection *client) {
    if (gyre__os != &gyre__linux) skip();
    run_until(client->fixture,
              (transfer_pattern(&client->peer, &server.peer, client->peer.sent + BULK_SIZE),
               is_splicing(client)));
    run_until(client->fixture, transfer_pattern(&client->peer, &server.peer, client->peer.sent));
}

static void count_read(gyre_context *context, gyre_buffer *data) {
    *(uint64_t *)gyre_context_arg(context) += gyre_buffer_size(data);
    gyre_context_pass_read(context, data);
}

static int count_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    *(uint64_t *)gyre_context_arg(context) += gyre_buffer_size(message.data);
    return gyre_context_write_message(context, message, done, arg);
}

static void bulk_transfers_are_spliced_unless_a_handler_reads_or_writes(void **state) {
    static const gyre_handler counters[] = {{.read = count_read}, {.write = count_write}};
    test_connection *client = open_linked(state, true);
    for (size_t i = 0; i < COUNT_OF(counters); i++) {
        uint64_t byte_count = 0;
        gyre_context *counter = nullptr;
        send_until_splicing(client);
        assert_ok(gyre_pipeline_insert(i ? server.channel : client->channel, GYRE_PLACE_FIRST,
                                       nullptr, &counters[i], &byte_count, &counter));
        uint64_t total = client->peer.sent + LARGE_SIZE / 8;
        run_until(client->fixture, transfer_pattern(&client->peer, &server.peer, total));
        assert_int_equal(byte_count, LARGE_SIZE / 8);
        gyre_context_remove(counter);
    }
    send_until_splicing(client);
    for (int i = 0; i < 8; i++) {
        uint64_t total = client->peer.sent + 1;
        run_until(client->fixture, transfer_pattern(&client->peer, &server.peer, total));
    }
    assert_false(is_splicing(client));
    assert_int_equal(get_loop_stats(client->fixture->loop).bytes_sent, client->peer.sent);
}

static void a_reset_of_either_side_during_a_splice_is_propagated(void **state) {
    for (int is_sink = 0; is_sink <= 1; is_sink++) {
        test_connection *client = open_linked(state, true);
        test_connection *reset_side = is_sink ? &server : client,
                        *other_side = is_sink ? client : &server;
        send_until_splicing(client);
        /* The pause ensures that the splice detects the reset, and not a receive. */
        gyre_channel_pause(server.channel);
        run_until_idle(client->fixture);
        peer_send_pattern(&client->peer, client->peer.sent + 1000);
        peer_reset(&reset_side->peer);
        run_until(client->fixture, peer_read_to_eof(&other_side->peer));
        assert_status(other_side->peer.end, -ECONNRESET);
        assert_closes(reset_side, GYRE_CLOSED_BY_RESET, -ECONNRESET);
        finish_connection(&server);
        finish_connection(client);
    }
}

static int create_thread_with_empty_mask(void *context, pthread_t *thread,
                                         const pthread_attr_t *attributes, void *(*run)(void *),
                                         void *arg) {
    sigset_t empty_mask, old_mask;
    (void)context;
    sigemptyset(&empty_mask);
    pthread_sigmask(SIG_SETMASK, &empty_mask, &old_mask);
    int error = pthread_create(thread, attributes, run, arg);
    pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
    return error;
}

static int adopt_and_link(void *fds, gyre_value *) {
    gyre_channel *channels[2] = {};
    int error = 0;
    for (int i = 0; i < 2 && !error; i++)
        error = gyre_channel_adopt(gyre_loop_current(), ((int *)fds)[i], nullptr, &channels[i]);
    if (!error) error = gyre_channel_link(channels[0], channels[1]);
    for (int i = 0; i < 2; i++) gyre_channel_release(channels[i]);
    return error;
}

static void a_splice_raises_no_sigpipe_on_a_thread_from_a_factory(void **state) {
    if (gyre__os != &gyre__linux) skip();
    gyre_loop_options options = get_fixture_options(
        *state, (gyre_loop_options){.thread_factory.create = create_thread_with_empty_mask});
    gyre_loop *loop = nullptr;
    peer_socket from, to;
    int fds[2] = {peer_create_pair(&from, false), peer_create_pair(&to, false)};
    assert_ok(gyre_loop_new(&options, &loop));
    assert_ok(run_on_loop(loop, adopt_and_link, fds));
    for (uint64_t total = BULK_SIZE; total <= 4 * BULK_SIZE; total += BULK_SIZE)
        wait_until(transfer_pattern(&from, &to, total));
    assert_ok(shutdown(to.fd, SHUT_RD));
    peer_send_pattern(&from, from.sent + 1000);
    wait_until(peer_read_to_eof(&from));
    peer_close(&from);
    peer_close(&to);
    assert_ok(gyre_loop_free(loop));
}

int main() {
    const struct CMUnitTest tests[] = {
        link_test(large_streams_cross_in_both_directions_at_once),
        link_test(a_peer_that_does_not_read_stops_the_other_side),
        link_test(a_reply_follows_a_half_close_and_then_both_close),
        link_test(input_from_a_pause_before_the_link_is_forwarded),
        link_test(an_eof_from_before_the_link_is_forwarded),
        link_test(an_eof_from_before_the_link_follows_buffered_input),
        link_test(a_failure_resets_the_other_peer_after_delivering_forwarded_bytes),
        link_test(a_reset_is_propagated_at_once_if_no_output_is_pending),
        link_test(a_reset_waits_at_most_stall_timeout_for_a_peer_that_does_not_read),
        link_test(a_long_wait_for_delivery_rarely_wakes_the_loop),
        link_test(closing_one_side_closes_the_other),
        link_test(a_drain_waits_for_the_link),
        link_test(a_rejected_link_changes_nothing),
        link_test(bulk_transfers_are_spliced_unless_a_handler_reads_or_writes),
        link_test(a_reset_of_either_side_during_a_splice_is_propagated),
        loop_test(a_splice_raises_no_sigpipe_on_a_thread_from_a_factory),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
