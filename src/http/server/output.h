/* Gives a response that has passed the filters to the protocol, and tracks it until it is sent.
 * Unless noted, a function returns 0 or an error, with which it has failed the exchange. */
#pragma once

#include "http/server/exchange.h"

int gyre__http_output_head(gyre_http_exchange *exchange, const gyre_http_response_head *head);
int gyre__http_output_bytes(gyre_http_exchange *exchange, const void *bytes, size_t size);
int gyre__http_output_message(gyre_http_exchange *exchange, gyre_message message, uint64_t size);
int gyre__http_output_end(gyre_http_exchange *exchange, gyre_http_fields trailers);

/* For a write to a response that has no body. Counts `size` as queued until the next flush, so that
 * an application that writes while the exchange is writable stops. */
int gyre__http_output_discard(gyre_http_exchange *exchange, size_t size);

/* Finishes a streamed response without a body, once its head is sent and no watcher is still
 * receiving the request body. */
void gyre__http_output_finish_if_head_is_sent(gyre_http_exchange *exchange);

/* Records that the protocol has the whole response. The first flushes it if a `finished` callback
 * must wait for the kernel. */
int gyre__http_output_finish(gyre_http_exchange *exchange);
void gyre__http_output_mark_ended(gyre_http_exchange *exchange);

/* Between these calls the exchange stays on its stream, and is retained. */
void gyre__http_output_begin_flush(gyre_http_exchange *exchange);
void gyre__http_output_end_flush(void *arg, int status);

/* Fails the exchange with 500 or 503 if `error` is not 0. Returns `error`. */
static inline int gyre__http_output_check(gyre_http_exchange *exchange, int error) {
    if (error) gyre_http_protocol_reject(exchange, error == -ENOMEM ? 503 : 500, error);
    return error;
}
