#include "tls/timeouts.h"

#include <gyre/loop.h>

static int64_t get_loop_time(const gyre__tls_connection *self) {
    return gyre_loop_now(gyre_context_loop(self->context));
}

/* Returns a value <= 0 if a drain need not wait for input. */
static int64_t get_remaining_grace_period(const gyre__tls_connection *self,
                                          bool has_partial_record) {
    if (self->is_input_closed || self->has_grace_period_ended ||
        !gyre_channel_is_draining(gyre_context_channel(self->context)))
        return 0;
    if (has_partial_record) return GYRE_DRAIN_GRACE_PERIOD;
    return self->first_read_deadline ? self->first_read_deadline - get_loop_time(self) : 0;
}

void gyre__tls_timeouts_update(gyre__tls_connection *self) {
    if (self->phase != GYRE__TLS_OPEN) return;
    bool has_partial_record = self->has_partial_record && !self->is_input_closed;
    int64_t grace_period = get_remaining_grace_period(self, has_partial_record);
    int error = 0;
    if (grace_period > 0 || has_partial_record)
        error = gyre_deadline_start(
            &self->deadline, grace_period > 0 ? grace_period : self->tls_context->record_timeout);
    else if (gyre_deadline_is_active(&self->deadline))
        gyre_deadline_stop(&self->deadline);
    self->is_in_grace_period = grace_period > 0 && !error;
    gyre_context_hold(self->context, self->is_in_grace_period);
}

void gyre__tls_timeouts_end_grace_period(gyre__tls_connection *self) {
    self->first_read_deadline = 0;
    self->has_grace_period_ended = gyre_channel_is_draining(gyre_context_channel(self->context));
}

static void on_deadline(void *arg, int status) {
    gyre__tls_connection *self = arg;
    gyre_context *context = self->context;
    if (status) return; /* The loop is about to abort the channel. */
    if (self->phase == GYRE__TLS_HANDSHAKING) {
        gyre__tls_connection_stop(self);
        gyre_context_pass_error(context, GYRE_EHANDSHAKETIMEOUT);
        gyre_channel_abort(gyre_context_channel(context), GYRE_EHANDSHAKETIMEOUT);
    } else if (self->is_in_grace_period) {
        self->has_grace_period_ended = true;
        gyre__tls_timeouts_update(self);
    } else if (gyre_channel_is_open(gyre_context_channel(context))) {
        /* A closing channel needs no more input, and has its own timeouts. */
        self->is_input_closed = true;
        gyre_context_fail(context, GYRE_EFRAMETIMEOUT);
    }
}

int gyre__tls_timeouts_start_handshake(gyre__tls_connection *self) {
    gyre_deadline_init(&self->deadline, gyre_context_channel(self->context), on_deadline, self);
    return gyre_deadline_start(&self->deadline, self->tls_context->handshake_timeout);
}

void gyre__tls_timeouts_finish_handshake(gyre__tls_connection *self) {
    if (self->tls_context->is_server)
        self->first_read_deadline = get_loop_time(self) + GYRE_DRAIN_GRACE_PERIOD;
    gyre__tls_timeouts_update(self);
}
