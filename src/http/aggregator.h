/* Aggregates a head and the parts of its body into a complete message. */
#pragma once

#include "http/message.h"
#include <gyre/buffer.h>
#include <gyre/http_message.h>

/* A zeroed aggregator is empty. */
typedef struct {
    gyre_http_message *head;
    gyre_buffer *body;
} gyre__http_aggregator;

/* Both return 0, GYRE_EBODYTOOLARGE or -ENOMEM. `limit` is the unresolved `limits.body`. A peer can
 * declare a length without sending it, so the declared length is allocated only once 1 /
 * `reserve_factor` of it has arrived. */
int gyre__http_aggregator_add_head(gyre__http_aggregator *aggregator, gyre_buffer_pool *pool,
                                   const gyre_http_message *head, int64_t limit);
int gyre__http_aggregator_add_body(gyre__http_aggregator *aggregator, gyre_buffer_pool *pool,
                                   gyre_http_text data, int64_t limit, unsigned reserve_factor);

/* Returns the complete message, which borrows from both arguments. */
gyre_http_message gyre__http_aggregator_get_message(const gyre__http_aggregator *aggregator,
                                                    gyre_http_fields trailers);

/* Returns the complete message as an owned copy, without copying the body, and empties
 * `aggregator`. Returns NULL if memory runs out. */
gyre_http_message *gyre__http_aggregator_take_message(gyre__http_aggregator *aggregator,
                                                      gyre_buffer_pool *pool,
                                                      gyre_http_fields trailers);

/* The bytes allocated for the head and the body. */
size_t gyre__http_aggregator_get_size(const gyre__http_aggregator *aggregator);

void gyre__http_aggregator_clear(gyre__http_aggregator *aggregator);

static inline bool gyre__http_body_fits(int64_t size, int64_t limit) {
    return limit < 0 || size <= (limit ? limit : GYRE__HTTP_DEFAULT_BODY_LIMIT);
}
