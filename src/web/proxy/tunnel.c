/* The bytes are relayed unchanged. The frames to the client are scanned only so that a drain can
 * start the closing handshake between two of them, instead of waiting for its deadline. */
#include "web/proxy/tunnel.h"

#include "util/math.h"
#include <gyre/link.h>

enum { OPCODE_CLOSE = 8, LENGTH_16_BITS = 126, LENGTH_64_BITS = 127, MASK_SIZE = 4 };

/* The header's format is in RFC 6455, 5.2. */
static void add_header_byte(gyre__web_frame_scanner *self, uint8_t byte) {
    self->header[self->header_size++] = byte;
    if (self->header_size < 2) return;
    uint64_t length = self->header[1] & 0x7f;
    size_t length_size = length == LENGTH_64_BITS ? 8 : length == LENGTH_16_BITS ? 2 : 0;
    if (self->header_size < 2 + length_size) return;
    if (length_size) length = 0;
    for (size_t i = 0; i < length_size; i++) length = length << 8 | self->header[2 + i];
    self->remaining_bytes = (length & INT64_MAX) + (self->header[1] & 0x80 ? MASK_SIZE : 0);
    self->has_close_frame |= (self->header[0] & 0xf) == OPCODE_CLOSE;
    self->header_size = 0;
}

size_t gyre__web_scan_frame(gyre__web_frame_scanner *self, const uint8_t *bytes, size_t size) {
    size_t offset = 0;
    while (offset < size && !self->remaining_bytes) {
        add_header_byte(self, bytes[offset++]);
        if (gyre__web_is_between_frames(self)) return offset;
    }
    size_t payload_size = GYRE__MIN(size - offset, self->remaining_bytes);
    self->remaining_bytes -= payload_size;
    return offset + payload_size;
}

typedef struct {
    gyre__web_frame_scanner scanner;
    bool is_draining, has_sent_close;
} tunnel;

static void send_close_if_due(gyre_context *context) {
    static const uint8_t going_away[] = {0x80 | OPCODE_CLOSE, 2, 1001 >> 8, 1001 & 0xff};
    tunnel *self = gyre_context_state(context);
    if (!self->is_draining || self->has_sent_close || self->scanner.has_close_frame ||
        !gyre__web_is_between_frames(&self->scanner))
        return;
    self->has_sent_close = true;
    gyre_context_write(context, going_away, sizeof going_away);
}

/* No frame may follow a Close frame, so later output is dropped. */
static int on_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    tunnel *self = gyre_context_state(context);
    if (message.type != &gyre_buffer_type)
        return gyre_context_write_message(context, message, done, arg);
    gyre_buffer *data = message.data;
    size_t size = gyre_buffer_size(data), offset = 0;
    while (offset < size && !self->has_sent_close) {
        offset +=
            gyre__web_scan_frame(&self->scanner, gyre_buffer_data(data) + offset, size - offset);
        if (self->is_draining) break;
    }
    if (offset < size) {
        data = gyre_buffer_slice(data, 0, offset);
        gyre_message_destroy(message);
    }
    int error =
        gyre_context_write_message(context, gyre_message_of(&gyre_buffer_type, data), done, arg);
    if (!error) send_close_if_due(context);
    return error;
}

static void on_drain(gyre_context *context) {
    ((tunnel *)gyre_context_state(context))->is_draining = true;
    send_close_if_due(context);
}

/* Deferred, since status 101 is written after the handler has been added. */
static int on_added(gyre_context *context) {
    if (gyre_channel_is_draining(gyre_context_channel(context))) gyre_context_defer(context);
    return 0;
}

int gyre__web_open_tunnel(gyre_channel *client, gyre_channel *upstream) {
    static const gyre_handler handler = {.name = "WebSocket tunnel",
                                         .state_size = sizeof(tunnel),
                                         .added = on_added,
                                         .drain = on_drain,
                                         .write = on_write,
                                         .deferred = on_drain};
    gyre_context *context;
    int error = gyre_pipeline_insert(client, GYRE_PLACE_LAST, nullptr, &handler, nullptr, &context);
    if (error) return error;
    error = gyre_channel_link(client, upstream);
    if (error) gyre_context_remove(context);
    return error;
}
