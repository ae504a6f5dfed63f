/* A connection's two deadlines. `connection_deadline` limits the wait for a request, a head or the
 * PING of a shutdown. `request_deadline` serves all exchanges: progress only stores a time, and the
 * deadline is set for the earliest expiry. */
#pragma once

#include "http2/server/connection.h"
#include <gyre/loop.h>

void gyre__http2_timeout_init(gyre__http2_server_connection *self);
void gyre__http2_timeout_stop(gyre__http2_server_connection *self);

/* Adapts `connection_deadline` to the session's state. */
void gyre__http2_timeout_update(gyre__http2_server_connection *self);

/* Starts the timeout of a request whose exchange has to wait, unless it is running. */
void gyre__http2_timeout_watch(gyre__http2_request *request);

/* Restarts every request's timeout when the client's FIN has shortened it. */
void gyre__http2_timeout_restart_requests(gyre__http2_server_connection *self);

static inline void gyre__http2_timeout_record_progress(gyre__http2_request *request) {
    request->progress_time = gyre_loop_now(gyre__http2_get_connection(request)->loop);
    request->is_timed = true;
}

/* Stops accepting streams without losing one that is in flight, and closes after the last. */
void gyre__http2_server_shut_down(gyre__http2_server_connection *self);
