/* The handler of a client's HTTP/2 connection. It joins a session to an entry of the pool. */
#pragma once

#include "http2/session/stream.h"
#include <gyre/http_client_protocol.h>

/* What all connections of a client share, with defaults filled in. */
typedef struct {
    gyre_buffer_pool *pool;
    gyre_http2_options connection;
    int64_t ping_timeout; /* GYRE_FOREVER disables the check */
} gyre__http2_client_settings;

typedef struct {
    gyre__http2_session session;
    gyre_http_connection *entry;
    gyre__list uploads; /* the streams that have had output since the last `processed` */
    gyre_deadline ping_deadline;
    int64_t ping_timeout, ping_time; /* the latter is 0 before the first PING */
    bool has_response, has_response_since_ping;
    bool is_reading;   /* inside gyre__http2_session_on_read */
    bool awaits_input; /* a call waits until the input that has arrived is read */
} gyre__http2_client_connection;

/* Returns 0 or an error of gyre_pipeline_add. `settings` and `limits` are copied. */
int gyre__http2_client_add_handler(gyre_channel *channel, gyre_http_connection *entry,
                                   const gyre__http2_client_settings *settings,
                                   const gyre_http_limits *limits);

/* Removes the connection from the pool if the session takes no more streams. Returns whether it
 * does take them. */
bool gyre__http2_client_retire_unless_open(gyre__http2_client_connection *self);

/* Checks with a PING that the server is still reachable, unless that was done recently. */
void gyre__http2_client_check_liveness(gyre__http2_client_connection *self);

/* Reports the number of streams and their limit to the pool, which may start calls. */
void gyre__http2_client_update_pool(gyre__http2_client_connection *self);
