/* A stream's reads, writes and close, with a plain socket as the peer. */
#include "fiber/stream_fixture.h"
#include <gyre/memory_budget.h>
#include <gyre/socket.h>
#include <unistd.h>

enum { LARGE_SIZE = 2 << 20 };

static const gyre_channel_options DEFAULTS = {}, SMALL_BUFFER = {.send_buffer = 32 << 10};
static peer_socket peer;

static void close_both_ends(gyre_stream *stream) {
    gyre_stream_free(stream);
    peer_close(&peer);
}

static gyre_stream *open_with_input(const char *text) {
    gyre_stream *stream = open_stream(&peer, DEFAULTS);
    peer_send_text(&peer, text);
    peer_shutdown_output(&peer);
    return stream;
}

static int send_bytes_singly(void *text, gyre_value *) {
    for (const char *byte = text; *byte; byte++) {
        assert_int_equal(peer_send_bytes(&peer, byte, 1), 1);
        assert_ok(gyre_fiber_sleep(GYRE_US(50)));
    }
    peer_shutdown_output(&peer);
    return 0;
}

static int write_large_pattern(void *stream, gyre_value *) {
    return write_stream_pattern(stream, LARGE_SIZE);
}

static int read_one_line(void *stream, gyre_value *) {
    char line[64];
    return (int)gyre_stream_read_line(stream, line, sizeof line);
}

static void reads_are_the_same_however_the_input_is_split(void **) {
    char input[] = "one\r\n\ntwo\rthree\n12345678tail\r", bytes[8];
    for (int is_split = 0; is_split < 2; is_split++) {
        gyre_stream *stream = is_split ? open_stream(&peer, DEFAULTS) : open_with_input(input);
        if (is_split) gyre_future_release(spawn_test_fiber(send_bytes_singly, input));
        expect_line(stream, "one");
        expect_line(stream, "");
        expect_line(stream, "two\rthree");
        assert_ok(gyre_stream_read_exactly(stream, bytes, 7));
        assert_memory_equal(bytes, "1234567", 7);
        assert_int_equal(gyre_stream_read(stream, bytes, 1), 1);
        assert_int_equal(bytes[0], '8');
        assert_status(gyre_stream_read_exactly(stream, bytes, 6), GYRE_ETRUNCATED);
        expect_line(stream, "tail\r");
        assert_read_status(gyre_stream_read_line(stream, bytes, 8), GYRE_EEOF);
        assert_read_status(gyre_stream_read(stream, bytes, 8), GYRE_EEOF);
        assert_status(gyre_stream_read_exactly(stream, bytes, 8), GYRE_EEOF);
        assert_int_equal(gyre_stream_read(stream, bytes, 0), 0);
        expect_remainder(stream, "");
        close_both_ends(stream);
    }
}

static void a_read_above_its_limit_consumes_nothing(void **) {
    char line[4];
    gyre_buffer *buffer = nullptr;
    gyre_stream *stream = open_with_input("abc\r\nabcd\nabcd");
    assert_read_status(gyre_stream_read_line(stream, nullptr, 0), GYRE_EFRAMETOOLARGE);
    assert_int_equal(gyre_stream_read_line(stream, line, sizeof line), 3);
    assert_read_status(gyre_stream_read_line(stream, line, sizeof line), GYRE_EFRAMETOOLARGE);
    expect_line(stream, "abcd");
    assert_read_status(gyre_stream_read_line(stream, line, sizeof line), GYRE_EFRAMETOOLARGE);
    assert_status(gyre_stream_read_all(stream, 3, &buffer), GYRE_EFRAMETOOLARGE);
    assert_ok(gyre_stream_read_all(stream, 4, &buffer));
    assert_int_equal(gyre_buffer_size(buffer), 4);
    gyre_buffer_release(buffer);
    close_both_ends(stream);
}

static void a_timed_out_or_cancelled_read_loses_no_byte(void **state) {
    char bytes[16];
    gyre_stream *stream = open_stream(&peer, DEFAULTS);
    peer_send_text(&peer, "par");
    assert_ok(gyre_stream_set_read_timeout(stream, GYRE_MS(2)));
    assert_read_status(gyre_stream_read_line(stream, bytes, sizeof bytes), GYRE_EREADTIMEOUT);
    assert_ok(gyre_stream_set_read_timeout(stream, GYRE_FOREVER));
    peer_send_text(&peer, "ti");
    GYRE_SCOPE(scope, GYRE_MS(5));
    assert_status(gyre_stream_read_exactly(stream, bytes, sizeof bytes), -ETIMEDOUT);
    assert_status(gyre_stream_write(stream, "x", 1), -ETIMEDOUT);
    gyre_scope_end(&scope, 0);

    gyre_future *reader = spawn_test_fiber(read_one_line, stream);
    yield_until(stream->reader);
    assert_read_status(gyre_stream_read(stream, bytes, 1), -EBUSY);
    assert_ok(gyre_future_cancel(reader));
    gyre_future_release(reader);
    yield_until(!stream->reader);
    peer_send_text(&peer, "al\n");
    expect_line(stream, "partial");
    assert_false(peer_is_readable(&peer));
    assert_status(gyre_stream_set_read_timeout(stream, -5), -EINVAL);
    assert_true(log_contains(&((loop_fixture *)*state)->log, "timeout is -5"));
    close_both_ends(stream);
}

static void unread_input_is_bounded_and_counts_in_the_budget(void **) {
    gyre_stream *stream = open_stream(&peer, DEFAULTS);
    yield_until((peer_send_pattern(&peer, LARGE_SIZE), stream->is_paused));
    assert_in_range(stream->input.byte_count, 1, 3 * GYRE__STREAM_MAX_READ_AHEAD);
    yield_until(get_budget_used_bytes() >= stream->input.byte_count);
    expect_stream_pattern(stream, peer.sent);
    yield_until(!get_budget_used_bytes());
    close_both_ends(stream);
}

static int read_large_block(void *stream, gyre_value *) {
    static uint8_t bytes[LARGE_SIZE];
    int error = gyre_stream_read_exactly(stream, bytes, LARGE_SIZE);
    assert_true(error || matches_pattern(bytes, 0, LARGE_SIZE));
    return error;
}

static void a_large_read_exceeds_the_read_ahead_but_not_the_budget(void **) {
    for (int is_limited = 0; is_limited < 2; is_limited++) {
        assert_ok(gyre_memory_budget_set_limit(is_limited ? 32 << 10 : 0));
        gyre_stream *stream = open_stream(&peer, DEFAULTS);
        gyre_future *reader = spawn_test_fiber(read_large_block, stream);
        yield_until(
            (peer_send_pattern(&peer, LARGE_SIZE), gyre_future_status(reader) != GYRE_EPENDING));
        assert_status(gyre_fiber_await_take(reader, nullptr), is_limited ? GYRE_EMEMORYBUDGET : 0);
        assert_null(stream->input.first);
        close_both_ends(stream);
    }
    assert_ok(gyre_memory_budget_set_limit(0));
}

static void single_bytes_are_merged_while_a_read_waits(void **) {
    gyre_stream *stream = open_stream(&peer, DEFAULTS);
    gyre_future *reader = spawn_test_fiber(read_large_block, stream);
    for (size_t size = 1; size <= 50; size++)
        yield_until((peer_send_pattern(&peer, size), stream->input.byte_count == size));
    assert_ptr_equal(stream->input.first, stream->input.last);
    peer_shutdown_output(&peer);
    assert_status(gyre_fiber_await_take(reader, nullptr), GYRE_ETRUNCATED);
    expect_stream_pattern(stream, 50);
    close_both_ends(stream);
}

static int add_line_framing(gyre_channel *channel, void *) {
    return gyre_framing_add(channel, &(gyre_framing){.kind = GYRE_FRAMING_LINE});
}

static void expect_frame(gyre_stream *stream, const char *expected) {
    gyre_message frame;
    assert_ok(gyre_stream_read_message(stream, &frame));
    assert_int_equal(gyre_message_size(frame), strlen(expected));
    assert_memory_equal(gyre_buffer_data(frame.data), expected, strlen(expected));
    gyre_message_destroy(frame);
}

static void frames_keep_their_boundaries_in_both_directions(void **) {
    static char received[200'001];
    char byte = 0;
    gyre_stream *stream = open_stream(&peer, (gyre_channel_options){.setup = add_line_framing});
    peer_send_text(&peer, "one\n\ntwo\nthree\n");
    expect_frame(stream, "one");
    expect_frame(stream, "");
    assert_int_equal(gyre_stream_read(stream, &byte, 1), 1);
    expect_frame(stream, "wo");
    expect_frame(stream, "three");

    assert_ok(gyre_stream_write_format(stream, "%200000d", 7));
    for (size_t size = 0; size < sizeof received;) {
        yield_until(peer_is_readable(&peer));
        size += (size_t)recv(peer.fd, received + size, sizeof received - size, 0);
    }
    assert_ptr_equal(memchr(received, '\n', sizeof received), received + 200'000);
    assert_int_equal(received[199'999], '7');
    close_both_ends(stream);
}

static void input_is_readable_after_a_reset(void **) {
    char line[16];
    gyre_stream *stream = open_stream(&peer, DEFAULTS);
    peer_send_text(&peer, "whole\npart");
    yield_until(stream->input.byte_count);
    peer_reset(&peer);
    yield_until(stream->is_closed);
    expect_line(stream, "whole");
    assert_read_status(gyre_stream_read_line(stream, line, sizeof line), -ECONNRESET);
    assert_status(gyre_stream_write(stream, "x", 1), -ECONNRESET);
    assert_status(gyre_stream_close(stream), -ECONNRESET);
    gyre_stream_free(stream);
}

static int end_output(void *stream, gyre_value *) {
    return gyre_stream_end_output(stream);
}

static void a_write_waits_for_a_slow_reader_while_another_fiber_reads(void **) {
    gyre_stream *stream = open_stream(
        &peer, (gyre_channel_options){.send_buffer = 32 << 10, .write_limit = 256 << 10});
    gyre_future *writer = spawn_test_fiber(write_large_pattern, stream);
    gyre_future *half_close = spawn_test_fiber(end_output, stream);
    yield_until(!gyre__list_is_empty(&stream->writers));
    peer_send_text(&peer, "during\n");
    expect_line(stream, "during");
    assert_status(gyre_future_status(writer), GYRE_EPENDING);
    yield_until(peer_read_to_eof(&peer));
    assert_int_equal(peer.end, PEER_EOF);
    assert_int_equal(peer.received, LARGE_SIZE);
    assert_ok(gyre_fiber_await_take(writer, nullptr));
    assert_ok(gyre_fiber_await_take(half_close, nullptr));
    assert_status(gyre_stream_write(stream, "x", 1), GYRE_ECLOSED);
    peer_send_text(&peer, "after\n");
    expect_line(stream, "after");
    close_both_ends(stream);
}

static void an_interrupted_large_write_resets_the_connection(void **) {
    gyre_stream *stream = open_stream(&peer, SMALL_BUFFER);
    gyre_future *writer = spawn_test_fiber(write_large_pattern, stream);
    yield_until(!gyre__list_is_empty(&stream->writers));
    assert_ok(gyre_future_cancel(writer));
    gyre_future_release(writer);
    yield_until(stream->is_closed);
    yield_until(peer_read_to_eof(&peer));
    assert_status(peer.end, -ECONNRESET);
    close_both_ends(stream);
}

static void a_reset_ends_a_blocked_write_while_input_is_paused(void **) {
    gyre_stream *stream = open_stream(
        &peer, (gyre_channel_options){.send_buffer = 32 << 10, .stall_timeout = GYRE_FOREVER});
    gyre_future *writer = spawn_test_fiber(write_large_pattern, stream);
    yield_until((peer_send_pattern(&peer, LARGE_SIZE), stream->is_paused));
    peer_reset(&peer);
    assert_status(gyre_fiber_await_take(writer, nullptr), -ECONNRESET);
    expect_stream_pattern(stream, stream->input.byte_count);
    gyre_stream_free(stream);
}

static void a_peer_that_never_reads_fails_the_write(void **) {
    gyre_stream *stream = open_stream(
        &peer, (gyre_channel_options){.send_buffer = 32 << 10, .stall_timeout = GYRE_MS(5)});
    assert_status(write_stream_pattern(stream, LARGE_SIZE), GYRE_EWRITESTALLED);
    close_both_ends(stream);
}

static int close_stream(void *stream, gyre_value *) {
    return gyre_stream_close(stream);
}

static void close_and_free_lose_no_output(void **) {
    gyre_stream *stream = open_stream(&peer, SMALL_BUFFER);
    gyre_future *reader = spawn_test_fiber(read_one_line, stream);
    gyre_future *writer = spawn_test_fiber(write_large_pattern, stream);
    gyre_future *closer = spawn_test_fiber(close_stream, stream);
    yield_until(peer_read_to_eof(&peer));
    assert_int_equal(peer.received, LARGE_SIZE);
    assert_ok(gyre_fiber_await_take(writer, nullptr));
    assert_status(gyre_fiber_await_take(reader, nullptr), GYRE_ECLOSED);
    peer_close(&peer);
    assert_ok(gyre_fiber_await_take(closer, nullptr));
    gyre_stream_free(stream);

    stream = open_stream(
        &peer, (gyre_channel_options){.send_buffer = 32 << 10, .high_water = 2 * LARGE_SIZE});
    peer_send_text(&peer, "never read");
    assert_ok(write_stream_pattern(stream, LARGE_SIZE));
    gyre_stream_free(stream);
    yield_until(peer_read_to_eof(&peer));
    assert_int_equal(peer.end, PEER_EOF);
    assert_int_equal(peer.received, LARGE_SIZE);
    peer_close(&peer);
}

static void a_stream_can_be_added_after_both_directions_have_ended(void **) {
    gyre_channel *channel = nullptr;
    gyre_stream *stream = nullptr;
    assert_ok(
        gyre_channel_adopt(gyre_loop_current(), peer_create_pair(&peer, true), nullptr, &channel));
    gyre_channel_hold(channel);
    gyre_channel_end_output(channel);
    peer_shutdown_output(&peer);
    yield_until(gyre_channel_input_has_ended(channel));
    assert_ok(gyre_stream_new(channel, &stream));
    gyre_channel_unhold(channel);
    gyre_channel_release(channel);
    assert_status(gyre_stream_write(stream, "x", 1), GYRE_ECLOSED);
    expect_remainder(stream, "");
    close_both_ends(stream);
}

static int try_write_in_handler(gyre_context *context, gyre_message message, gyre_task_fn done,
                                void *arg) {
    assert_status(gyre_stream_write(gyre_context_arg(context), "x", 1), -EPERM);
    return gyre_context_write_message(context, message, done, arg);
}

static int use_from_another_loop(void *stream, gyre_value *) {
    gyre_stream_free(stream);
    int error = gyre_stream_close(stream);
    return error == gyre_stream_set_read_timeout(stream, 1) ? error : 0;
}

static void misuse_is_refused_and_logged(void **state) {
    static const gyre_handler handler = {.write = try_write_in_handler};
    loop_fixture *fixture = *state;
    gyre_stream *stream = open_stream(&peer, DEFAULTS);
    assert_ok(gyre_pipeline_insert(gyre_stream_get_channel(stream), GYRE_PLACE_FIRST, nullptr,
                                   &handler, stream, nullptr));
    write_text(stream, "x");
    assert_true(log_contains(&fixture->log, "gyre_stream_write"));

    gyre_loop *other_loop = nullptr;
    gyre_future *result = nullptr;
    assert_ok(gyre_loop_new(nullptr, &other_loop));
    assert_ok(gyre_fiber_spawn(other_loop, use_from_another_loop, stream, nullptr, &result));
    assert_status(gyre_fiber_await_take(result, nullptr), GYRE_EWRONGTHREAD);
    assert_true(log_contains(&fixture->log, "gyre_stream_free was called off the loop's thread"));
    assert_true(gyre_channel_is_open(stream->channel));
    assert_ok(gyre_loop_shutdown(other_loop, 0, TEST_TIMEOUT, &result));
    assert_ok(gyre_fiber_await_take(result, nullptr));
    gyre_loop_release(other_loop);
    close_both_ends(stream);
}

static int read_after_delayed_input(void *arg, gyre_stream *stream) {
    const int *fd = arg;
    /* The loop receives this only once the fiber waits, so the read has to start its timeout. */
    assert_int_equal(write(*fd, "late\n", 5), 5);
    expect_line(stream, "late");
    return gyre_loop_shutdown(gyre_loop_current(), 0, 0, nullptr);
}

static void streams_can_be_set_up_before_a_caller_run_loop_runs(void **) {
    log_capture log = {};
    gyre_loop *loop = nullptr;
    gyre_channel *channels[2] = {};
    gyre_stream *stream = nullptr;
    int pairs[2][2];
    assert_ok(gyre_loop_new(
        &(gyre_loop_options){.caller_run = true, .logger = get_logger_interface(&log)}, &loop));
    for (int i = 0; i < 2; i++) {
        assert_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[i]));
        assert_ok(gyre_channel_adopt(loop, pairs[i][0], nullptr, &channels[i]));
    }
    assert_ok(gyre_stream_new(channels[0], &stream));
    assert_ok(gyre_stream_set_read_timeout(stream, GYRE_HOURS(1)));
    gyre_stream_free(stream);
    assert_false(gyre_channel_is_open(channels[0]));
    assert_ok(
        gyre_stream_serve(channels[1], &(gyre_stream_service){.serve = read_after_delayed_input,
                                                              .arg = &pairs[1][1]}));
    assert_int_equal(log.lines, 0);
    assert_ok(gyre_loop_run(loop));
    assert_ok(gyre_loop_free(loop));
    for (int i = 0; i < 2; i++) {
        gyre_channel_release(channels[i]);
        close(pairs[i][1]);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        fiber_test(reads_are_the_same_however_the_input_is_split),
        fiber_test(a_read_above_its_limit_consumes_nothing),
        fiber_test(a_timed_out_or_cancelled_read_loses_no_byte),
        fiber_test(unread_input_is_bounded_and_counts_in_the_budget),
        fiber_test(a_large_read_exceeds_the_read_ahead_but_not_the_budget),
        fiber_test(single_bytes_are_merged_while_a_read_waits),
        fiber_test(frames_keep_their_boundaries_in_both_directions),
        fiber_test(input_is_readable_after_a_reset),
        fiber_test(a_write_waits_for_a_slow_reader_while_another_fiber_reads),
        fiber_test(an_interrupted_large_write_resets_the_connection),
        fiber_test(a_reset_ends_a_blocked_write_while_input_is_paused),
        fiber_test(a_peer_that_never_reads_fails_the_write),
        fiber_test(close_and_free_lose_no_output),
        fiber_test(a_stream_can_be_added_after_both_directions_have_ended),
        fiber_test(misuse_is_refused_and_logged),
        cmocka_unit_test(streams_can_be_set_up_before_a_caller_run_loop_runs),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
