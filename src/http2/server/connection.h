/* The server's handler: one HTTP/2 connection, with an exchange for each stream. */
#pragma once

#include "http2/session/stream.h"
#include "util/compiler.h"
#include <gyre/http_protocol.h>

/* One request. It lives until its stream has closed and its exchange is no longer retained. */
typedef struct {
    gyre__http2_stream stream;
    gyre_http_exchange *exchange;          /* from its head until it no longer needs the stream */
    gyre_http_exchange *retained_exchange; /* has failed, and the application may still have it */
    int64_t progress_time;                 /* valid if `is_timed` */
    bool is_update_due;                    /* an update follows the current callback */
    bool is_timed, was_aborted;
} gyre__http2_request;

typedef enum : uint8_t {
    GYRE__HTTP2_AWAITS_NOTHING,
    GYRE__HTTP2_AWAITS_REQUEST,
    GYRE__HTTP2_AWAITS_HEAD, /* or the connection preface */
    GYRE__HTTP2_AWAITS_PING
} gyre__http2_wait_state;

typedef struct {
    gyre__http2_session session;
    gyre_http_service service; /* with its defaults */
    gyre_loop *loop;

    /* Closed requests with a `retained_exchange`, by `stream.link`. */
    gyre__list retained_requests;
    size_t retained_count;

    /* See timeout.h. */
    gyre_deadline connection_deadline, request_deadline;
    int64_t request_deadline_time; /* when that deadline is due */
    bool is_timing_requests;
    gyre__http2_wait_state wait_state;
    bool has_progressed; /* a head has arrived since `connection_deadline` started */

    /* See writability.h. */
    gyre__http2_request *selected;
    unsigned check_count; /* calls of gyre_channel_is_writable since the last write */
    bool is_selection_exact, has_writability_waiter, ignores_writes;
} gyre__http2_server_connection;

static inline gyre__http2_request *gyre__http2_get_request(gyre__http2_stream *stream) {
    return GYRE__CONTAINER(stream, gyre__http2_request, stream);
}

static inline gyre__http2_request *gyre__http2_get_linked_request(gyre__list *link) {
    return GYRE__CONTAINER(link, gyre__http2_request, stream.link);
}

static inline gyre__http2_server_connection *
gyre__http2_get_connection(const gyre__http2_request *request) {
    return GYRE__CONTAINER(request->stream.session, gyre__http2_server_connection, session);
}

/* Puts the HTTP/2 handler in place of `replaced`, whose buffered input it receives. `options` have
 * their defaults filled in. Returns as gyre_pipeline_insert. */
[[nodiscard]] int gyre__http2_server_replace(gyre_context *replaced,
                                             const gyre_http_service *service, size_t service_size,
                                             const gyre_http2_options *options);
