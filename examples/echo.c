/* An echo server. Try it with `nc 127.0.0.1 8080`.
 *
 * By default, a channel stops reading from a client that does not read, and sends its queued output
 * before it closes. */
#include "support/server.h"

#include <gyre/pipeline.h>

static void on_read(gyre_context *context, gyre_buffer *data) {
    /* `data` is borrowed, and the write consumes a reference. A failed write closes the channel. */
    gyre_context_write_buffer(context, gyre_buffer_retain(data));
}

static const gyre_handler echo_handler = {.name = "echo", .read = on_read};

int main(int argc, char **argv) {
    server_flags flags = parse_server_flags(argc, argv, "Sends back what it receives.", nullptr);
    return run_server(create_group(&flags), &flags,
                      &(gyre_channel_options){.handler = &echo_handler});
}
