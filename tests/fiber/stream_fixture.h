/* Helpers for the tests of streams, which run in a fiber. */
#pragma once

#include "fiber/fiber_fixture.h"
#include "fiber/stream/stream.h"
#include "support/allocation_streak.h"
#include "support/servers.h"
#include <string.h>

/* Lets the loop run until `condition` is true. The fixture fails a test that takes too long. */
#define yield_until(condition)                                                                     \
    while (!(condition)) assert_ok(gyre_fiber_sleep(GYRE_US(100)))

#define assert_read_status(actual, expected) assert_status((int)(actual), expected)

/* Returns a stream on a TCP connection to `*peer`. */
gyre_stream *open_stream(peer_socket *peer, gyre_channel_options options);

gyre_stream *connect_stream(const gyre_server *server, const gyre_channel_options *options);

void write_text(gyre_stream *stream, const char *text);
void expect_line(gyre_stream *stream, const char *expected);

/* Reads until EOF, and compares the bytes with `expected`. */
void expect_remainder(gyre_stream *stream, const char *expected);

/* Writes the first `size` bytes of the pattern with one call. */
int write_stream_pattern(gyre_stream *stream, size_t size);
void expect_stream_pattern(gyre_stream *stream, size_t size);

/* Serves a connection as examples/fiber_echo.c does. */
int echo_stream(void *arg, gyre_stream *stream);

/* Spawns a fiber on the current loop, and returns its future. */
gyre_future *spawn_test_fiber(gyre_call_fn fn, void *arg);

/* Waits until the server's channels have closed, and frees the server. */
void stop_server(gyre_server *server);

uint64_t get_budget_used_bytes();
