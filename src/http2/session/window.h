/* Receive windows. The connection's window reopens as soon as bytes arrive, so a paused stream
 * holds up no other. A stream's window reopens when bytes are delivered, and grows while it limits
 * the rate of delivery. */
#pragma once

#include "http2/session/stream.h"

/* Only the streams' windows limit the memory. */
static constexpr int32_t GYRE__HTTP2_CONNECTION_WINDOW = NGHTTP2_MAX_WINDOW_SIZE;

/* Records that the peer has acknowledged the first SETTINGS, which gives the round-trip time. */
void gyre__http2_measure_round_trip(gyre__http2_session *session);

/* Records that `size` bytes of the stream's input were delivered. */
void gyre__http2_reopen_window(gyre__http2_stream *stream, size_t size);

/* Lets other streams use what the window of the closed `stream` has grown by. */
void gyre__http2_release_window(gyre__http2_stream *stream);
