/* Frames from the peer: nghttp2's callbacks, and delivery to the role. */
#pragma once

#include "http2/session/stream.h"

void gyre__http2_set_input_callbacks(nghttp2_session_callbacks *callbacks);

/* Delivers what arrived during a pause, until the stream pauses again. */
void gyre__http2_deliver_queued_input(gyre__http2_stream *stream);
