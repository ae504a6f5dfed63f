#include "http2/server/timeout.h"

#include "http2/server/request.h"
#include "util/math.h"

typedef gyre__http2_server_connection server_connection;

void gyre__http2_server_shut_down(server_connection *self) {
    if (self->service.drain_grace_period == GYRE_OFF)
        gyre__http2_session_finish(&self->session);
    else
        gyre__http2_session_notify_shutdown(&self->session);
}

static gyre__http2_wait_state get_wait_state(const gyre__http2_session *session) {
    if (session->phase == GYRE__HTTP2_STOPPED) return GYRE__HTTP2_AWAITS_NOTHING;
    if (session->is_receiving_fields) return GYRE__HTTP2_AWAITS_HEAD;
    if (session->phase == GYRE__HTTP2_NOTIFYING) return GYRE__HTTP2_AWAITS_PING;
    if (!session->has_peer_settings) return GYRE__HTTP2_AWAITS_HEAD;
    return session->stream_count ? GYRE__HTTP2_AWAITS_NOTHING : GYRE__HTTP2_AWAITS_REQUEST;
}

static int64_t get_connection_timeout(const server_connection *self) {
    if (self->wait_state == GYRE__HTTP2_AWAITS_REQUEST) return self->service.idle_timeout;
    if (self->wait_state == GYRE__HTTP2_AWAITS_HEAD) return self->service.head_timeout;
    return self->wait_state == GYRE__HTTP2_AWAITS_PING ? self->service.drain_grace_period
                                                       : GYRE_FOREVER;
}

void gyre__http2_timeout_update(server_connection *self) {
    gyre__http2_wait_state wait_state = get_wait_state(&self->session);
    /* More requests do not prolong a shutdown. */
    bool has_progressed = self->has_progressed && wait_state != GYRE__HTTP2_AWAITS_PING;
    self->has_progressed = false;
    if (wait_state == self->wait_state && !has_progressed) return;
    self->wait_state = wait_state;
    /* A deadline that is left running costs less than stopping it, and its expiry is ignored. It
     * fails to start only when the loop is about to abort the channel. */
    if (wait_state != GYRE__HTTP2_AWAITS_NOTHING)
        gyre_deadline_start(&self->connection_deadline, get_connection_timeout(self));
}

static void on_connection_deadline(void *arg, int status) {
    server_connection *self = arg;
    if (status) return;
    if (self->wait_state == GYRE__HTTP2_AWAITS_HEAD)
        gyre__http2_session_fail(&self->session, GYRE_EREADTIMEOUT);
    /* A client repeats a request that crosses this GOAWAY, whatever its method. */
    else if (self->wait_state != GYRE__HTTP2_AWAITS_NOTHING)
        gyre__http2_session_finish(&self->session);
}

/* No wait that begins later can expire sooner than this from now. */
static int64_t get_shortest_timeout(const server_connection *self, bool has_eof) {
    return GYRE__MIN(self->service.idle_timeout,
                     has_eof ? self->service.half_close_timeout : self->service.response_timeout);
}

static void start_request_deadline(server_connection *self, int64_t timeout) {
    self->is_timing_requests = true;
    self->request_deadline_time = gyre_time_after(gyre_loop_now(self->loop), timeout);
    gyre_deadline_start(&self->request_deadline, timeout);
}

void gyre__http2_timeout_watch(gyre__http2_request *request) {
    server_connection *self = gyre__http2_get_connection(request);
    if (!request->is_timed) gyre__http2_timeout_record_progress(request);
    if (!self->is_timing_requests)
        start_request_deadline(self, get_shortest_timeout(self, self->session.has_eof));
}

void gyre__http2_timeout_restart_requests(server_connection *self) {
    GYRE__LIST_EACH (node, &self->session.streams)
        gyre__http2_timeout_record_progress(gyre__http2_get_linked_request(node));
    start_request_deadline(self, get_shortest_timeout(self, true));
}

/* Returns the time until the request's timeout, or GYRE_FOREVER if this has failed the exchange.
 * `delay` is how long the loop was blocked, which does not count. */
static int64_t check_request(gyre__http2_request *request, int64_t now, int64_t delay) {
    const gyre__http2_stream *stream = &request->stream;
    /* The session's `stall_timeout` covers a client that does not read. */
    if (gyre__http2_stream_has_output(stream) ||
        (!stream->has_input_ended && gyre_channel_is_paused(stream->session->channel)))
        request->progress_time = now;
    request->progress_time = GYRE__MIN(gyre_time_after(request->progress_time, delay), now);
    int64_t expiry =
        gyre_time_after(request->progress_time, gyre_http_protocol_get_timeout(request->exchange));
    if (expiry > now) return expiry - now;
    gyre_http_protocol_expire(request->exchange);
    return GYRE_FOREVER;
}

static void on_request_deadline(void *arg, int status) {
    server_connection *self = arg;
    self->is_timing_requests = false;
    if (status) return;
    gyre__http2_release_retained(self, false);
    int64_t now = gyre_loop_now(self->loop);
    int64_t delay = GYRE__MAX(now - self->request_deadline_time, (int64_t)0);
    int64_t timeout = get_shortest_timeout(self, self->session.has_eof);
    GYRE__LIST_EACH (node, &self->session.streams) {
        gyre__http2_request *request = gyre__http2_get_linked_request(node);
        if (request->exchange && request->is_timed && !request->stream.error)
            timeout = GYRE__MIN(timeout, check_request(request, now, delay));
    }
    if (self->session.stream_count) start_request_deadline(self, timeout);
}

void gyre__http2_timeout_init(server_connection *self) {
    gyre_deadline_init(&self->connection_deadline, self->session.channel, on_connection_deadline,
                       self);
    /* Not on the channel, where the output of one stream would extend the timeouts of all. */
    gyre_deadline_init_on_loop(&self->request_deadline, self->loop, on_request_deadline, self);
}

void gyre__http2_timeout_stop(server_connection *self) {
    gyre_deadline_stop(&self->connection_deadline);
    gyre_deadline_stop(&self->request_deadline);
}
