/* Validates the field sections of HTTP/2 and later, by RFC 9113, section 8. A valid section means
 * the same when it is forwarded over HTTP/1.1. */
#pragma once

#include "http/codec/head_parser.h"

typedef struct {
    gyre__http_head head;
    size_t cookie_count;
} gyre__http_request_section;

/* `fields` is as for gyre_http_protocol_receive_head. Returns 0, or the error status to send. */
int gyre__http_read_request_section(gyre__http_request_section *section, gyre_http_field *fields,
                                    size_t count, const gyre_http_limits *limits);

/* Replaces the cookie fields of a request section with one (8.2.3). Returns the buffer that owns
 * its value, or NULL if memory runs out. */
gyre_buffer *gyre__http_join_cookies(gyre_http_fields *fields, gyre_buffer_pool *pool);

bool gyre__http_are_request_trailers_valid(gyre_http_fields trailers);
