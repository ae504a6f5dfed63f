#include "support/plain_socket.h"
#include "support/socket_pair.h"
#include "support/test_connection.h"

enum { LARGE_SIZE = 1 << 20 };

static void pass_read(test_connection *connection, gyre_buffer *data) {
    gyre_context_pass_read(connection->context, data);
}

/* Opens `connection`, and returns the socket to forward it to. */
static plain_socket open_connection_and_target(test_connection *connection, bool listening) {
    connection->on_read = pass_read;
    open_tcp_connection(connection, (gyre_channel_options){});
    plain_socket target = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    if (listening) assert_ok(listen(target.fd, 0));
    return target;
}

static int start_forwarding(test_connection *connection, const char *address,
                            const gyre_channel_options *options) {
    return gyre_channel_forward(connection->channel, &(gyre_client_options){.address = address},
                                options);
}

static int write_header(gyre_channel *channel, void *calls) {
    ++*(int *)calls;
    return gyre_channel_write(channel, "header ", 7);
}

static int count_prepare_call(int, void *calls) {
    ++*(int *)calls;
    return 0;
}

static void early_input_follows_what_the_setup_wrote(void **state) {
    test_connection *connection = *state;
    plain_socket target = open_connection_and_target(connection, true);
    int calls = 0;
    peer_send_text(&connection->peer, "early");
    assert_ok(start_forwarding(connection, target.text,
                               &(gyre_channel_options){.setup = write_header,
                                                       .prepare_socket = count_prepare_call,
                                                       .arg = &calls}));
    gyre_context_pass_active(connection->context); /* A second `active` must not connect again. */
    run_until(connection->fixture, is_readable(target.fd));
    peer_socket server_socket = {.fd = accept4(target.fd, nullptr, nullptr, SOCK_NONBLOCK)};
    peer_send_text(&server_socket, "greeting");
    peer_expect_text(connection->fixture, &server_socket, "header early");
    peer_expect_text(connection->fixture, &connection->peer, "greeting");
    assert_int_equal(calls, 2);
    peer_close(&server_socket);
    close(target.fd);
}

static void a_refused_connection_aborts_the_channel_and_is_logged(void **state) {
    test_connection *connection = *state;
    plain_socket target = open_connection_and_target(connection, false);
    assert_ok(start_forwarding(connection, target.text, nullptr));
    run_until(connection->fixture, connection->closed);
    assert_status(connection->error, -ECONNREFUSED);
    assert_true(log_contains(&connection->fixture->log, target.text));
    close(target.fd);
}

static void an_abort_cancels_the_connect(void **state) {
    test_connection *connection = *state;
    plain_socket target = open_connection_and_target(connection, true);
    peer_socket filler; /* Fills the accept queue, so that the next connect stays pending. */
    assert_ok(peer_connect(&filler, &target.address));
    wait_until(is_readable(target.fd));
    assert_ok(start_forwarding(connection, target.text, nullptr));
    run_until_idle(connection->fixture);
    gyre_channel_abort(connection->channel, 0);
    /* The clock does not advance, so a connect that was still pending would block the shutdown. */
    assert_ok(gyre_loop_shutdown(connection->fixture->loop, 0, GYRE_SECONDS(1), nullptr));
    run_until(connection->fixture, gyre_loop_state(connection->fixture->loop) == GYRE_TERMINATED);
    peer_close(&filler);
    close(target.fd);
}

static void a_close_during_the_connect_stays_graceful(void **state) {
    test_connection *connection = *state;
    plain_socket target = open_connection_and_target(connection, true);
    assert_ok(start_forwarding(connection, target.text, nullptr));
    assert_ok(write_pattern(connection, LARGE_SIZE));
    gyre_channel_close(connection->channel);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer));
    assert_int_equal(connection->peer.received, LARGE_SIZE);
    peer_close(&connection->peer);
    assert_closes(connection, GYRE_CLOSED_BY_US, 0);
    assert_false(log_contains(&connection->fixture->log, "cannot reach"));
    close(target.fd);
}

static int forward_to_address(gyre_channel *channel, void *address) {
    return gyre_channel_forward(channel, &(gyre_client_options){.address = address}, nullptr);
}

static void record_active(gyre_context *context) {
    *(bool *)gyre_context_state(context) = true;
}

/* A timeout handler after the forwarder starts on `active`. */
static void a_handler_after_the_forwarder_becomes_active(void **state) {
    static const gyre_handler later = {.state_size = sizeof(bool), .active = record_active};
    test_connection *connection = *state;
    plain_socket target = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    assert_ok(listen(target.fd, 0));
    gyre_channel_options options = {
        .setup = forward_to_address, .arg = target.text, .handler = &later};
    assert_ok(gyre_channel_adopt(connection->fixture->loop,
                                 peer_create_pair(&connection->peer, false), &options,
                                 &connection->channel));
    assert_ok(gyre_pipeline_add(connection->channel, &recording_handler, connection));
    run_until(connection->fixture, is_readable(target.fd));
    assert_true(*(bool *)gyre_context_state(gyre_pipeline_find(connection->channel, &later)));
    close(target.fd);
}

static void append_marker(gyre_context *context, gyre_buffer *data) {
    gyre_context_pass_read(context, data);
    gyre_context_emit(context,
                      gyre_message_of(&gyre_buffer_type,
                                      gyre_buffer_copy(nullptr, gyre_context_arg(context), 1)));
}

static void the_other_channel_has_its_handler_before_the_link(void **state) {
    static const gyre_handler marker = {.read = append_marker};
    test_connection *connection = *state;
    plain_socket target = open_connection_and_target(connection, true);
    assert_ok(start_forwarding(connection, target.text,
                               &(gyre_channel_options){.handler = &marker, .arg = "!"}));
    run_until(connection->fixture, is_readable(target.fd));
    peer_socket server_socket = {.fd = accept4(target.fd, nullptr, nullptr, SOCK_NONBLOCK)};
    peer_send_text(&server_socket, "a");
    peer_expect_text(connection->fixture, &connection->peer, "a!");
    peer_close(&server_socket);
    close(target.fd);
}

static void bad_options_change_nothing(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_status(start_forwarding(connection, nullptr, nullptr), GYRE_EADDRESS);
    assert_status(start_forwarding(connection, "no port", nullptr), GYRE_EADDRESS);
    gyre_client_options to = {.address = "127.0.0.1:1", .local_address = "no port"};
    assert_status(gyre_channel_forward(connection->channel, &to, nullptr), GYRE_EADDRESS);
    assert_ok(gyre_loop_new(nullptr, &to.loop));
    assert_status(gyre_channel_forward(connection->channel, &to, nullptr), -EINVAL);
    assert_ok(gyre_loop_free(to.loop));
    assert_null(gyre_pipeline_next(connection->channel, connection->context));
    assert_true(gyre_channel_is_open(connection->channel));
}

static void any_allocation_may_fail(void **state) {
    test_connection *connection = *state;
    counting_allocator *heap = &connection->fixture->heap;
    for (long failing_allocation = 1; heap->failures == failing_allocation - 1;
         failing_allocation++) {
        plain_socket target = open_connection_and_target(connection, true);
        heap->fail_in = failing_allocation;
        int error = start_forwarding(connection, target.text, nullptr);
        if (error) assert_status(error, -ENOMEM);
        run_until(connection->fixture, error || connection->closed || is_readable(target.fd));
        run_until_idle(connection->fixture);
        heap->fail_in = 0;
        close(target.fd);
        finish_connection(connection);
        run_until_idle(connection->fixture);
    }
    assert_true(heap->failures > 1);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(early_input_follows_what_the_setup_wrote),
        connection_test(a_refused_connection_aborts_the_channel_and_is_logged),
        connection_test(an_abort_cancels_the_connect),
        connection_test(a_close_during_the_connect_stays_graceful),
        connection_test(a_handler_after_the_forwarder_becomes_active),
        connection_test(the_other_channel_has_its_handler_before_the_link),
        connection_test(bad_options_change_nothing),
        connection_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
