/* Validation of the application's responses, shared with the upgrade of HTTP/1.1. */
#pragma once

#include "http/server/exchange.h"

[[gnu::cold, gnu::format(printf, 2, 3)]] void
gyre__http_log_invalid_response(const gyre_http_exchange *exchange, const char *format, ...);

#define GYRE__HTTP_FAIL_RESPONSE(exchange, ...)                                                    \
    (gyre__http_log_invalid_response(exchange, __VA_ARGS__), -EINVAL)

/* Validates `response`, a struct of `size` bytes that must have no body, and fills in `head`.
 * Returns as gyre_http_begin. */
int gyre__http_prepare_streamed_head(gyre_http_exchange *exchange,
                                     const gyre_http_response *response, size_t size,
                                     int default_status, gyre_http_response_head *head);

/* Records an invalid response, since a watched exchange might otherwise never be answered. Returns
 * `result`. */
int gyre__http_record_result(gyre_http_exchange *exchange, int result);
