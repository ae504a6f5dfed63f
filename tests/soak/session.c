#include "soak/session.h"

#include "soak/web_call.h"

session_route soak_routes[ROUTE_COUNT] = {
    {"tcp", STREAM, .listener = LISTENER_TCP},
    {"unix", STREAM, .listener = LISTENER_UNIX},
    {"tls", STREAM, .listener = LISTENER_TLS},
    {"proxy", STREAM, .listener = LISTENER_PROXY},
    {"http", HTTP, .listener = LISTENER_HTTP},
    {"https", HTTP, .listener = LISTENER_HTTPS},
    {"ws", WEBSOCKET, .listener = LISTENER_HTTP},
    {"wss", WEBSOCKET, .listener = LISTENER_HTTPS},
    {"udp", .protocol = DATAGRAMS},
    {"h2c", WEB_PRIOR_KNOWLEDGE, .listener = LISTENER_WEB},
    {"web-h2", WEB, .listener = LISTENER_WEB_TLS},
    {"web-http1", WEB, .listener = LISTENER_WEB},
};

/* Loopback drops no datagram while the server's receive buffer can hold one from each client. */
enum { MAX_DATAGRAM_BODY_SIZE = 1400 };

gyre_tls *soak_client_tls;
const char *soak_certificate_pem;

bool soak_overlaps_restart(const session *self) {
    return self->first_epoch % 2 || self->first_epoch != *self->epoch;
}

static void check_outcome(const session *self) {
    bool has_all_replies = self->received_count == self->planned_count;
    if (self->close_mode <= HALF_CLOSE && has_all_replies && !self->error)
        soak_add_to_counter(&self->route->session_count, 1);
    else if (self->close_mode == CLIENT_RESET && self->received_count > self->planned_count / 2)
        soak_add_to_counter(&soak_totals.client_reset_count, 1);
    else if (self->close_mode == SERVER_RESET && self->sent_count == self->planned_count &&
             !has_all_replies)
        soak_add_to_counter(&soak_totals.server_reset_count, 1);
    else if (soak_overlaps_restart(self))
        soak_add_to_counter(&soak_totals.interrupted_count, 1);
    else
        soak_fail("a %s session ended unexpectedly with %s: %u planned, %u sent, %u received; "
                  "close mode %d, write modes "
                  "%d and %d",
                  self->route->name, gyre_errname(self->error), self->planned_count,
                  self->sent_count, self->received_count, self->close_mode, self->request_mode,
                  self->reply_mode);
}

static void *begin_session_operation(session *self, const char *description) {
    self->ref_count++;
    return soak_begin_operation(description, self);
}

static void release_session(session *self) {
    if (--self->ref_count) return;
    check_outcome(self);
    gyre_future_release(self->last_fetch);
    gyre_http_client_free(self->http);
    gyre_channel_release(self->channel);
    if (self->burst_operation_id) soak_complete_operation(self->burst_operation_id);
    free(self);
}

static void stop_session(session *self, int error) {
    if (!self->error) self->error = error;
    self->is_stopped = true;
}

static void format_url(const session *self, char *url, size_t size) {
    snprintf(url, size, "%s://%s/%u", self->route->name, self->address, self->id);
}

static void on_response(void *operation_id, gyre_future *future);

static void send_http_request(session *self, gyre_buffer *payload) {
    char url[2 * GYRE_ADDRESS_TEXT_SIZE];
    format_url(self, url, sizeof url);
    gyre_http_request request = {url, "POST", .body = gyre_buffer_data(payload),
                                 .size = gyre_buffer_size(payload)};
    gyre_future *future = nullptr;
    int error = gyre_http_fetch(self->http, &request, &future);
    if (error) {
        stop_session(self, error);
        return;
    }
    SOAK_CHECK(
        gyre_future_listen(future, on_response, begin_session_operation(self, "an HTTP call")));
    gyre_future_release(self->last_fetch);
    self->last_fetch = future;
}

static void send_web_request(session *self, message_header header) {
    int error = soak_start_web_call(self, header);
    if (error)
        stop_session(self, error);
    else
        self->ref_count++;
}

static void send_pending_messages(session *self) {
    session_protocol protocol = self->route->protocol;
    while (!self->is_stopped && self->sent_count < self->planned_count &&
           self->sent_count - self->received_count < self->max_in_flight) {
        message_header header = {.session_id = self->id,
                                 .sequence = self->sent_count++,
                                 .reply_mode = (uint16_t)self->reply_mode};
        if (protocol >= WEB) {
            send_web_request(self, header);
            continue;
        }
        bool is_last = self->sent_count == self->planned_count;
        header.requests_reset = is_last && self->close_mode == SERVER_RESET;
        size_t max_body_size = protocol == DATAGRAMS ? MAX_DATAGRAM_BODY_SIZE : MAX_BODY_SIZE;
        gyre_buffer *payload =
            soak_create_message(self->loop, header, max_body_size, &self->random_state);
        if (protocol == HTTP)
            send_http_request(self, payload);
        else
            soak_send_message((write_request){self->channel, .is_websocket = protocol == WEBSOCKET,
                                              .payload = payload},
                              self->request_mode);
        gyre_buffer_release(payload);
        if (is_last && self->close_mode == HALF_CLOSE) gyre_channel_end_output(self->channel);
    }
}

static void on_pause_expired(void *arg, int status) {
    session *self = soak_complete_operation(((session *)arg)->pause_operation_id);
    if (!status && gyre_now() < self->pause_deadline) soak_fail("a timer fired early");
    if (status) stop_session(self, status);
    if (self->channel) gyre_channel_resume(self->channel);
    send_pending_messages(self);
    release_session(self);
}

/* Stops reading for up to 3 ms, to apply backpressure to the server. */
static void pause_reading(session *self) {
    if (gyre_timer_is_active(&self->pause_timer)) return;
    self->pause_deadline = gyre_now() + GYRE_US((int64_t)(next_random(&self->random_state) % 3000));
    if (gyre_timer_start_at(&self->pause_timer, self->pause_deadline)) return;
    self->pause_operation_id = begin_session_operation(self, "a timer");
    if (self->channel) gyre_channel_pause(self->channel);
}

static void reset_connection(session *self) {
    stop_session(self, 0);
    if (self->channel)
        gyre_channel_abort(self->channel, 0);
    else
        gyre_future_cancel(self->last_fetch);
}

static void finish_burst(session *self) {
    soak_complete_operation(self->burst_operation_id);
    self->burst_operation_id = nullptr;
    if (self->is_persistent) return;
    stop_session(self, 0);
    if (self->channel) gyre_channel_close(self->channel);
}

static void handle_reply(session *self, const void *bytes, size_t size) {
    message_header header = soak_check_message(bytes, size, self->route->name);
    if (header.session_id != self->id || header.sequence != self->received_count)
        soak_fail("%s received message %u of session %u; expected %u of %u", self->route->name,
                  header.sequence, header.session_id, self->received_count, self->id);
    self->received_count++;
    send_pending_messages(self);
    if (self->close_mode == CLIENT_RESET && self->received_count > self->planned_count / 2)
        reset_connection(self);
    else if (self->received_count == self->planned_count)
        finish_burst(self);
    else if (next_random(&self->random_state) % 16 == 0)
        pause_reading(self);
}

static void on_response(void *operation_id, gyre_future *future) {
    session *self = soak_complete_operation(operation_id);
    const gyre_http_message *response = gyre_future_value(future);
    if (!response)
        stop_session(self, gyre_future_status(future));
    else if (response->status != 200)
        stop_session(self, -EPROTO);
    else if (!self->is_stopped)
        handle_reply(self, response->body.data, response->body.size);
    /* Otherwise an idle persistent session would retain the response, which would count as
     * growth. */
    if (future == self->last_fetch) {
        gyre_future_release(future);
        self->last_fetch = nullptr;
    }
    release_session(self);
}

void soak_finish_web_call(session *self, int error) {
    if (error)
        stop_session(self, error);
    else if (++self->received_count == self->planned_count)
        finish_burst(self);
    send_pending_messages(self);
    release_session(self);
}

static void on_frame(gyre_context *context, gyre_buffer *frame) {
    handle_reply(gyre_context_arg(context), gyre_buffer_data(frame), gyre_buffer_size(frame));
}

static void on_message(gyre_context *context, gyre_message *message) {
    bool is_datagram = message->type == &gyre_datagram_type;
    on_frame(context, is_datagram ? gyre_datagram_data(message->data) : message->data);
}

static int on_added(gyre_context *context) {
    session *self = gyre_context_arg(context);
    self->channel = gyre_channel_retain(gyre_context_channel(context));
    *(void **)gyre_context_state(context) = begin_session_operation(self, "a client's channel");
    return 0;
}

static void on_closed(gyre_context *context, gyre_close_cause, int error) {
    session *self = soak_complete_operation(*(void **)gyre_context_state(context));
    if (self->is_persistent)
        soak_fail("a persistent %s session closed with %s", self->route->name, gyre_errname(error));
    stop_session(self, error);
    release_session(self);
}

static const gyre_handler session_handler = {.name = "session",
                                             .state_size = sizeof(void *),
                                             .added = on_added,
                                             .read = on_frame,
                                             .message = on_message,
                                             .closed = on_closed};

static int set_up_channel(gyre_channel *channel, void *arg) {
    const session *self = arg;
    int error = self->route->listener == LISTENER_TLS
                    ? gyre_tls_add(channel, soak_client_tls, "soak.test")
                    : 0;
    if (!error && self->route->protocol == STREAM) error = soak_add_framing(channel);
    return error ? error : gyre_pipeline_add(channel, &session_handler, arg);
}

static int set_up_http_channel(gyre_channel *channel, const gyre_url *url, void *) {
    return url->secure ? gyre_tls_add(channel, soak_client_tls, "soak.test") : 0;
}

static void on_connected(void *operation_id, gyre_future *connected) {
    session *self = soak_complete_operation(operation_id);
    if (gyre_future_status(connected)) stop_session(self, gyre_future_status(connected));
    send_pending_messages(self);
    release_session(self);
}

static int connect_websocket(session *self, gyre_future **connected) {
    char url[2 * GYRE_ADDRESS_TEXT_SIZE];
    format_url(self, url, sizeof url);
    gyre_websocket_options options = {&session_handler, self, .compress = self->id % 4 == 0};
    return gyre_websocket_connect(self->http, url, &options, connected);
}

static void open_connection(session *self) {
    session_protocol protocol = self->route->protocol;
    gyre_timer_init(&self->pause_timer, self->loop, on_pause_expired, self);
    /* A single connection keeps the responses in order. */
    gyre_http_client_options http_options = {self->loop, .setup = set_up_http_channel,
                                             .max_connections = 1};
    if (protocol == HTTP || protocol == WEBSOCKET)
        SOAK_CHECK(gyre_http_client_new(&http_options, &self->http));
    if (protocol >= WEB) soak_create_web_client(self);
    if (protocol == HTTP || protocol >= WEB) {
        send_pending_messages(self);
        return;
    }
    int error = 0;
    gyre_future *connected = nullptr;
    gyre_channel_options channel = {.setup = set_up_channel, .arg = self};
    if (protocol == WEBSOCKET)
        error = connect_websocket(self, &connected);
    else if (protocol == DATAGRAMS)
        error = gyre_udp_open(&(gyre_udp_options){self->loop, "127.0.0.1:0", .peer = self->address},
                              &channel, &connected);
    else
        error = gyre_client_connect(&(gyre_client_options){self->loop, .address = self->address},
                                    &channel, &connected);
    if (error)
        stop_session(self, error);
    else
        SOAK_CHECK(gyre_future_listen(connected, on_connected,
                                      begin_session_operation(self, "a connect")));
    gyre_future_release(connected);
}

static void on_start(void *operation_id, int status) {
    session *self = soak_complete_operation(operation_id);
    if (status)
        stop_session(self, status);
    else
        open_connection(self);
    if (!self->is_persistent) release_session(self);
}

session *soak_start_session(session parameters) {
    static uint32_t last_id;
    session *self = soak_allocate_zeroed(sizeof *self);
    session_protocol protocol = parameters.route->protocol;
    *self = parameters;
    self->id = ++last_id;
    self->first_epoch = *parameters.epoch;
    self->planned_count = 1 + (uint32_t)(next_random(&self->random_state) % 64);
    uint32_t in_flight_limit = protocol == DATAGRAMS ? 1 : protocol >= WEB ? 64 : 16;
    self->max_in_flight = 1 + (uint32_t)(next_random(&self->random_state) % in_flight_limit);
    self->request_mode = (write_mode)(next_random(&self->random_state) % WRITE_MODE_COUNT);
    self->reply_mode = (write_mode)(next_random(&self->random_state) % WRITE_MODE_COUNT);
    if (protocol < DATAGRAMS && !self->is_persistent && next_random(&self->random_state) % 2)
        self->close_mode = (close_mode)(next_random(&self->random_state) % CLOSE_MODE_COUNT);
    /* Only a raw stream can be half closed, and the shutdown must not overtake a deferred write. */
    if (self->close_mode == HALF_CLOSE && (protocol != STREAM || self->request_mode >= FROM_POOL))
        self->close_mode = CLOSE;
    self->burst_operation_id = soak_begin_operation(parameters.route->name, nullptr);
    SOAK_CHECK(gyre_loop_submit(self->loop, on_start, begin_session_operation(self, "a task")));
    return self;
}

static void on_extend(void *operation_id, int status) {
    session *self = soak_complete_operation(operation_id);
    SOAK_CHECK(status);
    SOAK_CHECK(self->error);
    if (self->burst_operation_id) return;
    self->planned_count += 64;
    self->burst_operation_id = soak_begin_operation(self->route->name, nullptr);
    send_pending_messages(self);
}

void soak_extend_session(session *self) {
    SOAK_CHECK(gyre_loop_submit(self->loop, on_extend, soak_begin_operation("a task", self)));
}

static void on_close_request(void *operation_id, int status) {
    session *self = soak_complete_operation(operation_id);
    SOAK_CHECK(status);
    self->is_persistent = false;
    if (self->channel) gyre_channel_close(self->channel);
    release_session(self);
}

void soak_close_session(session *self) {
    SOAK_CHECK(
        gyre_loop_submit(self->loop, on_close_request, soak_begin_operation("a task", self)));
}
