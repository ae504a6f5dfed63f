/* Builds a form from the parts of a request's body, in either encoding, and applies the limits. */
#pragma once

#include "util/validator.h"
#include "web/form/writer.h"

typedef struct {
    gyre_web_form_options options;
    gyre_web_form *form;
    gyre__web_writer writer;

    gyre_buffer *encoded_body; /* of a URL-encoded form, which is decoded at its end */

    gyre_web_multipart *parser; /* of a multipart form */
    gyre__web_upload *upload;   /* of the current part, or null */
    uint64_t part_size;
    bool has_field; /* the current part has been added to the form */
} gyre__web_form_decoder;

/* Copies and validates the caller's options, and replaces each with its effective value. */
void gyre__web_form_resolve_options(gyre__validator *validator, gyre_web_form_options *resolved,
                                    const gyre_web_form_options *options, size_t size);

/* These return the errors of gyre_web_parse_form, after which the decoder can only be cleared.
 * `options` are resolved. The caller updates `writer`. */
[[nodiscard]] int gyre__web_form_decoder_init(gyre__web_form_decoder *decoder,
                                              gyre_buffer_pool *buffers,
                                              const gyre_http_message *request,
                                              const gyre_web_form_options *options);
[[nodiscard]] int gyre__web_form_decoder_feed(gyre__web_form_decoder *decoder,
                                              gyre_http_text input);
[[nodiscard]] int gyre__web_form_decoder_end(gyre__web_form_decoder *decoder);

size_t gyre__web_form_decoder_get_memory_size(const gyre__web_form_decoder *decoder);

/* Clears the decoder. Returns its form, for the caller to release, or null if `error` is set. */
gyre_web_form *gyre__web_form_decoder_finish(gyre__web_form_decoder *decoder, int error);

/* Returns false for a request's head whose body is still to come. A complete request with an empty
 * body has the length 0, even if it was chunked. */
static inline bool gyre__web_has_complete_body(const gyre_http_message *request) {
    return request->length < 0 ? request->body.size > 0
                               : (uint64_t)request->length <= request->body.size;
}
