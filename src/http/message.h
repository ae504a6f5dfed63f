/* Message copies in one allocation, field lookup, and status codes. */
#pragma once

#include <gyre/buffer.h>
#include <gyre/http_message.h>

constexpr int64_t GYRE__HTTP_DEFAULT_BODY_LIMIT = 16 << 20;

/* The total size of all names and values. */
size_t gyre__http_get_fields_size(gyre_http_fields fields);

/* As gyre_http_message_copy, from a pool. A zero byte follows each text. */
gyre_http_message *gyre__http_copy_message(gyre_buffer_pool *pool,
                                           const gyre_http_message *message);

/* Replaces each CR and LF in the folded values of `copy` with a space. */
void gyre__http_unfold_fields(gyre_http_message *copy);

/* Takes ownership of `body`, whose last byte is the terminating zero, as the body of `copy`. */
void gyre__http_message_adopt_body(gyre_http_message *copy, gyre_buffer *body);

/* Excludes an adopted body. */
size_t gyre__http_message_get_allocated_size(const gyre_http_message *copy);

gyre_http_text gyre__http_get_reason(int status);

/* Returns true if a response with `status` has no body, regardless of its fields (RFC 9112, 6.3).
 */
static inline bool gyre__http_is_bodiless(int status) {
    return status < 200 || status == 204 || status == 304;
}
