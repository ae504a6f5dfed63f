#include "decoder.h"

#include "header.h"
#include "inline.h"
#include "reply.h"

#include <gyre/decoder.h>

/* The progress through an incomplete request, so that no argument is validated twice. */
typedef struct decoder_state {
    gyre_decoder base;
    size_t validated_size;
    int64_t remaining_count;
} decoder_state;

static int reject_request(gyre_context *context, const char *message) {
    reply_error(context, "Protocol error: %s", message);
    return GYRE_EMALFORMED;
}

/* Validates the bulk string at `offset` in `input`. Returns its encoded size, 0 if it is
 * incomplete, or GYRE_EMALFORMED. */
static int validate_argument(gyre_context *context, gyre_decoder_input *input, size_t offset) {
    const char *argument = (const char *)input->bytes + offset;
    if (offset == input->size) return 0;
    if (*argument != '$') {
        reply_error(context, "Protocol error: expected '$', got '%c'", *argument ? *argument : ' ');
        return GYRE_EMALFORMED;
    }
    int64_t length = 0;
    int header_size = parse_header(argument, input->size - offset, &length);
    if (header_size == 0) return 0;
    if (header_size < 0 || length < 0 ||
        length > MAX_REQUEST_SIZE - (int64_t)offset - header_size - 2)
        return reject_request(context, "invalid bulk length");

    int size = header_size + (int)length + 2;
    if ((size_t)size > input->size - offset) {
        input->need = offset + (size_t)size;
        return 0;
    }
    return memcmp(argument + size - 2, "\r\n", 2) == 0
               ? size
               : reject_request(context, "expected CRLF after bulk");
}

static int decode_array(gyre_context *context, gyre_decoder_input *input) {
    decoder_state *self = input->state;
    if (self->remaining_count == 0) {
        int64_t count = 0;
        int header_size = parse_header((const char *)input->bytes, input->size, &count);
        if (header_size < 0 || (header_size > 0 && count > MAX_REQUEST_ARGUMENTS))
            return reject_request(context, "invalid multibulk length");
        if (header_size == 0 || count <= 0) return header_size;
        self->validated_size = (size_t)header_size;
        self->remaining_count = count;
    }
    for (; self->remaining_count > 0; self->remaining_count--) {
        int size = validate_argument(context, input, self->validated_size);
        if (size <= 0) return size;
        self->validated_size += (size_t)size;
    }
    int error = gyre_decoder_pass(context, input, 0, self->validated_size);
    return error ? error : (int)self->validated_size;
}

static int decode_inline(gyre_context *context, const gyre_decoder_input *input) {
    const char *line = (const char *)input->bytes;
    size_t search_size = input->size < MAX_INLINE_SIZE ? input->size : MAX_INLINE_SIZE;
    const char *end = memchr(line + input->seen, '\n', search_size - input->seen);
    if (!end)
        return search_size < MAX_INLINE_SIZE ? 0
                                             : reject_request(context, "too big inline request");

    size_t size = (size_t)(end - line);
    gyre_buffer *request = gyre_buffer_new(gyre_context_buffers(context), size);
    int argument_count = encode_inline((kv_slice){line, size}, request);
    if (argument_count > 0) gyre_context_pass_read(context, request);
    gyre_buffer_release(request);
    if (argument_count == GYRE_EMALFORMED)
        return reject_request(context, "unbalanced quotes in request");
    return argument_count < 0 ? argument_count : (int)size + 1;
}

static int decode_request(gyre_context *context, gyre_decoder_input *input) {
    return input->bytes[0] == '*' ? decode_array(context, input) : decode_inline(context, input);
}

static int on_added(gyre_context *context) {
    /* max_size includes one more header, so that an oversized request gets an error reply. */
    const gyre_decoder_options options = {.decode = decode_request,
                                          .max_size = MAX_REQUEST_SIZE + MAX_HEADER_SIZE};
    return gyre_decoder_configure(context, &options);
}

const gyre_handler request_decoder = {
    .name = "Redis protocol",
    .state_size = sizeof(decoder_state),
    .added = on_added,
    GYRE_DECODER_CALLBACKS,
};
