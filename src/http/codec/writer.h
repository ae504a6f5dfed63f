/* Writes messages to a channel, for the server and the client. The errors are those of
 * gyre_http_write. */
#pragma once

#include "http/codec/encoder.h"
#include <gyre/pipeline.h>

/* A body that is written in parts. */
typedef struct {
    uint64_t remaining_bytes; /* for GYRE__HTTP_FIXED_LENGTH */
    gyre__http_framing framing;
} gyre__http_body_writer;

/* Writes a validated `head`, followed by a copy of `body`. */
int gyre__http_write_head(gyre_context *context, const gyre__http_head_template *head,
                          const void *body, size_t size);

int gyre__http_write_body_bytes(gyre_context *context, gyre__http_body_writer *writer,
                                const void *bytes, size_t size);
int gyre__http_write_body_message(gyre_context *context, gyre__http_body_writer *writer,
                                  gyre_message message, uint64_t size);
int gyre__http_write_body_end(gyre_context *context, const gyre__http_body_writer *writer,
                              const gyre_http_fields *trailers);
