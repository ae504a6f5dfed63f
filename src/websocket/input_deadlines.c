/* The timeout of gyre_decoder is disabled, since it would count control frames and empty fragments
 * as progress. */
#include "websocket/input_deadlines.h"

#include "websocket/control_frames.h"
#include "websocket/handler.h"
#include <gyre/websocket.h>

/* No message may follow the local Close, so a drain first reads the input that has arrived. This
 * limit applies to a peer that never stops sending, or a pause that never ends. */
static constexpr int64_t MAX_DRAIN_DELAY = GYRE_SECONDS(1);

static void free_deadline(gyre_context *context, gyre_deadline **deadline) {
    if (!*deadline) return;
    gyre_deadline_stop(*deadline);
    gyre_buffer_pool_free(gyre_context_buffers(context), *deadline, sizeof **deadline);
    *deadline = nullptr;
}

void gyre__ws_input_deadlines_stop(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    free_deadline(context, &self->message_deadline);
    free_deadline(context, &self->drain_deadline);
    gyre_context_hold(context, false);
}

void gyre__ws_discard_input(gyre_context *context) {
    gyre_decoder_stop(context);
    gyre__ws_input_deadlines_stop(context);
    gyre__ws_free_input_state(context);
}

static void on_message_timeout(void *context, int status) {
    if (status) return;
    gyre__ws_discard_input(context);
    gyre__ws_fail(context, GYRE_WEBSOCKET_POLICY_VIOLATION, GYRE_EFRAMETIMEOUT);
}

static void start_message_deadline(gyre_context *context, gyre__ws_connection *self) {
    gyre_channel *channel = gyre_context_channel(context);
    if (!self->message_deadline) {
        self->message_deadline = gyre_buffer_pool_allocate(gyre_context_buffers(context),
                                                           sizeof *self->message_deadline);
        if (!self->message_deadline) {
            gyre_channel_abort(channel, -ENOMEM);
            return;
        }
        gyre_deadline_init(self->message_deadline, channel, on_message_timeout, context);
    }
    /* This fails only when the loop is about to abort the channel. */
    gyre_deadline_start(self->message_deadline, self->limits.message_timeout);
}

void gyre__ws_input_deadlines_update(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre__ws_inbound_message *inbound = &self->inbound;
    if (self->peer_close_code || gyre_decoder_is_idle(context))
        free_deadline(context, &self->message_deadline);
    else if (!inbound->opcode || inbound->has_progress)
        start_message_deadline(context, self);
    if (inbound->has_progress) gyre__ws_control_restart_close_timeout(context);
    inbound->has_progress = false;
    gyre__ws_update_memory_count(context);
}

void gyre__ws_update_drain_hold(gyre_context *context) {
    const gyre__ws_connection *self = gyre__ws_get_connection(context);
    if (!self->drain_deadline) return;
    gyre_context_hold(context, !self->has_input_ended &&
                                   (!gyre_decoder_is_idle(context) ||
                                    gyre_channel_has_unread_input(gyre_context_channel(context))));
}

static void on_drain_timeout(void *context, int) {
    free_deadline(context, &gyre__ws_get_connection(context)->drain_deadline);
    gyre_context_hold(context, false);
}

void gyre__ws_begin_drain(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre_decoder_drain(context);
    /* If the allocation fails, the drain is not delayed; handlers still get every message. */
    self->drain_deadline =
        gyre_buffer_pool_allocate(gyre_context_buffers(context), sizeof *self->drain_deadline);
    if (!self->drain_deadline) return;
    gyre_deadline_init_on_loop(self->drain_deadline, gyre_context_loop(context), on_drain_timeout,
                               context);
    if (gyre_deadline_start(self->drain_deadline, MAX_DRAIN_DELAY))
        free_deadline(context, &self->drain_deadline);
    gyre__ws_update_drain_hold(context);
}
