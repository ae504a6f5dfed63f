/* One WebSocket endpoint on a test channel, whose application handler echoes. The test acts as the
 * peer, with its own frame encoder and decoder. */
#pragma once

#include "support/test.h"
#include "websocket/options.h"
#include <gyre/testing.h>
#include <stdio.h>
#include <string.h>

/* Values and flags of a frame's first byte. */
enum { CONTINUATION = 0, TEXT = 1, BINARY = 2, CLOSE = 0x88, PING = 0x89, PONG = 0x8a };
enum { FIN = 0x80, COMPRESSED = 0x40 };

typedef struct {
    int first_byte;
    const void *payload;
    size_t size;
} ws_frame;

#define FRAME(first_byte, literal) {first_byte, literal, sizeof(literal) - 1}
#define NORMAL_CLOSE_CODE "\x03\xe8"

static const gyre_websocket_options deflate_options = {.compress = true};

struct ws_endpoint {
    gyre_websocket_options options;
    bool is_client, is_echo_disabled;
    gyre_test_channel *test;
    gyre_channel *channel;
    gyre_context *application_context;
    counting_allocator heap;
    log_capture log;
    char received_events[256]; /* by the application handler, such as `text hi|pong|` */
    int close_code;            /* read in the `closed` callback */
    gyre_cursor unread_output;
};

/* The endpoint under test. */
extern struct ws_endpoint endpoint;

void ws_echo_message(gyre_context *context, gyre_message *message);

extern const gyre_handler ws_application_handler;

/* Adds the handlers as after a handshake in which the peer accepted every option. */
int ws_set_up_without_handshake(gyre_channel *channel, void *);

int ws_endpoint_teardown(void **);

#define endpoint_test(function) cmocka_unit_test_teardown(function, ws_endpoint_teardown)

void ws_endpoint_open_with_setup(int (*setup)(gyre_channel *channel, void *arg), void *arg);

/* Tears down the previous endpoint first. */
void ws_endpoint_open(bool is_client, gyre_websocket_options options);

#define open_server(...) ws_endpoint_open(false, (gyre_websocket_options){__VA_ARGS__})
#define open_client(...) ws_endpoint_open(true, (gyre_websocket_options){__VA_ARGS__})

void ws_append_frame(gyre_buffer *encoded, ws_frame frame, bool is_masked);

/* Encodes `frames` as the peer sends them. A frame with a null `payload` ends the array. */
gyre_buffer *ws_encode_frames(const ws_frame *frames);

#define feed_frames(...)                                                                           \
    gyre_test_channel_feed_buffer(endpoint.test,                                                   \
                                  ws_encode_frames((const ws_frame[]){__VA_ARGS__, {}}))

/* Returns the next frame that the endpoint sent, unmasked and valid until the next call. Its
 * `payload` is null if there is none. */
ws_frame ws_take_sent_frame();

/* Describes the frames sent since the last call, such as `text hi|close 1000 bye|`. */
const char *ws_describe_sent_frames();

#define assert_sent(expected) assert_string_equal(ws_describe_sent_frames(), expected)
#define assert_output_ended() assert_true(gyre_test_channel_output_ended(endpoint.test))
#define assert_output_open() assert_false(gyre_test_channel_output_ended(endpoint.test))

/* Ends the endpoint's input, and returns the error of its `closed` callback. */
int ws_end_input_and_get_status();

/* Asserts that a client and a server respond to `frames` with `expected`, and that the server does
 * so however the input is split. */
void ws_check_response(gyre_websocket_options options, const char *expected,
                       const ws_frame *frames);

#define assert_response_with_options(options, expected, ...)                                       \
    ws_check_response(options, expected, (const ws_frame[]){__VA_ARGS__, {}})
#define assert_response(...) assert_response_with_options((gyre_websocket_options){}, __VA_ARGS__)
