/* The two deadlines that depend on input: the timeout of an incomplete message, and the limit on
 * how long input delays a drain. */
#pragma once

#include <gyre/pipeline.h>

/* Called after each run of the decoder. Also updates the memory count. */
void gyre__ws_input_deadlines_update(gyre_context *context);
void gyre__ws_input_deadlines_stop(gyre_context *context);

/* Discards buffered and later input. Must not be called from inside the decoder. */
void gyre__ws_discard_input(gyre_context *context);

/* The handler's `drain` and `read_complete`. */
void gyre__ws_begin_drain(gyre_context *context);
void gyre__ws_update_drain_hold(gyre_context *context);
