#include "http/codec/writer.h"

#include <gyre/error.h>
#include <gyre/services.h>

enum { STACK_CAPACITY = 2048 };

/* `bytes` is `stack` if `capacity` fits, and otherwise a pool allocation. */
typedef struct {
    char *bytes;
    size_t capacity;
    char stack[STACK_CAPACITY];
} scratch_buffer;

static inline bool reserve_scratch(scratch_buffer *self, gyre_context *context, size_t capacity) {
    self->capacity = capacity;
    self->bytes = capacity <= STACK_CAPACITY
                      ? self->stack
                      : gyre_buffer_pool_allocate(gyre_context_buffers(context), capacity);
    return self->bytes;
}

static inline int send_scratch(scratch_buffer *self, gyre_context *context, const char *end) {
    int error = gyre_context_write(context, self->bytes, (size_t)(end - self->bytes));
    if (self->bytes != self->stack)
        gyre_buffer_pool_free(gyre_context_buffers(context), self->bytes, self->capacity);
    return error;
}

int gyre__http_write_head(gyre_context *context, const gyre__http_head_template *head,
                          const void *body, size_t size) {
    scratch_buffer scratch;
    size_t capacity = gyre__http_get_max_head_size(head);
    if (!reserve_scratch(&scratch, context, capacity)) return -ENOMEM;
    char *end = gyre__http_put_head(scratch.bytes, head);
    bool includes_body = capacity <= STACK_CAPACITY && size <= STACK_CAPACITY - capacity;
    if (includes_body) end = gyre__http_put_bytes(end, body, size);
    int error = send_scratch(&scratch, context, end);
    return error || includes_body || !size ? error : gyre_context_write(context, body, size);
}

/* Returns 1 if the part must be written, 0 if it is skipped, or an error. An empty part is skipped,
 * since an empty chunk would end the body. */
static int begin_body_part(gyre_context *context, gyre__http_body_writer *writer, uint64_t size) {
    if (writer->framing == GYRE__HTTP_FIXED_LENGTH) {
        if (size > writer->remaining_bytes) return -EMSGSIZE;
        writer->remaining_bytes -= size;
    }
    if (!size) return 0;
    if (writer->framing != GYRE__HTTP_CHUNKED) return 1;
    char line[GYRE__HTTP_MAX_CHUNK_LINE_SIZE];
    int error =
        gyre_context_write(context, line, (size_t)(gyre__http_put_chunk_size(line, size) - line));
    return error ? error : 1;
}

static int end_body_part(gyre_context *context, const gyre__http_body_writer *writer, int error) {
    return error || writer->framing != GYRE__HTTP_CHUNKED ? error
                                                          : gyre_context_write(context, "\r\n", 2);
}

int gyre__http_write_body_bytes(gyre_context *context, gyre__http_body_writer *writer,
                                const void *bytes, size_t size) {
    int result = begin_body_part(context, writer, size);
    if (result <= 0) return result;
    return end_body_part(context, writer, gyre_context_write(context, bytes, size));
}

int gyre__http_write_body_message(gyre_context *context, gyre__http_body_writer *writer,
                                  gyre_message message, uint64_t size) {
    /* NULL data is written, which fails the channel, so the body cannot continue with a part
     * missing. */
    int result = message.data ? begin_body_part(context, writer, size) : 1;
    if (result > 0)
        return end_body_part(context, writer,
                             gyre_context_write_message(context, message, nullptr, nullptr));
    gyre_message_destroy(message);
    return result;
}

int gyre__http_write_body_end(gyre_context *context, const gyre__http_body_writer *writer,
                              const gyre_http_fields *trailers) {
    gyre_http_fields fields = trailers ? *trailers : (gyre_http_fields){};
    const char *reason = gyre__http_check_trailers(fields);
    if (reason) {
        gyre_loop_log_limited(gyre_context_loop(context), GYRE_LOG_ERROR,
                              "HTTP: invalid trailers: %s", reason);
        return -EINVAL;
    }
    if (writer->framing == GYRE__HTTP_UNFRAMED) return 0;
    if (writer->framing == GYRE__HTTP_FIXED_LENGTH) return writer->remaining_bytes ? -EMSGSIZE : 0;
    scratch_buffer scratch;
    if (!reserve_scratch(&scratch, context, gyre__http_get_max_last_chunk_size(fields)))
        return -ENOMEM;
    return send_scratch(&scratch, context, gyre__http_put_last_chunk(scratch.bytes, fields));
}
