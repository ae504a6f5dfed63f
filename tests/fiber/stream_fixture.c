#include "fiber/stream_fixture.h"

#include <gyre/memory_budget.h>
#include <gyre/socket.h>
#include <stdlib.h>

gyre_stream *open_stream(peer_socket *peer, gyre_channel_options options) {
    gyre_channel *channel = nullptr;
    gyre_stream *stream = nullptr;
    options.handler = &gyre_stream_placeholder;
    assert_ok(
        gyre_channel_adopt(gyre_loop_current(), peer_create_pair(peer, true), &options, &channel));
    assert_ok(gyre_stream_new(channel, &stream));
    gyre_channel_release(channel);
    return stream;
}

gyre_stream *connect_stream(const gyre_server *server, const gyre_channel_options *options) {
    char address[GYRE_ADDRESS_TEXT_SIZE];
    gyre_stream *stream = nullptr;
    gyre_address_format(gyre_server_address(server), address);
    assert_ok(gyre_stream_connect(&(gyre_client_options){.address = address}, options, &stream));
    return stream;
}

void write_text(gyre_stream *stream, const char *text) {
    assert_ok(gyre_stream_write(stream, text, strlen(text)));
}

void expect_line(gyre_stream *stream, const char *expected) {
    char line[256];
    ssize_t length = gyre_stream_read_line(stream, line, sizeof line);
    assert_ok(length < 0 ? (int)length : 0);
    assert_string_equal(line, expected);
    assert_int_equal(length, strlen(expected));
}

void expect_remainder(gyre_stream *stream, const char *expected) {
    gyre_buffer *remainder = nullptr;
    assert_ok(gyre_stream_read_all(stream, 4096, &remainder));
    assert_ok(gyre_buffer_append(remainder, "", 1));
    assert_string_equal((const char *)gyre_buffer_data(remainder), expected);
    gyre_buffer_release(remainder);
}

int write_stream_pattern(gyre_stream *stream, size_t size) {
    uint8_t *bytes = malloc(size);
    assert_non_null(bytes);
    fill_pattern(bytes, 0, size);
    int error = gyre_stream_write(stream, bytes, size);
    free(bytes);
    return error;
}

void expect_stream_pattern(gyre_stream *stream, size_t size) {
    uint8_t bytes[10'000];
    for (size_t position = 0; position < size;) {
        size_t part_size = size - position < sizeof bytes ? size - position : sizeof bytes;
        assert_ok(gyre_stream_read_exactly(stream, bytes, part_size));
        assert_true(matches_pattern(bytes, position, part_size));
        position += part_size;
    }
}

int echo_stream(void *, gyre_stream *stream) {
    for (;;) {
        gyre_message input;
        int error = gyre_stream_read_message(stream, &input);
        if (!error) error = gyre_stream_write_message(stream, input);
        if (error) return error;
    }
}

gyre_future *spawn_test_fiber(gyre_call_fn fn, void *arg) {
    gyre_future *future = nullptr;
    assert_ok(gyre_fiber_spawn(gyre_loop_current(), fn, arg, nullptr, &future));
    return future;
}

void stop_server(gyre_server *server) {
    gyre_server_drain(server, TEST_TIMEOUT);
    assert_ok(gyre_fiber_await(gyre_server_closed(server)));
    assert_int_equal(get_server_stats(server).cut_off, 0);
    gyre_server_free(server);
}

uint64_t get_budget_used_bytes() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes;
}
