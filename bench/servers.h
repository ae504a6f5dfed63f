/* What the servers share. */
#ifndef BENCH_SERVERS_H
#define BENCH_SERVERS_H

#include <gyre/http_server.h>

/* Runs one loop until SIGTERM or SIGINT, and returns the exit status. */
int serve_on_loopback(int port, const gyre_channel_options *channel_options);

static inline int send_greeting(gyre_http_exchange *exchange) {
    static const char body[] = "Hello, World!";
    return gyre_http_respond(
        exchange,
        &(gyre_http_response){.content_type = "text/plain", .body = body, .size = sizeof body - 1});
}

/* `body` must outlive the response. */
static inline void send_without_copy(gyre_http_exchange *exchange, char *body, size_t size) {
    gyre_http_begin(exchange, &(gyre_http_response){.size = size});
    gyre_http_write_buffer(exchange, gyre_buffer_wrap(nullptr, body, size, nullptr, nullptr));
    gyre_http_end(exchange, nullptr);
}

#endif
