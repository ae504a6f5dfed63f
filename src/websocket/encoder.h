/* Encodes written messages as frames. */
#pragma once

#include <gyre/pipeline.h>

/* The handler's `write`. */
int gyre__ws_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg);

/* Takes ownership of `frame`, a result of gyre__ws_frame_new, which may be null. */
int gyre__ws_write_frame(gyre_context *context, gyre_buffer *frame, gyre_task_fn done, void *arg);
