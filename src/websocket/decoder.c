/* A message that arrives in one read is unmasked in place and delivered as a slice. Any other
 * message is consumed incrementally. So gyre_decoder buffers at most a header or a control frame,
 * and memory use follows the bytes received, not the length that a header declares. */
#include "websocket/decoder.h"

#include "util/math.h"
#include "websocket/control_frames.h"
#include "websocket/frame.h"
#include "websocket/handler.h"
#include "websocket/mask.h"
#include <gyre/websocket.h>

/* The compressed bytes that one step unmasks, on the stack. They inflate to at most 1 MiB. */
static constexpr size_t INFLATE_CHUNK_SIZE = 1024;

/* gyre_decoder may check the time slice only every 32 steps, so a step with more output than this
 * checks it too. */
static constexpr size_t YIELD_CHECK_OUTPUT_SIZE = 16 << 10;

static int record_invalid_data(gyre_context *context) {
    return gyre__ws_record_failure(context, GYRE_WEBSOCKET_INVALID_DATA, GYRE_EMALFORMED);
}

/* Takes ownership of `payload`. */
static void deliver_message(gyre_context *context, int opcode, gyre_buffer *payload) {
    gyre_message message = {
        opcode == GYRE__WS_TEXT ? &gyre_websocket_text_type : &gyre_websocket_binary_type, payload};
    gyre_context_pass_message(context, &message);
    gyre_buffer_release(payload);
}

/* Validates the payload after its first `previous_size` bytes. `error` is the result of the step
 * that appended them. Invalid UTF-8 is earlier in the stream, so it takes precedence however the
 * input was split. */
static int validate_appended_payload(gyre_context *context, gyre__ws_inbound_message *inbound,
                                     size_t previous_size, int error) {
    gyre_cursor payload = gyre_buffer_cursor(inbound->payload);
    inbound->has_progress |= payload.left > previous_size;
    if (inbound->opcode == GYRE__WS_TEXT &&
        !gyre__ws_utf8_feed(&inbound->utf8, payload.next + previous_size,
                            payload.left - previous_size))
        return record_invalid_data(context);
    return error == GYRE_EMALFORMED ? record_invalid_data(context) : error;
}

static int finish_message(gyre_context *context, gyre__ws_connection *self) {
    gyre__ws_inbound_message *inbound = &self->inbound;
    if (inbound->is_compressed) {
        size_t previous_size = gyre_buffer_size(inbound->payload);
        int error = gyre__ws_inflate_finish(&self->inflater, inbound->payload,
                                            (size_t)self->limits.max_message);
        error = validate_appended_payload(context, inbound, previous_size, error);
        if (error) return error;
    }
    if (inbound->utf8.remaining_bytes) return record_invalid_data(context);
    gyre__ws_inbound_message finished = *inbound;
    *inbound = (gyre__ws_inbound_message){};
    deliver_message(context, finished.opcode, finished.payload);
    return 0;
}

/* Finishes a step that has consumed `consumed_size` bytes of a data frame. */
static int finish_step(gyre_context *context, gyre__ws_connection *self, gyre_decoder_input *input,
                       size_t consumed_size) {
    input->midway = self->inbound.remaining_frame_bytes || !self->inbound.is_final_frame;
    int error = input->midway ? 0 : finish_message(context, self);
    return error ? error : (int)consumed_size;
}

static int decode_payload(gyre_context *context, gyre__ws_connection *self,
                          gyre_decoder_input *input) {
    gyre__ws_inbound_message *inbound = &self->inbound;
    size_t previous_size = gyre_buffer_size(inbound->payload);
    size_t size = GYRE__MIN(inbound->remaining_frame_bytes, input->size);
    int error = 0;
    if (inbound->is_compressed) {
        uint8_t unmasked[INFLATE_CHUNK_SIZE];
        size = GYRE__MIN(size, sizeof unmasked);
        inbound->masking_key = gyre__ws_mask(unmasked, input->bytes, size, inbound->masking_key);
        error = gyre__ws_inflate(&self->inflater, gyre_context_buffers(context), unmasked, size,
                                 inbound->payload, (size_t)self->limits.max_message);
    } else {
        uint8_t *destination = nullptr;
        error = gyre_buffer_extend(inbound->payload, size, &destination);
        if (!error)
            inbound->masking_key =
                gyre__ws_mask(destination, input->bytes, size, inbound->masking_key);
    }
    inbound->remaining_frame_bytes -= size;
    error = validate_appended_payload(context, inbound, previous_size, error);
    if (error) return error;
    size_t output_size = gyre_buffer_size(inbound->payload) - previous_size;
    int result = finish_step(context, self, input, size);
    if (result > 0 && output_size > YIELD_CHECK_OUTPUT_SIZE) gyre_context_yield(context);
    return result;
}

/* Checks that `header` is valid at this point of the message, and that its length is within
 * `max_message`. */
static int validate_data_frame(const gyre__ws_connection *self, gyre__ws_header header) {
    const gyre__ws_inbound_message *inbound = &self->inbound;
    bool is_continuation = (header.first_byte & GYRE__WS_OPCODE) == GYRE__WS_CONTINUATION;
    if (is_continuation != (inbound->opcode != 0)) return GYRE_EMALFORMED;
    if (header.first_byte & GYRE__WS_COMPRESSED)
        return self->inflater.parameters.window_bits ? 0 : GYRE_EMALFORMED;
    if (inbound->is_compressed) return 0;
    uint64_t total_size = header.size + (is_continuation ? gyre_buffer_size(inbound->payload) : 0);
    return total_size > (uint64_t)self->limits.max_message ? GYRE_EFRAMETOOLARGE : 0;
}

static int begin_frame(gyre_context *context, gyre__ws_connection *self, gyre_decoder_input *input,
                       gyre__ws_header header, size_t header_size) {
    gyre__ws_inbound_message *inbound = &self->inbound;
    if (!inbound->opcode) {
        inbound->payload =
            gyre_buffer_new(gyre_context_buffers(context), GYRE__MIN(header.size, input->size));
        if (!inbound->payload) return -ENOMEM;
        inbound->opcode = header.first_byte & GYRE__WS_OPCODE;
        inbound->is_compressed = header.first_byte & GYRE__WS_COMPRESSED;
        inbound->has_progress = true;
    }
    inbound->remaining_frame_bytes = header.size;
    inbound->masking_key = header.masking_key;
    inbound->is_final_frame = header.first_byte & GYRE__WS_FINAL;
    return finish_step(context, self, input, header_size);
}

static int decode_in_place(gyre_context *context, const gyre_decoder_input *input,
                           gyre__ws_header header, size_t header_size) {
    int opcode = header.first_byte & GYRE__WS_OPCODE;
    size_t size = (size_t)header.size;
    if (opcode == GYRE__WS_TEXT && !gyre__ws_utf8_is_valid(input->bytes + header_size, size))
        return record_invalid_data(context);
    gyre_buffer *payload = gyre_buffer_slice(input->buffer, input->offset + header_size, size);
    if (!payload) return -ENOMEM;
    deliver_message(context, opcode, payload);
    return (int)(header_size + size);
}

/* Returns false if the buffer is shared. */
static bool unmask_in_place(const gyre_decoder_input *input, gyre__ws_header header,
                            size_t header_size) {
    if (!header.masking_key) return true;
    uint8_t *bytes = gyre_buffer_edit(input->buffer);
    if (!bytes) return false;
    bytes += input->offset + header_size;
    gyre__ws_mask(bytes, bytes, (size_t)header.size, header.masking_key);
    return true;
}

static int decode_control_frame(gyre_context *context, gyre__ws_connection *self,
                                gyre_decoder_input *input, gyre__ws_header header,
                                size_t header_size) {
    uint8_t payload[GYRE__WS_MAX_CONTROL_SIZE];
    size_t size = (size_t)header.size;
    input->need = header_size + size;
    if (input->size < input->need) return 0;
    gyre__ws_mask(payload, input->bytes + header_size, size, header.masking_key);
    int error =
        gyre__ws_control_receive(context, header.first_byte & GYRE__WS_OPCODE, payload, size);
    /* A Close between fragments discards the incomplete message. */
    if (self->peer_close_code) {
        input->midway = false;
        gyre__ws_free_input_state(context);
    }
    return error ? error : (int)input->need;
}

static int decode_frame(gyre_context *context, gyre__ws_connection *self,
                        gyre_decoder_input *input) {
    gyre__ws_header header;
    int result = gyre__ws_header_read(gyre_cursor_on(input->bytes, input->size), &header);
    if (result <= 0) return result;
    size_t header_size = (size_t)result;
    if (header.is_masked == self->is_client) return GYRE_EMALFORMED;
    if (header.first_byte & GYRE__WS_CONTROL)
        return decode_control_frame(context, self, input, header, header_size);
    int error = validate_data_frame(self, header);
    if (error) return error;
    bool is_complete_message =
        (header.first_byte & (GYRE__WS_FINAL | GYRE__WS_COMPRESSED)) == GYRE__WS_FINAL &&
        !self->inbound.opcode && header.size <= input->size - header_size;
    if (is_complete_message && unmask_in_place(input, header, header_size))
        return decode_in_place(context, input, header, header_size);
    return begin_frame(context, self, input, header, header_size);
}

int gyre__ws_decode(gyre_context *context, gyre_decoder_input *input) {
    gyre__ws_connection *self = input->state;
    if (self->is_ping_unanswered) gyre__ws_control_stop_reply_deadline(context);
    if (self->peer_close_code) return (int)input->size;
    int result = self->inbound.remaining_frame_bytes ? decode_payload(context, self, input)
                                                     : decode_frame(context, self, input);
    if (result >= 0) return result;
    gyre__ws_free_input_state(context);
    int code = result == GYRE_EMALFORMED       ? GYRE_WEBSOCKET_PROTOCOL_ERROR
               : result == GYRE_EFRAMETOOLARGE ? GYRE_WEBSOCKET_TOO_LARGE
                                               : GYRE_WEBSOCKET_INTERNAL_ERROR;
    return gyre__ws_record_failure(context, code, result);
}
