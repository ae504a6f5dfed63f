/* Frames to the channel. Small frames are collected in one write, and large DATA payloads are
 * passed by reference. Frames stay in their queues while the channel has a backlog, so that input
 * is never paused and a new stream does not wait behind another's whole body. */
#pragma once

#include "http2/session/stream.h"

void gyre__http2_set_output_callbacks(nghttp2_session_callbacks *callbacks);

/* Returns the source of the DATA frames of `stream`. */
nghttp2_data_provider gyre__http2_get_data_provider(gyre__http2_stream *stream);

/* Sends what the windows and the channel allow. It calls none of the role's callbacks. */
void gyre__http2_send_frames(gyre__http2_session *session);

/* Sends GOAWAY for the session's error, without nghttp2, which may be unusable. */
void gyre__http2_send_error(gyre__http2_session *session);

/* The payload of the PING between the two GOAWAY frames of a shutdown. */
static constexpr uint8_t GYRE__HTTP2_SHUTDOWN_PING[8] = {'s', 'h', 'u', 't', 'd', 'o', 'w', 'n'};
