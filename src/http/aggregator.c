#include "http/aggregator.h"

#include "http/message.h"
#include <gyre/error.h>

int gyre__http_aggregator_add_head(gyre__http_aggregator *aggregator, gyre_buffer_pool *pool,
                                   const gyre_http_message *head, int64_t limit) {
    if (!gyre__http_body_fits(head->length, limit)) return GYRE_EBODYTOOLARGE;
    aggregator->head = gyre__http_copy_message(pool, head);
    return aggregator->head ? 0 : -ENOMEM;
}

/* Growth by doubling alone would copy more, and could end with twice the declared length. */
static int reserve_declared_length(gyre__http_aggregator *aggregator, gyre_buffer_pool *pool,
                                   size_t added_size, unsigned reserve_factor) {
    gyre_buffer *body = aggregator->body;
    int64_t length = aggregator->head->length;
    size_t size = body ? gyre_buffer_size(body) : 0;
    if (length < 0 || (uint64_t)length / reserve_factor > size + added_size ||
        (body && size + gyre_buffer_room(body) > (uint64_t)length))
        return 0;
    /* One more for the terminating zero of gyre__http_aggregator_take_message. */
    aggregator->body = gyre_buffer_new(pool, (size_t)length + 1);
    int error = !aggregator->body ? -ENOMEM
                : body ? gyre_buffer_append(aggregator->body, gyre_buffer_data(body), size)
                       : 0;
    gyre_buffer_release(body);
    return error;
}

int gyre__http_aggregator_add_body(gyre__http_aggregator *aggregator, gyre_buffer_pool *pool,
                                   gyre_http_text data, int64_t limit, unsigned reserve_factor) {
    size_t size = aggregator->body ? gyre_buffer_size(aggregator->body) : 0;
    if (!gyre__http_body_fits((int64_t)(size + data.size), limit)) return GYRE_EBODYTOOLARGE;
    int error = reserve_declared_length(aggregator, pool, data.size, reserve_factor);
    if (error) return error;
    if (!aggregator->body) aggregator->body = gyre_buffer_new(pool, data.size);
    return aggregator->body ? gyre_buffer_append(aggregator->body, data.data, data.size) : -ENOMEM;
}

gyre_http_message gyre__http_aggregator_get_message(const gyre__http_aggregator *aggregator,
                                                    gyre_http_fields trailers) {
    gyre_http_message message = *aggregator->head;
    if (aggregator->body)
        message.body = (gyre_http_text){(const char *)gyre_buffer_data(aggregator->body),
                                        gyre_buffer_size(aggregator->body)};
    else
        message.length = 0; /* An empty body differs from one that has not been received. */
    message.trailers = trailers;
    return message;
}

gyre_http_message *gyre__http_aggregator_take_message(gyre__http_aggregator *aggregator,
                                                      gyre_buffer_pool *pool,
                                                      gyre_http_fields trailers) {
    gyre_buffer *body = aggregator->body;
    if (body && gyre_buffer_append(body, "", 1)) return nullptr;
    gyre_http_message *message = aggregator->head;
    if (trailers.count) {
        gyre_http_message with_trailers = *message;
        with_trailers.trailers = trailers;
        if (!(message = gyre__http_copy_message(pool, &with_trailers))) return nullptr;
        gyre_http_message_free(aggregator->head);
    }
    if (body) gyre__http_message_adopt_body(message, body);
    *aggregator = (gyre__http_aggregator){};
    return message;
}

size_t gyre__http_aggregator_get_size(const gyre__http_aggregator *aggregator) {
    const gyre_buffer *body = aggregator->body;
    return (aggregator->head ? gyre__http_message_get_allocated_size(aggregator->head) : 0) +
           (body ? gyre_buffer_size(body) + gyre_buffer_room(body) : 0);
}

void gyre__http_aggregator_clear(gyre__http_aggregator *aggregator) {
    gyre_http_message_free(aggregator->head);
    gyre_buffer_release(aggregator->body);
    *aggregator = (gyre__http_aggregator){};
}
