/* The HTTP client of a chaos scenario. */
#pragma once

#include "sim/chaos.h"
#include <gyre/http2_client.h>

/* Draws HTTP/1.1 or HTTP/2. */
static inline gyre_http_client *chaos_create_http_client() {
    /* The server may accept only two connections. */
    const gyre_http_client_options options = {.loop = gyre_group_next(chaos_state.client_group),
                                              .max_connections = 2};
    const gyre_http2_client_options http2 = {.prior_knowledge = sim_one_in(2)};
    gyre_http_client *client = nullptr;
    while (chaos_should_retry(gyre_http2_client_new(&options, &http2, &client))) continue;
    return client;
}

/* Starts a fetch as a chaos_operation. An injected error leaves no future in `response`. */
static inline void chaos_start_fetch(gyre_http_client *client, const gyre_http_request *request,
                                     gyre_future **response) {
    if (chaos_should_retry(gyre_http_fetch(client, request, response))) return;
    chaos_operation *operation = chaos_begin_operation("a fetch");
    chaos_record_submission(operation,
                            gyre_future_listen(*response, chaos_on_future_complete, operation));
}
