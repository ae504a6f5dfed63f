#include "echo.h"

#include <gyre/pipeline.h>

static void on_read(gyre_context *context, gyre_buffer *data) {
    gyre_context_write_buffer(context, gyre_buffer_retain(data));
}

static const gyre_handler echo_handler = {.name = "echo", .read = on_read};

const gyre_channel_options echo_channel_options = {.handler = &echo_handler};
