/* One forwarded request: an exchange, and the call of its current attempt. It is freed when both
 * have ended. */
#pragma once

#include "web/proxy/balancer.h"
#include "web/proxy/event_scanner.h"
#include <gyre/timer.h>

typedef enum : uint8_t {
    GYRE__WEB_UPLOAD_WAITING, /* the exchange is paused, so that a failed connect loses nothing */
    GYRE__WEB_UPLOAD_ACTIVE,
    GYRE__WEB_UPLOAD_STOPPED
} gyre__web_upload_state;

typedef struct {
    gyre__web_balancer *balancer;
    gyre_http_exchange *exchange; /* NULL once finished */
    gyre_http_call *call;         /* NULL once done */
    gyre__web_backend *backend;
    uint64_t tried_mask;
    int error; /* why the proxy cancelled `call` */

    /* For a retry or a deferred start. `request` has the rewritten fields, and is NULL if no retry
     * is possible. */
    gyre_http_message *request;
    gyre_buffer *sent_body;
    gyre_http_message *request_trailers;
    gyre_timer start_timer; /* active while `is_start_deferred` */

    gyre_http_message *replacements; /* the application's fields, to filter the trailers */
    gyre_http_message *delayed_head; /* of a response with no body, which may have trailers */
    gyre__web_upload_state upload_state;
    gyre__web_event_scanner event_scanner;
    bool is_event_stream;   /* one that a drain may end, since its client will reconnect */
    bool is_start_deferred; /* until the input that arrived with the head has been delivered */
    bool is_draining;
    bool is_streamed, is_get, is_head, is_idempotent, is_websocket, is_http1, has_host_replacement;
    bool request_ended, was_resent, has_response, response_ended, is_paused;
} gyre__web_relay;

/* Abandons the attempt, so that the exchange fails with `error`. 0 is ignored. */
void gyre__web_relay_cancel(gyre__web_relay *self, int error);

/* Frees what only a retry needs. */
void gyre__web_relay_disable_retry(gyre__web_relay *self);

/* The callbacks for the request's body. */
void gyre__web_on_request_body(void *relay, gyre_http_exchange *exchange, gyre_buffer *data);
void gyre__web_on_request_end(void *relay, gyre_http_exchange *exchange, gyre_http_fields trailers);
void gyre__web_on_upstream_writability(void *relay, gyre_http_call *call, bool writable);

/* The callbacks for the response. */
void gyre__web_on_interim_response(void *relay, gyre_http_call *call,
                                   const gyre_http_message *response);
void gyre__web_on_response_head(void *relay, gyre_http_call *call,
                                const gyre_http_message *response);
void gyre__web_on_response_body(void *relay, gyre_http_call *call, gyre_buffer *data);
void gyre__web_on_response_end(void *relay, gyre_http_call *call, gyre_http_fields trailers);
int gyre__web_on_upgrade(void *relay, gyre_channel *upstream, const gyre_http_message *response);
void gyre__web_on_client_writability(void *relay, gyre_http_exchange *exchange, bool writable);
void gyre__web_on_drain(void *relay, gyre_http_exchange *exchange);
