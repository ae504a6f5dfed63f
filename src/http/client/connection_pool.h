/* The connection pool, for every version of HTTP. Each origin has a queue of waiting calls and a
 * stack of the connections that have a free stream; an HTTP/1.1 connection has one stream.
 * Connections are opened for the origin and not for a call, so cancelling a waiting call does not
 * affect them. Loop only. */
#pragma once

#include "http/client/client.h"
#include <gyre/deadline.h>

/* A server that closes a connection within this time has rejected it, and not timed it out. */
static constexpr int64_t GYRE__HTTP_MIN_SERVER_TIMEOUT = GYRE_MS(100);

typedef struct gyre__http_origin {
    LIST_ENTRY(gyre__http_origin) node;
    gyre_http_client *client;
    TAILQ_HEAD(, gyre_http_call) waiting_calls;
    LIST_HEAD(, gyre_http_connection) available_connections;

    int64_t waiting_count;
    int64_t connection_count, opening_count; /* `connection_count` includes `opening_count` */
    int64_t blocked_count;                   /* connections on which the server allows no stream */
    int64_t last_dispatch_time;              /* when a call last got a connection */
    bool requires_http1;                     /* part of the key, with `url` */
    bool may_multiplex;                      /* the next connection may serve every waiting call */
    gyre_url url;
} gyre__http_origin;

struct gyre_http_connection {
    LIST_ENTRY(gyre_http_connection) node; /* while `is_available` */
    gyre__http_origin *origin;             /* NULL once retired */
    const gyre_http_connection_operations *operations;
    gyre_context *context;
    /* `stall_timeout` until `is_established`, and then `idle_timeout`. It keeps running while the
     * connection has streams, since a restart costs less than a stop and a start. */
    gyre_deadline deadline;
    int64_t stream_count, stream_limit, idle_start_time;
    bool is_established; /* its stream limit has been reported */
    bool is_opening;     /* counted in `opening_count`, until the next update */
    bool is_available, is_blocked, is_multiplexed;
    bool was_pooled; /* it has been idle or has served a call, so the server may have closed it */
};

/* Queues a call for its origin. Returns 0, GYRE_EQUEUEFULL or -ENOMEM. */
int gyre__http_enqueue_call(gyre_http_call *call);

/* Puts `call` before the calls that have had no attempt. If `closes_idle` is set, it first closes
 * the origin's idle connections. Returns 0 or -ENOMEM. */
int gyre__http_requeue_call(gyre_http_call *call, bool closes_idle);
void gyre__http_dequeue_call(gyre_http_call *call);

/* Returns a connection that can take `call` now, ahead of no other call, or NULL. */
gyre_http_connection *gyre__http_find_ready_connection(const gyre_http_call *call);

/* Starts `call`, which is not queued, on the connection. Returns false if the call must wait. */
bool gyre__http_connection_start_call(gyre_http_connection *self, gyre_http_call *call);

/* Assigns waiting calls to connections, and opens the connections that are missing. Frees `origin`
 * if it has no connection left. */
void gyre__http_origin_dispatch(gyre__http_origin *origin);

/* Creates the entry of a connection that is not active yet, or returns NULL. */
gyre_http_connection *gyre__http_connection_new(gyre__http_origin *origin, gyre_context *context,
                                                const gyre_http_connection_operations *operations);

/* Selects the protocol of an active connection. Returns as `accept` of gyre_http_client_protocol.
 */
int gyre__http_connection_negotiate(gyre_http_connection *self);
