/* The filters of an exchange. The `send` functions pass a part of the
 * application's response through them, and return as those of output.h. */
#pragma once

#include "http/server/exchange.h"

int gyre__http_filters_send_head(gyre_http_exchange *exchange, const gyre_http_response_head *head);
int gyre__http_filters_send_bytes(gyre_http_exchange *exchange, const void *bytes, size_t size);
int gyre__http_filters_send_message(gyre_http_exchange *exchange, gyre_message message,
                                    uint64_t size);
int gyre__http_filters_send_end(gyre_http_exchange *exchange, gyre_http_fields trailers);

bool gyre__http_filters_have_finished_callback(const gyre_http_exchange *exchange);
void gyre__http_filters_notify_writability(gyre_http_exchange *exchange, bool writable);
void gyre__http_filters_notify_drain(gyre_http_exchange *exchange);
void gyre__http_filters_notify_finished(gyre_http_exchange *exchange);
void gyre__http_filters_free(gyre_http_exchange *exchange);
