/* Framings whose frames end with a delimiter, including lines. */
#include "codec/framing/framing.h"

#include "codec/line_scan.h"
#include <gyre/services.h>
#include <string.h>

typedef struct {
    gyre_decoder decoder;
    uint8_t delimiter[GYRE_MAX_DELIMITER];
    uint8_t delimiter_size;
    bool is_line;
} delimiter_framing;

/* pass_scanned_lines in codec/decoder.c is the fast path of this function, and must agree with it.
 */
static int decode_line(gyre_context *context, gyre_decoder_input *input) {
    const uint8_t *line_feed = memchr(input->bytes + input->seen, '\n', input->size - input->seen);
    if (!line_feed && !input->ended) return 0;
    size_t size = line_feed ? (size_t)(line_feed - input->bytes) : input->size;
    int error =
        gyre_decoder_pass(context, input, 0, size - (line_feed && size && line_feed[-1] == '\r'));
    return error ? error : (int)size + (line_feed != nullptr);
}

/* glibc's memmem builds a table on each call, which costs more than searching a short frame.
 * Searching for the first byte is also linear, since `delimiter_size` is bounded. */
static const uint8_t *find_delimiter(const delimiter_framing *self, const uint8_t *bytes,
                                     size_t size) {
    if (size < self->delimiter_size) return nullptr;
    const uint8_t *last_start = bytes + size - self->delimiter_size;
    for (; (bytes = memchr(bytes, self->delimiter[0], (size_t)(last_start + 1 - bytes))); bytes++)
        if (!memcmp(bytes, self->delimiter, self->delimiter_size)) break;
    return bytes;
}

static int decode_delimited(gyre_context *context, gyre_decoder_input *input) {
    const delimiter_framing *self = input->state;
    size_t start = input->seen < self->delimiter_size ? 0 : input->seen - self->delimiter_size + 1;
    const uint8_t *delimiter = find_delimiter(self, input->bytes + start, input->size - start);
    if (!delimiter) return 0;
    size_t size = (size_t)(delimiter - input->bytes);
    int error = gyre_decoder_pass(context, input, 0, size);
    return error ? error : (int)size + self->delimiter_size;
}

/* Returns true if a decoder would find a delimiter before the one appended to `frame`, including a
 * match that overlaps the appended delimiter. */
static bool contains_delimiter(const delimiter_framing *self, gyre_cursor frame) {
    if (self->is_line) return memchr(frame.next, '\n', frame.left);
    uint8_t boundary[2 * GYRE_MAX_DELIMITER];
    size_t tail_size = GYRE__MIN(frame.left, self->delimiter_size);
    memcpy(boundary, frame.next + frame.left - tail_size, tail_size);
    memcpy(boundary + tail_size, self->delimiter, self->delimiter_size);
    return find_delimiter(self, frame.next, frame.left) ||
           find_delimiter(self, boundary, tail_size + self->delimiter_size - 1);
}

static int encode_frame(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    const delimiter_framing *self = gyre_context_state(context);
    if (!gyre__framing_is_frame(message))
        return gyre_context_write_message(context, message, done, arg);
    if (message.type == &gyre_buffer_type &&
        contains_delimiter(self, gyre_buffer_cursor(message.data))) {
        gyre_loop_log_limited(gyre_context_loop(context), GYRE_LOG_WARNING,
                              "a written frame contains the %s that the framing appends; set "
                              "decode_only to write it unchanged",
                              self->is_line ? "line ending" : "delimiter");
        gyre_message_destroy(message);
        return GYRE_EMALFORMED;
    }
    /* The channel coalesces the two writes. Appending the delimiter could copy a large frame. */
    int error = gyre_context_write_message(context, message, nullptr, nullptr);
    if (error) return error;
    if (!done) return gyre_context_write(context, self->delimiter, self->delimiter_size);
    gyre_buffer *delimiter =
        gyre_buffer_copy(gyre_context_buffers(context), self->delimiter, self->delimiter_size);
    return gyre_context_write_message(context, gyre_message_of(&gyre_buffer_type, delimiter), done,
                                      arg);
}

static int on_added(gyre_context *context) {
    const gyre_framing *framing = gyre_context_arg(context);
    delimiter_framing *self = gyre_context_state(context);
    memcpy(self->delimiter, framing->delimiter, framing->delimiter_size);
    self->delimiter_size = (uint8_t)framing->delimiter_size;
    self->is_line = framing->kind == GYRE_FRAMING_LINE;
    int error =
        gyre__framing_configure_decoder(context, self->is_line ? decode_line : decode_delimited);
    if (self->is_line) gyre__decoder_enable_line_scan(context);
    return error;
}

#define DECODER_FIELDS                                                                             \
    .name = "delimiter-based framing", .state_size = sizeof(delimiter_framing), .added = on_added, \
    GYRE_DECODER_CALLBACKS, .migrate = gyre_decoder_migrate

const gyre_handler *gyre__delimiter_based_resolve(gyre__validator *validator,
                                                  gyre_framing *framing) {
    static const gyre_handler decoder = {DECODER_FIELDS},
                              codec = {DECODER_FIELDS, .write = encode_frame};
    if (framing->kind == GYRE_FRAMING_LINE) {
        if (framing->delimiter)
            gyre__validator_fail(validator,
                                 "delimiter is set; expected NULL for GYRE_FRAMING_LINE");
        framing->delimiter = framing->crlf ? "\r\n" : "\n";
        framing->delimiter_size = 0;
    }
    gyre__validate_not_null(validator, "delimiter", framing->delimiter);
    if (framing->delimiter && !framing->delimiter_size)
        framing->delimiter_size = strlen(framing->delimiter);
    gyre__validate_range(validator, "delimiter_size", (int64_t)framing->delimiter_size, 1,
                         GYRE_MAX_DELIMITER, "");
    return framing->decode_only ? &decoder : &codec;
}
