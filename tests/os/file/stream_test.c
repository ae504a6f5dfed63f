/* Streaming a file to and from a channel. */
#include "os/file/fixture.h"
#include "support/certificates.h"
#include "support/spy.h"
#include <gyre/fiber_stream.h>
#include <gyre/file_stream.h>
#include <gyre/tls.h>
#include <string.h>
#include <sys/socket.h>

enum { LARGE_SIZE = (4 << 20) + 123, MAX_BUFFERED_SIZE = 1 << 20 };

static gyre_file *open_pattern_file(file_fixture *fixture, size_t size) {
    write_pattern_file("data", size);
    return open_test_file(fixture, "data", O_RDONLY);
}

/* Opens the connection, and starts to send the whole of a new file. */
static void start_send(file_fixture *fixture, size_t size, gyre_channel_options options) {
    gyre_file *file = open_pattern_file(fixture, size);
    open_unix_connection(fixture->connection, options);
    assert_ok(
        gyre_file_send(file, fixture->connection->channel, 0, GYRE_FILE_TO_END, &fixture->future));
    gyre_file_release(file);
}

/* Opens the connection, and starts to receive in front of its recorder. */
static void start_receive(file_fixture *fixture, const char *path, int64_t size, int64_t max_size) {
    gyre_file *file = open_test_file(fixture, path, O_WRONLY | O_CREAT | O_TRUNC);
    test_connection *connection = fixture->connection;
    open_unix_connection(connection, (gyre_channel_options){});
    const gyre_file_receive_options options = {.before = connection->context, .max_size = max_size};
    assert_ok(gyre_file_receive(file, connection->channel, size, &options, &fixture->future));
    gyre_file_release(file);
}

static void assert_transferred(file_fixture *fixture, int64_t expected_size) {
    assert_int_equal(*(int64_t *)get_operation_value(fixture, 0), expected_size);
}

static void assert_aborted(file_fixture *fixture, int expected_error) {
    assert_status(run_operation(fixture, 0), expected_error);
    run_until(fixture->base, fixture->connection->closed);
    assert_status(fixture->connection->error, expected_error);
    finish_connection(fixture->connection);
}

/* The peer reads 512 KiB in each `step_duration`. */
static void send_with_bounded_memory(file_fixture *fixture, int64_t step_duration, long max_bytes) {
    test_connection *connection = fixture->connection;
    start_send(fixture, LARGE_SIZE, (gyre_channel_options){});
    long initial_bytes = fixture->base->heap.live_bytes;
    for (uint64_t size = 0; size < LARGE_SIZE; size += 1 << 19) {
        run_until(fixture->base, peer_receive_pattern(&connection->peer, size));
        advance_clock(fixture->base, step_duration);
        run_until_idle(fixture->base);
        assert_true(fixture->base->heap.live_bytes < initial_bytes + max_bytes);
    }
    run_until(fixture->base, peer_receive_pattern(&connection->peer, LARGE_SIZE));
    assert_transferred(fixture, LARGE_SIZE);
    assert_true(gyre_channel_is_open(connection->channel));
    assert_ptr_equal(gyre_pipeline_next(connection->channel, nullptr), connection->context);
    assert_null(gyre_pipeline_next(connection->channel, connection->context));
}

static void a_slow_peer_gets_the_file_with_little_memory(void **state) {
    send_with_bounded_memory(*state, GYRE_MS(10), 512 << 10);
}

static void a_fast_peer_gets_the_file_with_bounded_read_ahead(void **state) {
    send_with_bounded_memory(*state, 0, 3 << 19);
}

static void a_file_that_is_truncated_during_read_ahead_fails_the_send(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    gyre_file *file = open_pattern_file(fixture, LARGE_SIZE);
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(gyre_file_send(file, connection->channel, 0, LARGE_SIZE, &fixture->future));
    gyre_file_release(file);
    assert_ok(truncate("data", 3 << 20));
    run_until(fixture->base, peer_read_to_eof(&connection->peer));
    assert_aborted(fixture, GYRE_ETRUNCATED);
}

static void later_writes_transfers_and_a_close_follow_the_file(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    enum { PART_COUNT = 40, PART_SIZE = 70000, GAP_SIZE = 10 };
    gyre_file *file = open_pattern_file(fixture, PART_COUNT * (PART_SIZE + GAP_SIZE));
    open_tcp_connection(connection, (gyre_channel_options){.write_limit = 100000});
    spy write_spy = {};
    for (int i = 0; i < PART_COUNT; i++) {
        int64_t offset = (int64_t)connection->bytes_written;
        assert_ok(gyre_file_send(file, connection->channel, offset, 0, nullptr));
        assert_ok(gyre_file_send(file, connection->channel, offset, PART_SIZE, nullptr));
        connection->bytes_written += PART_SIZE;
        assert_ok(write_pattern_buffer(connection, GAP_SIZE, spy_task, &write_spy));
    }
    gyre_channel_close(connection->channel);
    assert_status(gyre_file_send(file, connection->channel, 0, 1, nullptr), GYRE_ECLOSED);
    gyre_file_release(file);
    run_until(fixture->base, peer_read_to_eof(&connection->peer));
    assert_int_equal(connection->peer.end, PEER_EOF);
    assert_int_equal(connection->peer.received, connection->bytes_written);
    assert_int_equal(write_spy.calls, PART_COUNT);
}

/* A fiber's stream writes in the same way. */
static void a_write_from_the_last_handler_follows_the_file(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    write_text_file("data", "file");
    gyre_file *file = open_test_file(fixture, "data", O_RDONLY);
    open_unix_connection(connection, (gyre_channel_options){});
    for (int i = 0; i < 2; i++) {
        assert_ok(gyre_file_send(file, connection->channel, 0, GYRE_FILE_TO_END, nullptr));
        assert_ok(gyre_context_write_buffer(connection->context, new_text_buffer(fixture, ";")));
    }
    gyre_file_release(file);
    peer_expect_text(fixture->base, &connection->peer, "file;file;");
}

static int add_length_framing(gyre_channel *channel, void *) {
    return gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LENGTH});
}

static void copy_through_handlers(file_fixture *fixture, gyre_channel_options sender_options,
                                  gyre_channel_options receiver_options) {
    gyre_file *input = open_pattern_file(fixture, LARGE_SIZE);
    gyre_file *output = open_test_file(fixture, "copy", O_WRONLY | O_CREAT);
    int fds[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
    gyre_channel *sender = nullptr;
    gyre_channel *receiver = nullptr;
    assert_ok(gyre_channel_adopt(fixture->loop, fds[0], &sender_options, &sender));
    assert_ok(gyre_channel_adopt(fixture->loop, fds[1], &receiver_options, &receiver));
    gyre_future *send = nullptr;
    assert_ok(gyre_file_receive(output, receiver, GYRE_FILE_TO_END, nullptr, &fixture->future));
    assert_ok(gyre_file_send(input, sender, 0, LARGE_SIZE, &send));
    gyre_channel_end_output(sender);
    gyre_file_release(input);
    gyre_file_release(output);
    gyre_channel_release(sender);
    gyre_channel_release(receiver);
    assert_transferred(fixture, LARGE_SIZE);
    assert_file_pattern("copy", LARGE_SIZE);
    assert_ok(finish_future(fixture, send));
}

static void both_directions_pass_through_a_framing(void **state) {
    const gyre_channel_options options = {.setup = add_length_framing};
    copy_through_handlers(*state, options, options);
}

static gyre_tls *client_tls, *server_tls;

static int add_client_tls(gyre_channel *channel, void *) {
    return gyre_tls_add(channel, client_tls, "localhost");
}

static int add_server_tls(gyre_channel *channel, void *) {
    return gyre_tls_add(channel, server_tls, nullptr);
}

/* Both transfers start before the handshake. */
static void both_directions_pass_through_tls(void **state) {
    const test_certificate identity =
        create_certificate((certificate_request){.subject = "server", .names = "DNS:localhost"});
    const gyre_tls_options server_options = {
        .identity = {.certificate_pem = identity.certificate, .key_pem = identity.key}};
    assert_ok(gyre_tls_server_new(&server_options, &server_tls));
    assert_ok(
        gyre_tls_client_new(&(gyre_tls_options){.ca_pem = identity.certificate}, &client_tls));
    copy_through_handlers(*state, (gyre_channel_options){.setup = add_client_tls},
                          (gyre_channel_options){.setup = add_server_tls});
    gyre_tls_release(client_tls);
    gyre_tls_release(server_tls);
}

static void a_failed_send_aborts_the_channel_and_fails_delayed_writes(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    gyre_file *file = open_pattern_file(fixture, 100);
    open_unix_connection(connection, (gyre_channel_options){});
    assert_status(gyre_file_send(file, connection->channel, -1, 1, nullptr), -EINVAL);
    assert_status(gyre_file_send(file, connection->channel, 0, -2, nullptr), -EINVAL);
    assert_status(gyre_file_receive(file, connection->channel, 1, nullptr, nullptr), -EBADF);
    assert_ok(gyre_file_send(file, connection->channel, 0, 101, &fixture->future));
    assert_ok(gyre_file_send(file, connection->channel, 0, 1, nullptr));
    gyre_file_release(file);
    spy write_spy = {};
    assert_ok(write_pattern_buffer(connection, 1, spy_task, &write_spy));
    assert_aborted(fixture, GYRE_ETRUNCATED);
    assert_called_once(write_spy, GYRE_ETRUNCATED);

    start_send(fixture, LARGE_SIZE, (gyre_channel_options){});
    run_until_idle(fixture->base);
    assert_ok(gyre_future_cancel(fixture->future));
    assert_aborted(fixture, -ECANCELED);

    start_send(fixture, LARGE_SIZE, (gyre_channel_options){});
    run_until(fixture->base, gyre_channel_queued(connection->channel));
    peer_close(&connection->peer);
    assert_aborted(fixture, -ECONNRESET);
}

static void a_drain_waits_for_a_send(void **state) {
    file_fixture *fixture = *state;
    start_send(fixture, LARGE_SIZE, (gyre_channel_options){});
    assert_ok(gyre_loop_shutdown(fixture->loop, 0, TEST_TIMEOUT, nullptr));
    run_until(fixture->base, peer_read_to_eof(&fixture->connection->peer));
    assert_int_equal(fixture->connection->peer.received, LARGE_SIZE);
    assert_transferred(fixture, LARGE_SIZE);
}

static void a_slow_disk_pauses_the_channel_and_a_drain_waits(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    restart_pool(fixture, (gyre_pool_options){.threads = 1});
    start_receive(fixture, "copy", LARGE_SIZE, 0);
    block_pool(fixture);
    run_until(fixture->base, (peer_send_pattern(&connection->peer, LARGE_SIZE),
                              gyre_channel_is_paused(connection->channel)));
    assert_in_range(connection->peer.sent, 1, MAX_BUFFERED_SIZE);
    assert_ok(gyre_loop_shutdown(fixture->loop, 0, TEST_TIMEOUT, nullptr));
    unblock_pool(fixture);
    run_until(fixture->base, peer_send_pattern(&connection->peer, LARGE_SIZE));
    assert_transferred(fixture, LARGE_SIZE);
    assert_file_pattern("copy", LARGE_SIZE);
}

static void reply_to_upload(void *arg, gyre_future *) {
    test_connection *connection = arg;
    if (!connection->reads) gyre_channel_write(connection->channel, "stored", strlen("stored"));
}

static void further_input_is_passed_on_after_the_listeners(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    const char *const contents[] = {"", "body"};
    for (size_t i = 0; i < COUNT_OF(contents); i++) {
        start_receive(fixture, "copy", (int64_t)strlen(contents[i]), 0);
        assert_ok(gyre_future_listen(fixture->future, reply_to_upload, connection));
        peer_send_text(&connection->peer, i ? "bodynext" : "next");
        peer_shutdown_output(&connection->peer);
        peer_expect_text(fixture->base, &connection->peer, "stored");
        assert_closes(connection, GYRE_CLOSED_BY_EOF, 0);
        assert_transferred(fixture, (int64_t)strlen(contents[i]));
        assert_file_text("copy", contents[i]);
        assert_string_equal(connection->input, "next|");
        assert_string_equal(connection->events, "active ended closed");
        finish_connection(connection);
    }
}

static void a_failed_receive_aborts_the_channel(void **state) {
    file_fixture *fixture = *state;
    peer_socket *peer = &fixture->connection->peer;
    const struct {
        const char *path;
        int64_t size, max_size;
        int error;
    } cases[] = {{"/dev/full", GYRE_FILE_TO_END, 0, -ENOSPC},
                 {"copy", GYRE_FILE_TO_END, 3, -EFBIG},
                 {"copy", 5, 0, GYRE_ETRUNCATED}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_receive(fixture, cases[i].path, cases[i].size, cases[i].max_size);
        peer_send_text(peer, "text");
        peer_shutdown_output(peer);
        assert_aborted(fixture, cases[i].error);
    }
    assert_file_text("copy", "text");
    assert_true(log_contains(&fixture->base->log, "more than 3 bytes (max_size)"));
    start_receive(fixture, "copy", GYRE_FILE_TO_END, 0);
    assert_ok(gyre_future_cancel(fixture->future));
    assert_aborted(fixture, -ECANCELED);
}

static void a_receive_times_out_only_if_the_peer_is_silent(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    restart_pool(fixture, (gyre_pool_options){.threads = 1});
    start_receive(fixture, "copy", GYRE_FILE_TO_END, 0);
    block_pool(fixture);
    for (int i = 0; i < 3; i++) {
        assert_true(peer_send_pattern(&connection->peer, connection->peer.sent + 1));
        run_until_idle(fixture->base);
        advance_clock(fixture->base, GYRE_SECONDS(200));
        run_until_idle(fixture->base);
    }
    run_until(fixture->base, (peer_send_pattern(&connection->peer, LARGE_SIZE),
                              gyre_channel_is_paused(connection->channel)));
    advance_clock(fixture->base, GYRE_HOURS(1));
    run_until_idle(fixture->base);
    unblock_pool(fixture);
    assert_status(gyre_future_status(fixture->future), GYRE_EPENDING);
    struct stat status;
    run_until(fixture->base,
              stat("copy", &status) == 0 && (uint64_t)status.st_size == connection->peer.sent);
    for (int i = 0; i < 3; i++) {
        run_until_idle(fixture->base);
        advance_clock(fixture->base, GYRE_SECONDS(301));
    }
    assert_aborted(fixture, GYRE_EREADTIMEOUT);
}

static int add_line_framing(gyre_channel *channel, void *) {
    return gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE});
}

static void pause_recorder(test_connection *connection, gyre_buffer *) {
    gyre_context_pause(connection->context);
}

static void a_receive_after_the_end_of_input_gets_only_what_is_buffered(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    gyre_file *file = open_test_file(fixture, "copy", O_WRONLY | O_CREAT);
    for (int is_buffered = 0; is_buffered < 2; is_buffered++) {
        open_unix_connection(connection, (gyre_channel_options){.setup = add_line_framing});
        gyre_context_hold(connection->context, true);
        if (is_buffered) connection->on_read = pause_recorder;
        peer_send_text(&connection->peer, "head\nbody\n");
        peer_shutdown_output(&connection->peer);
        run_until(fixture->base, is_buffered ? connection->reads > 0
                                             : gyre_channel_input_has_ended(connection->channel));
        run_until_idle(fixture->base);
        gyre_context_resume(connection->context);
        assert_ok(gyre_file_receive(file, connection->channel, GYRE_FILE_TO_END,
                                    &(gyre_file_receive_options){.before = connection->context},
                                    &fixture->future));
        assert_status(run_operation(fixture, 0), is_buffered ? 0 : GYRE_ECLOSED);
        finish_connection(connection);
    }
    assert_file_text("copy", "body");
    gyre_file_release(file);
}

static void an_immediate_shutdown_fails_transfers_in_progress(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    restart_pool(fixture, (gyre_pool_options){.threads = 1});
    gyre_file *file = open_test_file(fixture, "/dev/zero", O_RDONLY);
    start_receive(fixture, "copy", GYRE_FILE_TO_END, 0);
    block_pool(fixture);
    gyre_future *send = nullptr;
    assert_ok(gyre_file_send(file, connection->channel, 0, GYRE_FILE_TO_END, &send));
    gyre_file_release(file);
    run_until(fixture->base, (peer_send_pattern(&connection->peer, LARGE_SIZE),
                              gyre_channel_is_paused(connection->channel)));
    gyre_loop_shutdown_now(fixture->loop);
    assert_ok(gyre_loop_run(fixture->loop));
    unblock_pool(fixture);
    assert_status(finish_future(fixture, send), connection->error);
    assert_status(run_operation(fixture, 0), connection->error);
}

static void an_allocation_failure_never_gives_a_wrong_success(void **state) {
    file_fixture *fixture = *state;
    test_connection *connection = fixture->connection;
    enum { SIZE = 400000 };
    gyre_file *input = open_pattern_file(fixture, SIZE);
    for (long index = 1; index < 30; index++) {
        start_receive(fixture, "copy", SIZE, 0);
        fixture->base->heap.fail_in = index;
        int send_error = gyre_file_send(input, connection->channel, 0, SIZE, nullptr);
        if (!send_error)
            run_until(fixture->base,
                      peer_receive_pattern(&connection->peer, SIZE) || connection->closed);
        run_until(fixture->base, connection->closed || peer_send_pattern(&connection->peer, SIZE));
        int status = run_operation(fixture, 0);
        fixture->base->heap.fail_in = 0;
        if (status)
            assert_status(status, -ENOMEM);
        else
            assert_file_pattern("copy", SIZE);
        finish_connection(connection);
    }
    assert_true(fixture->base->heap.failures);
    gyre_file_release(input);
}

static void a_receive_under_a_fiber_stream_is_refused(void **state) {
    file_fixture *fixture = *state;
    gyre_file *file = open_test_file(fixture, "data", O_WRONLY | O_CREAT);
    open_unix_connection(fixture->connection, (gyre_channel_options){});
    gyre_channel *channel = fixture->connection->channel;
    gyre_stream *stream = nullptr;
    assert_ok(gyre_pipeline_add(channel, &gyre_stream_placeholder, nullptr));
    assert_status(gyre_file_receive(file, channel, 1, nullptr, nullptr), -EINVAL);
    assert_ok(gyre_stream_new(channel, &stream));
    assert_status(gyre_file_receive(file, channel, 1, nullptr, nullptr), -EINVAL);
    assert_true(log_contains(&fixture->base->log, "channel has a fiber stream"));
    gyre_stream_free(stream);
    gyre_file_release(file);
    finish_connection(fixture->connection);
}

int main() {
    const struct CMUnitTest tests[] = {
        file_test(a_slow_peer_gets_the_file_with_little_memory),
        file_test(a_fast_peer_gets_the_file_with_bounded_read_ahead),
        file_test(a_file_that_is_truncated_during_read_ahead_fails_the_send),
        file_test(later_writes_transfers_and_a_close_follow_the_file),
        file_test(a_write_from_the_last_handler_follows_the_file),
        file_test(both_directions_pass_through_a_framing),
        file_test(both_directions_pass_through_tls),
        file_test(a_failed_send_aborts_the_channel_and_fails_delayed_writes),
        file_test(a_drain_waits_for_a_send),
        file_test(a_slow_disk_pauses_the_channel_and_a_drain_waits),
        file_test(further_input_is_passed_on_after_the_listeners),
        file_test(a_failed_receive_aborts_the_channel),
        file_test(a_receive_times_out_only_if_the_peer_is_silent),
        file_test(a_receive_after_the_end_of_input_gets_only_what_is_buffered),
        file_test(a_receive_under_a_fiber_stream_is_refused),
        file_test(an_immediate_shutdown_fails_transfers_in_progress),
        file_test(an_allocation_failure_never_gives_a_wrong_success),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
