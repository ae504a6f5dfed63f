/* A close delivers all output to a slow reader, and a write error follows the received input. */
#include "support/spy.h"
#include "support/test_connection.h"
#include <linux/sockios.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REPLY_SIZE = 1 << 20, INPUT_SIZE = 100000 };

static unsigned long unsupported_request;

/* Replaces the C library's function, and fails `unsupported_request` as qemu-user does. */
int ioctl(int fd, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    if (request != unsupported_request) return (int)syscall(SYS_ioctl, fd, request, argument);
    errno = ENOTTY;
    return -1;
}

/* The kernel takes most of the reply at once, and the peer's window opens about every 30 s. */
static void a_close_waits_for_a_slow_reader_that_keeps_sending(void **state) {
    test_connection *connection = *state;
    peer_socket *peer = &connection->peer;
    open_tcp_connection(connection, (gyre_channel_options){.send_buffer = REPLY_SIZE});
    assert_ok(gyre__os->setsockopt(peer->fd, SOL_SOCKET, SO_RCVBUF, &(int){64 << 10}, sizeof(int)));
    assert_ok(write_pattern(connection, REPLY_SIZE));
    gyre_channel_close(connection->channel);
    for (uint64_t position = 0; position < 3 * REPLY_SIZE / 4;) {
        for (int i = 0; i < 6; i++) {
            advance_clock(connection->fixture, GYRE_SECONDS(5));
            assert_int_equal(peer_send_bytes(peer, "x", 1), 1);
        }
        position += REPLY_SIZE / 4;
        run_until(connection->fixture, peer_receive_pattern(peer, position) || peer->end);
    }
    run_until(connection->fixture, peer_read_to_eof(peer));
    assert_int_equal(peer->received, REPLY_SIZE);
    assert_int_equal(peer->end, PEER_EOF);
}

/* The peer's kernel has the whole reply, and its program would fail at a write after a reset. */
static void
slow_input_after_a_large_reply_extends_the_linger_up_to_the_stall_timeout(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(write_pattern(connection, INPUT_SIZE));
    gyre_channel_close(connection->channel);
    run_until(connection->fixture, peer_read_to_eof(&connection->peer));
    int second_count = 0;
    for (; !connection->closed && second_count < 100; second_count++) {
        assert_int_equal(peer_send_bytes(&connection->peer, "x", 1), 1);
        run_until_idle(connection->fixture);
        advance_clock(connection->fixture, GYRE_SECONDS(1));
    }
    assert_in_range(second_count, 60, 63);
    assert_closes(connection, GYRE_CLOSED_BY_TIMEOUT, GYRE_ELINGER);
}

static void close_with_unread_output(test_connection *connection) {
    assert_ok(write_pattern(connection, 1000));
    gyre_channel_close(connection->channel);
    run_until_idle(connection->fixture);
}

static void a_close_fails_if_the_kernels_queue_never_shrinks(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    close_with_unread_output(connection);
    for (int i = 0; i < 12; i++) {
        assert_false(connection->closed);
        advance_clock(connection->fixture, GYRE_SECONDS(5));
    }
    assert_closes(connection, GYRE_CLOSED_BY_TIMEOUT, GYRE_EWRITESTALLED);
}

static void abort_after_turns(gyre_context *context) {
    int *remaining_turn_count = gyre_context_arg(context);
    if (--*remaining_turn_count)
        gyre_context_defer(context);
    else
        gyre_channel_abort(gyre_context_channel(context), 0);
}

/* A channel that terminates in the turn of a linger timeout has no active deadline, so its outbound
 * buffer is cached for the next channel. The loop over `turn_count` includes that turn. */
static void stalled_time_does_not_carry_over_to_another_channel(void **state) {
    static const gyre_handler aborting_handler = {.deferred = abort_after_turns};
    const gyre_channel_options options = {.stall_timeout = GYRE_SECONDS(10)};
    test_connection *first = *state;
    for (int turn_count = 1; turn_count <= 4; turn_count++) {
        test_connection second = {.fixture = first->fixture};
        int remaining_turn_count = turn_count;
        gyre_context *context = nullptr;
        open_unix_connection(first, options);
        open_unix_connection(&second, options);
        assert_ok(gyre_pipeline_insert(first->channel, GYRE_PLACE_FIRST, nullptr, &aborting_handler,
                                       &remaining_turn_count, &context));
        close_with_unread_output(first);
        gyre_context_defer(context);
        advance_clock(first->fixture, GYRE_SECONDS(5));
        assert_closes(first, GYRE_CLOSED_BY_US, GYRE_EABORTED);
        finish_connection(first);

        close_with_unread_output(&second);
        advance_clock(second.fixture, GYRE_SECONDS(5));
        bool has_closed_early = second.closed;
        finish_connection(&second);
        assert_false(has_closed_early);
    }
}

static void a_shutdown_reports_output_that_is_still_in_the_kernel(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){.send_buffer = REPLY_SIZE});
    /* Each write is a small part of the kernel's queue, so the last fits. */
    while (gyre_channel_in_flight(connection->channel) < 150000) {
        assert_ok(write_pattern(connection, 10000));
        run_until(connection->fixture, !gyre_channel_queued(connection->channel));
    }
    assert_ok(gyre_loop_shutdown(connection->fixture->loop, 0, GYRE_SECONDS(1), nullptr));
    run_until_idle(connection->fixture);
    advance_clock(connection->fixture, GYRE_SECONDS(1));
    assert_closes(connection, GYRE_CLOSED_BY_US, -ECANCELED);
    assert_true(log_contains(&connection->fixture->log, "cut off 1 channel"));
    assert_false(log_contains(&connection->fixture->log, " 0 bytes"));
}

/* The input and the reset both reach the socket before the loop sees either. */
static void send_input_and_reset(test_connection *connection, size_t size) {
    assert_true(peer_send_pattern(&connection->peer, size));
    peer_reset(&connection->peer);
}

static void write_and_flush(test_connection *connection, spy *written) {
    assert_ok(write_pattern_buffer(connection, 2000, spy_task, written));
    gyre_channel_flush(connection->channel);
}

static void input_precedes_a_write_error(void **state) {
    for (int is_tcp = 0; is_tcp < 2; is_tcp++) {
        test_connection *connection = *state;
        spy written = {};
        (is_tcp ? open_tcp_connection : open_unix_connection)(connection, (gyre_channel_options){});
        size_t size = is_tcp ? 1000 : INPUT_SIZE;
        send_input_and_reset(connection, size);
        write_and_flush(connection, &written);
        assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
        assert_int_equal(connection->bytes_read, size);
        assert_called_once(written, -ECONNRESET);
        if (is_tcp) assert_string_equal(connection->events, "active closed");
        finish_connection(connection);
    }
}

static void input_precedes_a_write_error_on_a_paused_channel(void **state) {
    test_connection *connection = *state;
    spy written = {};
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_channel_pause(connection->channel);
    run_until_idle(connection->fixture);
    send_input_and_reset(connection, INPUT_SIZE);
    write_and_flush(connection, &written);
    advance_clock(connection->fixture, GYRE_SECONDS(30));
    assert_sleeps(connection->fixture);
    assert_false(connection->closed);
    assert_not_called(written);
    gyre_channel_resume(connection->channel);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_int_equal(connection->bytes_read, INPUT_SIZE);
}

static void a_pause_that_waits_for_the_failed_write_ends_at_the_stall_timeout(void **state) {
    test_connection *connection = *state;
    spy written = {};
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_channel_pause(connection->channel);
    run_until_idle(connection->fixture);
    send_input_and_reset(connection, 1);
    write_and_flush(connection, &written);
    run_until_idle(connection->fixture);
    assert_false(connection->closed);
    advance_clock(connection->fixture, GYRE_SECONDS(60));
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_called_once(written, -ECONNRESET);
}

/* As a proxy's back end, which is paused for as long as the slow client needs. */
static void a_pause_that_awaits_no_write_loses_nothing_however_long(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_channel_pause(connection->channel);
    run_until_idle(connection->fixture);
    send_input_and_reset(connection, INPUT_SIZE);
    assert_ok(write_pattern(connection, 1));
    for (int i = 0; i < 5; i++) {
        run_until_idle(connection->fixture);
        advance_clock(connection->fixture, GYRE_MINUTES(1));
    }
    gyre_channel_resume(connection->channel);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_int_equal(connection->bytes_read, INPUT_SIZE);
}

static void without_input_a_pause_does_not_delay_the_error(void **state) {
    test_connection *connection = *state;
    spy written = {};
    open_unix_connection(connection, (gyre_channel_options){});
    gyre_channel_pause(connection->channel);
    run_until_idle(connection->fixture);
    peer_close(&connection->peer);
    write_and_flush(connection, &written);
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
}

static void unread_input_includes_the_end_and_hides_no_error(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_false(gyre_channel_has_unread_input(connection->channel));
    peer_send_text(&connection->peer, "x");
    assert_true(gyre_channel_has_unread_input(connection->channel));
    run_until(connection->fixture, connection->reads);
    assert_false(gyre_channel_has_unread_input(connection->channel));
    peer_shutdown_output(&connection->peer);
    assert_true(gyre_channel_has_unread_input(connection->channel));
    finish_connection(connection);

    open_tcp_connection(connection, (gyre_channel_options){});
    peer_reset(&connection->peer);
    wait_until(gyre_channel_has_unread_input(connection->channel));
    assert_closes(connection, GYRE_CLOSED_BY_RESET, -ECONNRESET);
    assert_string_equal(connection->events, "active closed");
}

static void a_shutdown_reports_output_in_a_kernel_without_siocoutqnsd(void **state) {
    unsupported_request = SIOCOUTQNSD;
    a_shutdown_reports_output_that_is_still_in_the_kernel(state);
    unsupported_request = 0;
}

static void output_in_a_unix_peers_queue_counts_as_transmitted(void **state) {
    test_connection *connection = *state;
    open_unix_connection(connection, (gyre_channel_options){});
    assert_ok(write_pattern(connection, 1000));
    run_until(connection->fixture, !gyre_channel_queued(connection->channel));
    assert_int_equal(gyre_channel_get_untransmitted_size(connection->channel), 0);
}

static void the_untransmitted_size_does_not_count_the_fin(void **state) {
    test_connection *connection = *state;
    open_tcp_connection(connection, (gyre_channel_options){.send_buffer = REPLY_SIZE});
    gyre_channel *channel = connection->channel;
    /* The peer does not read, so the kernel cannot transmit the last writes. */
    while (gyre_channel_in_flight(channel) < 150000) {
        assert_ok(write_pattern(connection, 10000));
        run_until(connection->fixture, !gyre_channel_queued(channel));
    }
    size_t size_before_fin = gyre_channel_get_untransmitted_size(channel);
    gyre_channel_end_output(channel);
    run_until_idle(connection->fixture);
    assert_in_range(gyre_channel_get_untransmitted_size(channel), 0, size_before_fin);
}

int main() {
    const struct CMUnitTest tests[] = {
        connection_test(a_close_waits_for_a_slow_reader_that_keeps_sending),
        connection_test(slow_input_after_a_large_reply_extends_the_linger_up_to_the_stall_timeout),
        connection_test(a_close_fails_if_the_kernels_queue_never_shrinks),
        connection_test(stalled_time_does_not_carry_over_to_another_channel),
        connection_test(a_shutdown_reports_output_that_is_still_in_the_kernel),
        connection_test(a_shutdown_reports_output_in_a_kernel_without_siocoutqnsd),
        connection_test(output_in_a_unix_peers_queue_counts_as_transmitted),
        connection_test(the_untransmitted_size_does_not_count_the_fin),
        connection_test(input_precedes_a_write_error),
        connection_test(input_precedes_a_write_error_on_a_paused_channel),
        connection_test(a_pause_that_waits_for_the_failed_write_ends_at_the_stall_timeout),
        connection_test(a_pause_that_awaits_no_write_loses_nothing_however_long),
        connection_test(without_input_a_pause_does_not_delay_the_error),
        connection_test(unread_input_includes_the_end_and_hides_no_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
