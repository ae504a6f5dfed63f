/* The syntax that forms, multipart bodies and cookies share. */
#pragma once

#include <gyre/http_message.h>

static inline void gyre__web_skip_bytes(gyre_http_text *text, size_t size) {
    text->data += size;
    text->size -= size;
}

/* Removes spaces and tabs at both ends. */
gyre_http_text gyre__web_trim_whitespace(gyre_http_text text);

/* Returns the text before the first `separator`, or all of it, and consumes that and the separator.
 */
gyre_http_text gyre__web_take_until(gyre_http_text *text, char separator);

/* Consumes one byte or percent escape of the non-empty `text`. Unlike gyre_url_decode, this follows
 * the WHATWG URL standard, in which a `%` without two hexadecimal digits is a literal. */
char gyre__web_take_decoded_byte(gyre_http_text *text, char plus_replacement);

/* Decodes all of `text` to `output`, which may be `text.data`. Returns the decoded size. */
size_t gyre__web_decode_percent(gyre_http_text text, char plus_replacement, char *output);

/* Consumes the next `name=value` of `parameters`, which semicolons separate. A quoted value loses
 * its quotes, and keeps its backslashes. Returns 1; 0 at the end; GYRE_EMALFORMED. */
int gyre__web_take_parameter(gyre_http_text *parameters, bool has_backslash_escapes,
                             gyre_http_field *parameter);

/* Returns true if the body of `request` has the media type `type` and no content coding.
 * `parameters` receives the rest of `Content-Type`. */
bool gyre__web_has_media_type(const gyre_http_message *request, const char *type,
                              gyre_http_text *parameters);
