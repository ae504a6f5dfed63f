/* `idle_timeout` runs in two phases, of which the first is the drain's grace period. One deadline
 * therefore also decides whether a connection was recently active, and the grace period excludes
 * loop stalls and the time that the client spends reading the response. */
#include "http/server/http1/timeout.h"

#include "http/server/service.h"

typedef gyre__http_server_connection server_connection;

static int64_t get_timeout(const server_connection *self) {
    const gyre_http_service *service = self->service;
    if (self->wait_state == GYRE__HTTP_AWAITS_REQUEST_IN_GRACE)
        return gyre__http_get_grace_period(service);
    if (self->wait_state == GYRE__HTTP_AWAITS_HEAD) return gyre__http_get_head_timeout(service);
    if (self->wait_state == GYRE__HTTP_AWAITS_APPLICATION)
        return gyre__http_get_response_timeout(service, self->input_ended);
    int64_t timeout = gyre__http_get_idle_timeout(service);
    return self->wait_state == GYRE__HTTP_AWAITS_BODY || timeout == GYRE_FOREVER
               ? timeout
               : timeout - gyre__http_get_grace_period(service);
}

static gyre__http_wait_state get_wait_state(server_connection *self) {
    if (self->exchange && (self->exchange->request_ended || self->exchange->is_paused))
        return GYRE__HTTP_AWAITS_APPLICATION;
    if (self->parser.stage != GYRE__HTTP_IN_HEAD) return GYRE__HTTP_AWAITS_BODY;
    if (!gyre_decoder_is_idle(self->context)) return GYRE__HTTP_AWAITS_HEAD;
    return (self->wait_state == GYRE__HTTP_AWAITS_REQUEST && !self->has_progressed) ||
                   self->service->drain_grace_period == GYRE_OFF
               ? GYRE__HTTP_AWAITS_REQUEST
               : GYRE__HTTP_AWAITS_REQUEST_IN_GRACE;
}

/* A deadline on a channel does not run during a pause, but `response_timeout` must. */
static void bind_deadline(server_connection *self, bool is_on_loop) {
    gyre_deadline_stop(&self->deadline);
    self->is_deadline_on_loop = is_on_loop;
    if (is_on_loop)
        gyre_deadline_init_on_loop(&self->deadline, gyre_context_loop(self->context),
                                   gyre__http_server_on_deadline, self);
    else
        gyre_deadline_init(&self->deadline, self->channel, gyre__http_server_on_deadline, self);
}

void gyre__http_timeout_update_drain(server_connection *self) {
    bool is_receiving =
        self->wait_state == GYRE__HTTP_AWAITS_HEAD || self->wait_state == GYRE__HTTP_AWAITS_BODY;
    gyre_context_hold(self->context, is_receiving && !self->input_ended);
    gyre_context_delay_drain(self->context, self->wait_state == GYRE__HTTP_AWAITS_REQUEST_IN_GRACE);
}

static void start_wait(server_connection *self, gyre__http_wait_state wait_state) {
    self->wait_state = wait_state;
    self->has_progressed = false;
    /* Fails only when the loop is about to abort the channel. */
    gyre_deadline_start(&self->deadline, get_timeout(self));
    if (self->is_draining) gyre__http_timeout_update_drain(self);
}

void gyre__http_timeout_update(server_connection *self) {
    gyre__http_wait_state wait_state = get_wait_state(self);
    bool is_on_loop =
        wait_state == GYRE__HTTP_AWAITS_APPLICATION && gyre_context_is_paused(self->context);
    if (is_on_loop != self->is_deadline_on_loop)
        bind_deadline(self, is_on_loop);
    else if (wait_state == self->wait_state && !self->has_progressed)
        return;
    start_wait(self, wait_state);
}

static void ignore_completion(void *, int) {
}

/* A paused channel reports a write error only when it resumes, which may require this response to
 * end. `stall_timeout` limits that delay only if the channel is unwritable or has a pending
 * completion, so this adds an empty write with a completion. */
static void limit_write_error_delay(server_connection *self) {
    if (self->is_deadline_on_loop && gyre_channel_queued(self->channel) &&
        gyre_channel_is_writable(self->channel))
        gyre_context_write_message(
            self->context, gyre_message_of(&gyre_buffer_type, gyre_buffer_new(self->pool, 0)),
            ignore_completion, nullptr);
}

void gyre__http_timeout_restart(server_connection *self) {
    self->has_progressed = true;
    if (!self->is_dispatching) gyre__http_timeout_update(self);
    limit_write_error_delay(self);
}

bool gyre__http_timeout_confirm_expiry(server_connection *self) {
    gyre__http_wait_state wait_state = self->wait_state;
    if (wait_state == GYRE__HTTP_AWAITS_REQUEST_IN_GRACE) {
        start_wait(self,
                   gyre_channel_queued(self->channel) ? wait_state : GYRE__HTTP_AWAITS_REQUEST);
        return false;
    }
    /* The channel's `stall_timeout` covers a client that does not read. */
    if (wait_state != GYRE__HTTP_AWAITS_APPLICATION ||
        !(self->exchange->output_ended || gyre_channel_queued(self->channel)))
        return true;
    limit_write_error_delay(self);
    start_wait(self, wait_state);
    return false;
}
