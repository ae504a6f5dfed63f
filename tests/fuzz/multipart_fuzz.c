/* The input is a chunk size, a limit, a line with the parameters of Content-Type, and the body. */
#include "fuzz.h"

#include <gyre/web_form.h>
#include <gyre/web_multipart.h>

static void append_string(gyre_buffer *trace, const char *string) {
    fuzz_assert(!gyre_buffer_append(trace, string, strlen(string) + 1), "the trace has memory");
}

/* The chunk is a separate allocation, so that a sanitizer sees a read beyond it. */
static void trace_chunk(gyre_web_multipart *parser, const char *bytes, size_t size,
                        gyre_buffer *trace) {
    char *chunk = malloc(size);
    fuzz_assert(chunk, "malloc succeeds");
    gyre_http_text input = {memcpy(chunk, bytes, size), size};
    const gyre_web_part *part = nullptr;
    int event;
    while ((event = gyre_web_multipart_parse(parser, &input, &part)) > 0) {
        if (event == GYRE_WEB_MULTIPART_PART_DATA) {
            fuzz_assert(part->data.size, "data is not empty");
            fuzz_assert(!gyre_buffer_append(trace, part->data.data, part->data.size),
                        "the trace has memory");
            continue;
        }
        append_string(trace, part->name);
        append_string(trace, part->filename ? part->filename : "-");
        append_string(trace, part->content_type);
    }
    fuzz_assert(event || !input.size, "all input is consumed before more is needed");
    free(chunk);
}

static int trace_body(const gyre_http_message *request, const gyre_web_multipart_options *options,
                      size_t chunk_size, gyre_buffer *trace) {
    gyre_web_multipart *parser = nullptr;
    int error = gyre_web_multipart_new(request, options, &parser);
    if (error) return error;
    for (size_t offset = 0; offset < request->body.size; offset += chunk_size) {
        if (chunk_size > request->body.size - offset) chunk_size = request->body.size - offset;
        trace_chunk(parser, request->body.data + offset, chunk_size, trace);
    }
    error = gyre_web_multipart_check_end(parser);
    gyre_web_multipart_free(parser);
    return error;
}

static void check_form(const gyre_http_message *request, int64_t max_header_size, int expected) {
    gyre_web_form *form = nullptr;
    const gyre_web_form_options options = {.max_header_size = max_header_size};
    fuzz_assert(gyre_web_parse_form(request, &options, &form) == expected,
                "a form has the parser's result");
    const gyre_web_form_field *field;
    for (size_t index = 0; (field = gyre_web_form_get_field(form, index)); index++)
        fuzz_assert(!field->value[field->size], "a value is terminated");
    gyre_web_form_release(form);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const uint8_t *line_end = size > 2 ? memchr(bytes + 2, '\n', size - 2) : nullptr;
    if (!line_end) return 0;
    char type[512];
    (void)snprintf(type, sizeof type, "multipart/form-data;%.*s", (int)(line_end - bytes - 2),
                   bytes + 2);
    const gyre_http_field field = GYRE_HTTP_FIELD("Content-Type", type);
    const gyre_http_message request = {
        .fields = {&field, 1},
        .body = {(const char *)line_end + 1, size - (size_t)(line_end + 1 - bytes)}};
    const gyre_web_multipart_options options = {.max_header_size = bytes[1]};

    gyre_buffer *whole = gyre_buffer_new(nullptr, 0), *split = gyre_buffer_new(nullptr, 0);
    int error = trace_body(&request, &options, size, whole);
    fuzz_assert(
        trace_body(&request, &options, (size_t)bytes[0] + 1, split) == error &&
            gyre_buffer_size(whole) == gyre_buffer_size(split) &&
            !memcmp(gyre_buffer_data(whole), gyre_buffer_data(split), gyre_buffer_size(whole)),
        "the events do not depend on the split");
    check_form(&request, options.max_header_size, error);
    gyre_buffer_release(whole);
    gyre_buffer_release(split);
    return 0;
}
