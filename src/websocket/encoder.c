#include "websocket/encoder.h"

#include "websocket/frame.h"
#include "websocket/handler.h"
#include "websocket/handshake/handshake.h"
#include "websocket/mask.h"
#include "websocket/messages.h"
#include <gyre/memory_budget.h>
#include <gyre/websocket.h>
#include <string.h>

/* Compressing a smaller payload costs more than it saves. */
static constexpr size_t MIN_COMPRESSED_SIZE = 32;
/* RAND_bytes costs far more than a short frame, so one call supplies many masking keys. */
static constexpr size_t KEY_BATCH_SIZE = 256;

static int write_bytes(gyre_context *context, gyre_buffer *bytes, gyre_task_fn done, void *arg) {
    if (!done) return gyre_context_write_buffer(context, bytes);
    return gyre_context_write_message(context, gyre_message_of(&gyre_buffer_type, bytes), done,
                                      arg);
}

static int take_masking_key(gyre_context *context, gyre__ws_connection *self,
                            uint32_t *masking_key) {
    if (!self->masking_keys)
        self->masking_keys = gyre_buffer_new(gyre_context_buffers(context), KEY_BATCH_SIZE);
    if (!self->masking_keys) return -ENOMEM;
    if (!gyre_buffer_size(self->masking_keys)) {
        uint8_t random_bytes[KEY_BATCH_SIZE];
        int error = gyre__ws_get_random_bytes(random_bytes, sizeof random_bytes);
        if (!error)
            error = gyre_buffer_append(self->masking_keys, random_bytes, sizeof random_bytes);
        if (error) return error;
    }
    size_t remaining_bytes = gyre_buffer_size(self->masking_keys) - sizeof *masking_key;
    memcpy(masking_key, gyre_buffer_data(self->masking_keys) + remaining_bytes,
           sizeof *masking_key);
    return gyre_buffer_narrow(self->masking_keys, 0, remaining_bytes);
}

/* Takes ownership of `payload`, and returns the masked bytes. Masks in place unless `payload` is
 * shared. */
static gyre_buffer *mask_payload(gyre_context *context, gyre_buffer *payload,
                                 uint32_t masking_key) {
    gyre_cursor source = gyre_buffer_cursor(payload);
    uint8_t *destination = gyre_buffer_edit(payload);
    gyre_buffer *result =
        destination ? payload : gyre_buffer_new(gyre_context_buffers(context), source.left);
    if (destination || !gyre_buffer_extend(result, source.left, &destination))
        gyre__ws_mask(destination, source.next, source.left, masking_key);
    if (result != payload) gyre_buffer_release(payload);
    return result;
}

/* Takes ownership of `payload`, which may be null, and writes it as one frame. */
static int write_payload(gyre_context *context, gyre__ws_connection *self, int first_byte,
                         gyre_buffer *payload, gyre_task_fn done, void *arg) {
    gyre__ws_header header = {.first_byte = (uint8_t)first_byte, .is_masked = self->is_client};
    int error = header.is_masked ? take_masking_key(context, self, &header.masking_key) : 0;
    if (header.is_masked && payload && !error)
        payload = mask_payload(context, payload, header.masking_key);
    if (!payload) return -ENOMEM;
    uint8_t bytes[GYRE__WS_MAX_HEADER_SIZE];
    header.size = gyre_buffer_size(payload);
    size_t size = gyre__ws_header_write(header, bytes);
    /* A shared payload is written after a separate header, to avoid a copy. */
    if (!error)
        error = gyre_buffer_edit(payload) ? gyre_buffer_prepend(payload, bytes, size)
                                          : gyre_context_write(context, bytes, size);
    if (!error) return write_bytes(context, payload, done, arg);
    gyre_buffer_release(payload);
    return error;
}

int gyre__ws_write_frame(gyre_context *context, gyre_buffer *frame, gyre_task_fn done, void *arg) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    if (!frame) return -ENOMEM;
    gyre_cursor cursor = gyre_buffer_cursor(frame);
    self->is_close_sent |= *cursor.next == (GYRE__WS_FINAL | GYRE__WS_CLOSE);
    if (!self->is_client) return write_bytes(context, frame, done, arg);
    gyre__ws_header header;
    gyre_cursor_bytes(&cursor, (size_t)gyre__ws_header_read(cursor, &header));
    gyre_buffer *payload =
        gyre_buffer_copy(gyre_context_buffers(context), cursor.next, cursor.left);
    gyre_buffer_release(frame);
    return write_payload(context, self, header.first_byte, payload, done, arg);
}

/* The deflater's window is only a cache: the peer can inflate a message that was compressed without
 * it. */
static bool may_keep_deflater() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes < stats.limit_bytes / 2;
}

static int write_data_message(gyre_context *context, gyre__ws_connection *self, int opcode,
                              gyre_buffer *payload, gyre_task_fn done, void *arg) {
    size_t size = self->deflater.parameters.window_bits ? gyre_buffer_size(payload) : 0;
    if (size < MIN_COMPRESSED_SIZE || size > INT32_MAX)
        return write_payload(context, self, GYRE__WS_FINAL | opcode, payload, done, arg);
    gyre_buffer *compressed = gyre__ws_deflate(&self->deflater, gyre_context_buffers(context),
                                               gyre_buffer_data(payload), size);
    gyre_buffer_release(payload);
    if (!may_keep_deflater()) gyre__ws_deflate_free(&self->deflater);
    int error = gyre__ws_update_memory_count(context);
    if (error) {
        gyre_buffer_release(compressed);
        return error;
    }
    return write_payload(context, self, GYRE__WS_FINAL | GYRE__WS_COMPRESSED | opcode, compressed,
                         done, arg);
}

static int reject_write(gyre_message message, int error) {
    gyre_message_destroy(message);
    return error;
}

int gyre__ws_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    const gyre_message_type *type = message.type;
    if (self->is_close_sent) return reject_write(message, GYRE_ECLOSED);
    if (type == &gyre__ws_frame_type) return gyre__ws_write_frame(context, message.data, done, arg);
    bool is_binary = type == &gyre_websocket_binary_type || type == &gyre_buffer_type;
    if (type == &gyre_websocket_text_type) {
        gyre_cursor text = gyre_buffer_cursor(message.data);
        if (!gyre__ws_utf8_is_valid(text.next, text.left))
            return reject_write(message, GYRE_EMALFORMED);
    } else if (!is_binary && type != &gyre__ws_validated_text_type) {
        /* Other types, such as a file region, would be sent without a frame header. */
        return reject_write(message, GYRE_EUNHANDLED);
    }
    return write_data_message(context, self, is_binary ? GYRE__WS_BINARY : GYRE__WS_TEXT,
                              message.data, done, arg);
}
