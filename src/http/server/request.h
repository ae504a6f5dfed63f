/* Delivers a request to the service: complete, or in parts to a watcher. */
#pragma once

#include "http/server/exchange.h"

/* Calls the service's `head`, and its `request` if the whole body is among the `available_size`
 * bytes at `available`. `available_size` is -1 if the request continues whatever its length.
 * Returns true if those bytes were delivered. */
bool gyre__http_request_deliver_head(gyre_http_exchange *exchange, gyre_http_message *request,
                                     const char *available, int64_t available_size);

/* Delivers the deferred head again. */
void gyre__http_request_repeat_head(gyre_http_exchange *exchange);

void gyre__http_request_deliver_body(gyre_http_exchange *exchange, gyre_buffer *buffer,
                                     size_t offset, size_t size);
void gyre__http_request_deliver_end(gyre_http_exchange *exchange, gyre_http_fields trailers);

/* Sends `100 Continue` if the client is waiting for it. */
static inline void gyre__http_request_send_continue(gyre_http_exchange *exchange) {
    if (!exchange->expects_continue || exchange->response_started) return;
    exchange->expects_continue = false;
    int error = exchange->protocol->send_head(
        exchange->stream, &(gyre_http_response_head){.status = 100, .length = -1});
    if (error) gyre_http_protocol_reject(exchange, 503, error);
}
