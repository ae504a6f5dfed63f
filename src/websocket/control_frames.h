/* Ping, Pong and Close frames: keep-alive and the closing handshake. */
#pragma once

#include <gyre/pipeline.h>

/* Starts the keep-alive timer, if `ping_interval` is set. */
int gyre__ws_control_start(gyre_context *context);
void gyre__ws_control_stop(gyre_context *context);

/* Stops waiting for the reply to a Ping or a Close. */
void gyre__ws_control_stop_reply_deadline(gyre_context *context);

/* Called when an inbound message grows, since the peer must finish it before replying to the local
 * Close. Does nothing if the message will be discarded. */
void gyre__ws_control_restart_close_timeout(gyre_context *context);

/* Handles a control frame. Returns 0, or the error with which to fail the channel. */
int gyre__ws_control_receive(gyre_context *context, int opcode, const uint8_t *payload,
                             size_t size);

/* Records `code` as the close code to send, unless an earlier failure has set one. Returns `error`.
 */
int gyre__ws_record_failure(gyre_context *context, int code, int error);

/* As gyre__ws_record_failure, and then fails the channel with `error`. */
void gyre__ws_fail(gyre_context *context, int code, int error);

/* The handler's `end_output`. */
void gyre__ws_end_output(gyre_context *context);

/* Propagates a pending output shutdown if the closing handshake has finished or failed. */
void gyre__ws_end_output_if_closed(gyre_context *context);
