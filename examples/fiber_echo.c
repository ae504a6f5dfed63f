/* The echo server, with a fiber for each connection. Try it with `nc 127.0.0.1 8080`.
 *
 * A write waits while the client does not read. When the function returns, the channel sends its
 * queued output and closes. */
#include "support/server.h"

#include <gyre/fiber_stream.h>

static int echo_input(void *, gyre_stream *stream) {
    for (;;) {
        gyre_message input;
        int error = gyre_stream_read_message(stream, &input);
        if (!error) error = gyre_stream_write_message(stream, input);
        if (error) return error; /* GYRE_EEOF is not a failure. */
    }
}

int main(int argc, char **argv) {
    server_flags flags = parse_server_flags(argc, argv, "Sends back what it receives.", nullptr);
    gyre_fiber_enable_overflow_report();
    gyre_stream_service service = {.serve = echo_input, .read_timeout = GYRE_FOREVER};
    return run_server(create_group(&flags), &flags,
                      &(gyre_channel_options){.setup = gyre_stream_serve, .arg = &service});
}
