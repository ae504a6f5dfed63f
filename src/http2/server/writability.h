/* gyre_channel_is_writable on a connection with many streams.
 *
 * A service for HTTP/1.1 may write while its exchange's channel is writable, and then wait for its
 * watcher. So the channel reports the writability of the selected request: the one whose channel
 * was just asked for, whose callback is running, or that was last written to. The selection ends
 * when the session has been processed. Without one, the channel is writable only if every stream
 * is.
 *
 * A result of false may then concern another stream than the caller's, so the next stream that
 * becomes writable wakes all that are. */
#pragma once

#include "http2/server/connection.h"

/* The writes to a response without a body are discarded, but must still end a loop. */
static inline bool gyre__http2_is_request_writable(const gyre__http2_request *request) {
    const gyre__http2_stream *stream = &request->stream;
    return !stream->is_unwritable && !stream->error;
}

/* Selects `request` before a callback of its exchange. */
static inline void gyre__http2_writability_enter(gyre__http2_request *request) {
    gyre__http2_server_connection *connection = gyre__http2_get_connection(request);
    connection->selected = request;
    connection->is_selection_exact = false;
}

/* Selects `request` for gyre_http_exchange_channel. */
void gyre__http2_writability_select(gyre__http2_request *request);

/* Call it before each write to `request`. */
void gyre__http2_writability_record_write(gyre__http2_request *request);

/* Ends the selection. */
void gyre__http2_writability_reset(gyre__http2_server_connection *self);

/* The channel's gyre_writability_fn. */
bool gyre__http2_writability_get(gyre_context *context, bool is_channel_writable);

/* The role's `writability`. */
void gyre__http2_writability_on_change(gyre__http2_stream *stream, bool is_writable);
