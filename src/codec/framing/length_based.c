/* Framings whose frame size is known from the header: a length field, a varint or a fixed size. */
#include "codec/framing/framing.h"

#include "util/compiler.h"
#include <arpa/inet.h>
#include <string.h>

typedef struct {
    gyre_decoder decoder;
    uint32_t header_size; /* up to the end of the length field; the whole size of a fixed frame */
    uint32_t strip_size;
    int32_t adjustment;
    uint8_t width; /* 0 for a varint */
    uint8_t order;
} length_framing;

/* Clamps `length` so that sums cannot overflow. The clamped value still exceeds every `max_size`.
 */
static int64_t clamp_length(uint64_t length) {
    return (int64_t)GYRE__MIN(length, INT64_MAX / 2);
}

static int pass_frame(gyre_context *context, gyre_decoder_input *input, uint64_t size,
                      size_t strip_size) {
    input->need = size;
    if (GYRE__UNLIKELY(size > input->size)) return 0;
    int error = gyre_decoder_pass(context, input, strip_size, (size_t)size - strip_size);
    return error ? error : (int)size;
}

static uint64_t read_length_field(const length_framing *self, const uint8_t *frame) {
    const uint8_t *field = frame + self->header_size - self->width;
    if (GYRE__LIKELY(self->width == 4 && self->order == GYRE_BIG_ENDIAN)) {
        /* Fast path for the default settings. */
        uint32_t value = 0;
        memcpy(&value, field, sizeof value);
        return ntohl(value);
    }
    gyre_cursor cursor = gyre_cursor_on(field, self->width);
    return gyre_cursor_uint(&cursor, self->width, self->order);
}

static int decode_length(gyre_context *context, gyre_decoder_input *input) {
    const length_framing *self = input->state;
    if (GYRE__UNLIKELY(input->size < self->header_size)) return 0;
    int64_t body_size = clamp_length(read_length_field(self, input->bytes)) + self->adjustment;
    if (body_size < 0 || self->header_size + body_size < self->strip_size) return GYRE_EMALFORMED;
    return pass_frame(context, input, (uint64_t)(self->header_size + body_size), self->strip_size);
}

static int decode_varint(gyre_context *context, gyre_decoder_input *input) {
    gyre_cursor cursor = gyre_cursor_on(input->bytes, input->size);
    uint64_t body_size = (uint64_t)clamp_length(gyre_cursor_varint(&cursor));
    if (cursor.error) return cursor.error == GYRE_ETRUNCATED ? 0 : cursor.error;
    size_t header_size = input->size - cursor.left;
    return pass_frame(context, input, header_size + body_size, header_size);
}

static int decode_fixed(gyre_context *context, gyre_decoder_input *input) {
    return pass_frame(context, input, ((const length_framing *)input->state)->header_size, 0);
}

static int prepend_length(const length_framing *self, gyre_buffer *buffer, uint64_t size) {
    if (!self->width) return gyre_buffer_prepend_varint(buffer, size);
    if (clamp_length(size) < self->adjustment) return GYRE_EMALFORMED;
    int error = gyre_buffer_prepend_uint(buffer, size - (uint64_t)(int64_t)self->adjustment,
                                         self->width, self->order);
    return error == -ERANGE ? GYRE_EFRAMETOOLARGE : error;
}

/* For a frame that cannot be modified: a shared or wrapped buffer, or a file region. */
static int write_separate_length(gyre_context *context, const length_framing *self, uint64_t size) {
    gyre_buffer *header = gyre_buffer_new(gyre_context_buffers(context), 0);
    int error = prepend_length(self, header, size);
    if (!error) return gyre_context_write_buffer(context, header);
    gyre_buffer_release(header);
    return error;
}

static int write_length(gyre_context *context, gyre_message frame) {
    const length_framing *self = gyre_context_state(context);
    if (frame.type == &gyre_file_region_type)
        return write_separate_length(context, self, ((const gyre_file_region *)frame.data)->size);
    size_t size = gyre_buffer_size(frame.data);
    return gyre_buffer_edit(frame.data) ? prepend_length(self, frame.data, size)
                                        : write_separate_length(context, self, size);
}

static int encode_frame(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    int error = gyre__framing_is_frame(message) ? write_length(context, message) : 0;
    if (!error) return gyre_context_write_message(context, message, done, arg);
    gyre_message_destroy(message);
    return error;
}

static int on_added(gyre_context *context) {
    const gyre_framing *framing = gyre_context_arg(context);
    length_framing *self = gyre_context_state(context);
    if (framing->kind == GYRE_FRAMING_VARINT)
        return gyre__framing_configure_decoder(context, decode_varint);
    if (framing->kind == GYRE_FRAMING_FIXED) {
        self->header_size = (uint32_t)framing->size;
        return gyre__framing_configure_decoder(context, decode_fixed);
    }
    self->header_size = (uint32_t)(framing->offset + framing->width);
    self->strip_size = (uint32_t)framing->strip;
    self->adjustment = framing->adjustment;
    self->width = (uint8_t)framing->width;
    self->order = (uint8_t)framing->order;
    return gyre__framing_configure_decoder(context, decode_length);
}
static void resolve_length_options(gyre__validator *validator, gyre_framing *framing) {
    GYRE__RESOLVE_OPTION(validator, framing, width, 4, 1, 8);
    gyre__validate_range(validator, "order", framing->order, GYRE_BIG_ENDIAN, GYRE_LITTLE_ENDIAN,
                         " (a gyre_byte_order)");
    gyre__validate_range(validator, "offset", framing->offset, 0,
                         (int64_t)INT32_MAX - framing->width, "");
    if (gyre__validator_has_failed(validator)) return;
    framing->strip = (int)gyre__resolve_optional(validator, "strip", framing->strip,
                                                 framing->offset + framing->width, 0);
    if (framing->offset || framing->strip != framing->width) framing->decode_only = true;
}
static void resolve_fixed_options(gyre__validator *validator, gyre_framing *framing) {
    gyre__validate_range(validator, "size", framing->size, 1, INT64_MAX, "");
    framing->max_size = framing->size;
    framing->decode_only = true;
}

#define DECODER_FIELDS                                                                             \
    .name = "length-based framing", .state_size = sizeof(length_framing), .added = on_added,       \
    GYRE_DECODER_CALLBACKS, .migrate = gyre_decoder_migrate

const gyre_handler *gyre__length_based_resolve(gyre__validator *validator, gyre_framing *framing) {
    static const gyre_handler decoder = {DECODER_FIELDS},
                              codec = {DECODER_FIELDS, .write = encode_frame};
    if (framing->kind == GYRE_FRAMING_LENGTH) resolve_length_options(validator, framing);
    if (framing->kind == GYRE_FRAMING_FIXED) resolve_fixed_options(validator, framing);
    return framing->decode_only ? &decoder : &codec;
}
