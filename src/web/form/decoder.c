#include "web/form/decoder.h"

#include "web/form/syntax.h"
#include "web/multipart/parser.h"
#include <gyre/loop.h>

void gyre__web_form_resolve_options(gyre__validator *validator, gyre_web_form_options *resolved,
                                    const gyre_web_form_options *options, size_t size) {
    gyre__copy_options(validator, resolved, sizeof *resolved, options, size);
    gyre_web_multipart_options limits = {.max_size = resolved->max_size,
                                         .max_header_size = resolved->max_header_size};
    gyre__web_multipart_resolve_options(validator, &limits);
    resolved->max_size = limits.max_size;
    resolved->max_header_size = limits.max_header_size;
    GYRE__RESOLVE_LIMIT(validator, resolved, max_fields, limits.max_parts);
    GYRE__RESOLVE_LIMIT(validator, resolved, max_memory_size, 16 << 20);
    GYRE__RESOLVE_LIMIT(validator, resolved, max_file_size, GYRE_OFF);
    if (!resolved->directory) return;
    if (!*resolved->directory) gyre__validator_fail(validator, "directory is empty");
    gyre__validate_not_null(validator, "pool", resolved->pool);
}

static int check_encoded_size(const gyre_web_form_options *options, int64_t size) {
    if (size > options->max_size) return GYRE_EBODYTOOLARGE;
    return size > options->max_memory_size ? -EMSGSIZE : 0;
}

int gyre__web_form_decoder_init(gyre__web_form_decoder *decoder, gyre_buffer_pool *buffers,
                                const gyre_http_message *request,
                                const gyre_web_form_options *options) {
    *decoder =
        (gyre__web_form_decoder){.options = *options, .form = gyre__web_form_new(buffers, options)};
    if (!decoder->form) return -ENOMEM;
    gyre_http_text parameters;
    if (gyre__web_has_media_type(request, "application/x-www-form-urlencoded", &parameters)) {
        decoder->encoded_body = gyre_buffer_new(buffers, 0);
        return decoder->encoded_body ? check_encoded_size(options, request->length) : -ENOMEM;
    }
    const gyre_web_multipart_options limits = {.max_size = options->max_size,
                                               .max_parts = options->max_fields,
                                               .max_header_size = options->max_header_size};
    return gyre__web_multipart_new(buffers, request, &limits, &decoder->parser);
}

static int handle_part_event(gyre__web_form_decoder *self, int event, const gyre_web_part *part) {
    if (event == GYRE_WEB_MULTIPART_PART_BEGIN) {
        self->has_field = false;
        self->part_size = 0;
        return 0;
    }
    bool is_last = event == GYRE_WEB_MULTIPART_PART_END;
    int error = 0;
    if (!self->has_field) {
        /* A browser sends this for a file input in which no file was selected. */
        if (is_last && part->filename && !*part->filename) return 0;
        self->has_field = true;
        error = gyre__web_form_begin_field(self->form, part, &self->upload);
        if (error) return error;
    }
    self->part_size += part->data.size;
    if (part->filename && self->part_size > (uint64_t)self->options.max_file_size) return -EFBIG;
    error = self->upload ? gyre__web_writer_append(&self->writer, self->form, self->upload,
                                                   part->data, is_last)
                         : gyre__web_form_append_value(self->form, part->data);
    return error || !is_last ? error : gyre__web_form_end_field(self->form, self->part_size);
}

int gyre__web_form_decoder_feed(gyre__web_form_decoder *decoder, gyre_http_text input) {
    if (decoder->encoded_body) {
        size_t size = gyre_buffer_size(decoder->encoded_body) + input.size;
        int error = check_encoded_size(&decoder->options, (int64_t)size);
        return error ? error : gyre_buffer_append(decoder->encoded_body, input.data, input.size);
    }
    for (;;) {
        const gyre_web_part *part = nullptr;
        int event = gyre_web_multipart_parse(decoder->parser, &input, &part);
        if (event <= 0) return event;
        int error = handle_part_event(decoder, event, part);
        if (error) return error;
    }
}

int gyre__web_form_decoder_end(gyre__web_form_decoder *decoder) {
    if (decoder->parser) return gyre_web_multipart_check_end(decoder->parser);
    gyre_http_text body = {(const char *)gyre_buffer_data(decoder->encoded_body),
                           gyre_buffer_size(decoder->encoded_body)};
    return gyre__web_form_add_encoded(decoder->form, body, decoder->options.max_fields);
}

size_t gyre__web_form_decoder_get_memory_size(const gyre__web_form_decoder *decoder) {
    if (decoder->encoded_body) return gyre_buffer_size(decoder->encoded_body);
    return gyre__web_form_get_memory_size(decoder->form) +
           gyre__web_writer_get_memory_size(&decoder->writer);
}

gyre_web_form *gyre__web_form_decoder_finish(gyre__web_form_decoder *decoder, int error) {
    gyre_web_form *form = decoder->form;
    gyre__web_writer_clear(&decoder->writer);
    gyre_buffer_release(decoder->encoded_body);
    gyre_web_multipart_free(decoder->parser);
    *decoder = (gyre__web_form_decoder){};
    if (error) {
        gyre_web_form_release(form);
        return nullptr;
    }
    gyre__web_form_seal(form);
    return form;
}

/* Input that is complete. */

static int resolve_options_without_files(const char *function, gyre_web_form_options *resolved,
                                         const gyre_web_form_options *options, size_t size) {
    gyre__validator validator = {.function = function};
    gyre__web_form_resolve_options(&validator, resolved, options, size);
    if (resolved->directory)
        gyre__validator_fail(&validator, "directory is set; expected NULL, or a call of "
                                         "gyre_web_receive_form, which does not block");
    return gyre__validator_report(&validator, gyre_loop_current());
}

static gyre_buffer_pool *get_current_buffers() {
    gyre_loop *loop = gyre_loop_current();
    return loop ? gyre_loop_buffers(loop) : nullptr;
}

int gyre_web_parse_query_sized(gyre_http_text query, const gyre_web_form_options *options,
                               size_t size, gyre_web_form **form) {
    *form = nullptr;
    gyre__web_form_decoder decoder = {};
    int error =
        resolve_options_without_files("gyre_web_parse_query", &decoder.options, options, size);
    if (!error) error = check_encoded_size(&decoder.options, (int64_t)query.size);
    if (error) return error;
    decoder.form = gyre__web_form_new(get_current_buffers(), &decoder.options);
    if (!decoder.form) return -ENOMEM;
    error = gyre__web_form_add_encoded(decoder.form, query, decoder.options.max_fields);
    *form = gyre__web_form_decoder_finish(&decoder, error);
    return error;
}

int gyre_web_parse_form_sized(const gyre_http_message *request,
                              const gyre_web_form_options *options, size_t size,
                              gyre_web_form **form) {
    *form = nullptr;
    gyre_web_form_options resolved;
    int error = resolve_options_without_files("gyre_web_parse_form", &resolved, options, size);
    if (error) return error;
    gyre__web_form_decoder decoder;
    error = gyre__web_form_decoder_init(&decoder, get_current_buffers(), request, &resolved);
    if (!error) error = gyre__web_form_decoder_feed(&decoder, request->body);
    if (!error) error = gyre__web_form_decoder_end(&decoder);
    /* A request's head, without its body, would otherwise pass for an empty form. */
    if (!error && !gyre__web_has_complete_body(request)) error = GYRE_ETRUNCATED;
    *form = gyre__web_form_decoder_finish(&decoder, error);
    return error;
}
