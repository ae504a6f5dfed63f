/* The message types, and the send functions, which any thread may call. Masking and compression
 * depend on the connection's state, so the handler does them on the loop. */
#include "websocket/messages.h"

#include "websocket/frame.h"
#include "websocket/utf8.h"
#include <gyre/loop.h>
#include <gyre/services.h>
#include <gyre/websocket.h>
#include <string.h>

static void release_buffer(void *buffer) {
    gyre_buffer_release(buffer);
}

static void *keep_buffer(void *buffer) {
    return gyre_buffer_keep(buffer);
}

static size_t get_buffer_size(const void *buffer) {
    return gyre_buffer_size(buffer);
}

#define BUFFER_OPERATIONS .destroy = release_buffer, .keep = keep_buffer, .size = get_buffer_size

const gyre_message_type gyre_websocket_text_type = {.name = "WebSocket text", BUFFER_OPERATIONS};
const gyre_message_type gyre_websocket_binary_type = {.name = "WebSocket binary",
                                                      BUFFER_OPERATIONS};
const gyre_message_type gyre_websocket_pong_type = {.name = "WebSocket pong", BUFFER_OPERATIONS};
const gyre_message_type gyre_websocket_closing_type = {.name = "WebSocket closing"};
const gyre_message_type gyre__ws_validated_text_type = {.name = "WebSocket text",
                                                        BUFFER_OPERATIONS};
const gyre_message_type gyre__ws_frame_type = {.name = "WebSocket frame", BUFFER_OPERATIONS};

gyre_buffer *gyre__ws_frame_new(gyre_buffer_pool *pool, int opcode, const void *payload,
                                size_t size) {
    uint8_t bytes[GYRE__WS_MAX_HEADER_SIZE];
    gyre__ws_header header = {.first_byte = (uint8_t)(GYRE__WS_FINAL | opcode), .size = size};
    gyre_buffer *frame = gyre_buffer_copy(pool, payload, size);
    /* The header fits in the headroom, so this fails only if `frame` is null. */
    gyre_buffer_prepend(frame, bytes, gyre__ws_header_write(header, bytes));
    return frame;
}

gyre_buffer *gyre__ws_close_frame_new(gyre_buffer_pool *pool, int code, const char *reason,
                                      size_t size) {
    uint8_t payload[GYRE__WS_MAX_CONTROL_SIZE] = {(uint8_t)(code >> 8), (uint8_t)code};
    if (size) memcpy(payload + GYRE__WS_CODE_SIZE, reason, size);
    return gyre__ws_frame_new(pool, GYRE__WS_CLOSE, payload,
                              code == GYRE_WEBSOCKET_NO_CODE ? 0 : GYRE__WS_CODE_SIZE + size);
}

static gyre_buffer_pool *get_buffer_pool(const gyre_channel *channel) {
    return gyre_loop_buffers(gyre_channel_loop(channel));
}

static int validate_payload(gyre_websocket_kind kind, const void *bytes, size_t size) {
    if (kind == GYRE_WEBSOCKET_BINARY) return 0;
    if (kind != GYRE_WEBSOCKET_TEXT) return -EINVAL;
    return gyre__ws_utf8_is_valid(bytes, size) ? 0 : GYRE_EMALFORMED;
}

static int send_validated_payload(gyre_channel *channel, gyre_websocket_kind kind,
                                  gyre_buffer *payload) {
    const gyre_message_type *type =
        kind == GYRE_WEBSOCKET_TEXT ? &gyre__ws_validated_text_type : &gyre_websocket_binary_type;
    return gyre_channel_write_message(channel, gyre_message_of(type, payload), nullptr, nullptr);
}

int gyre_websocket_send(gyre_channel *channel, gyre_websocket_kind kind, const void *bytes,
                        size_t size) {
    int error = validate_payload(kind, bytes, size);
    return error ? error
                 : send_validated_payload(channel, kind,
                                          gyre_buffer_copy(get_buffer_pool(channel), bytes, size));
}

int gyre_websocket_send_buffer(gyre_channel *channel, gyre_websocket_kind kind,
                               gyre_buffer *buffer) {
    int error =
        buffer ? validate_payload(kind, gyre_buffer_data(buffer), gyre_buffer_size(buffer)) : 0;
    if (!error) return send_validated_payload(channel, kind, buffer);
    gyre_buffer_release(buffer);
    return error;
}

int gyre_websocket_broadcast(gyre_channel_group *group, gyre_websocket_kind kind, const void *bytes,
                             size_t size, gyre_channel *except) {
    int error = validate_payload(kind, bytes, size);
    if (error) return error;
    gyre_loop *loop = gyre_loop_current();
    gyre_buffer *frame = gyre__ws_frame_new(
        loop ? gyre_loop_buffers(loop) : nullptr,
        kind == GYRE_WEBSOCKET_TEXT ? GYRE__WS_TEXT : GYRE__WS_BINARY, bytes, size);
    return gyre_channel_group_broadcast_message(group, gyre_message_of(&gyre__ws_frame_type, frame),
                                                except);
}

static int send_frame(gyre_channel *channel, gyre_buffer *frame) {
    return gyre_channel_write_message(channel, gyre_message_of(&gyre__ws_frame_type, frame),
                                      nullptr, nullptr);
}

int gyre_websocket_ping(gyre_channel *channel, const void *bytes, size_t size) {
    if (size > GYRE__WS_MAX_CONTROL_SIZE) return -EMSGSIZE;
    return send_frame(channel,
                      gyre__ws_frame_new(get_buffer_pool(channel), GYRE__WS_PING, bytes, size));
}

int gyre_websocket_close(gyre_channel *channel, int code, const char *reason) {
    size_t size = reason ? strlen(reason) : 0;
    if (!gyre__ws_code_is_valid(code)) return -EINVAL;
    if (size > GYRE__WS_MAX_CONTROL_SIZE - GYRE__WS_CODE_SIZE) return -EMSGSIZE;
    if (!gyre__ws_utf8_is_valid(reason, size)) return GYRE_EMALFORMED;
    int error =
        send_frame(channel, gyre__ws_close_frame_new(get_buffer_pool(channel), code, reason, size));
    gyre_channel_close(channel);
    return error;
}
