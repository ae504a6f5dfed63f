/* The servers of servers.c, with a fiber for each connection or request. */
#include "servers.h"
#include "workloads.h"

#include <gyre/fiber_http.h>

static int echo_input(void *, gyre_stream *stream) {
    for (;;) {
        gyre_message input;
        int error = gyre_stream_read_message(stream, &input);
        if (!error) error = gyre_stream_write_message(stream, input);
        if (error) return error;
    }
}

int serve_fiber_echo(int port) {
    static gyre_stream_service service = {.serve = echo_input};
    return serve_on_loopback(port,
                             &(gyre_channel_options){.setup = gyre_stream_serve, .arg = &service});
}

static int handle_request(void *, gyre_http_exchange *exchange, const gyre_http_message *,
                          gyre_stream *) {
    return send_greeting(exchange);
}

/* After an error, gyre responds with a status that the load generator reports. */
static void on_head(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    gyre_http_spawn_fiber(exchange, request, handle_request, nullptr, nullptr);
}

int serve_fiber_http(int port) {
    static gyre_http_service service = {.head = on_head};
    return serve_on_loopback(port,
                             &(gyre_channel_options){.setup = gyre_http_serve, .arg = &service});
}
