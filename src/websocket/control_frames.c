/* Every close, by either side, passes through `end_output`. That callback sends a Close unless the
 * application has sent one, and delays the output shutdown until the closing handshake has
 * finished. */
#include "websocket/control_frames.h"

#include "websocket/encoder.h"
#include "websocket/frame.h"
#include "websocket/handler.h"
#include "websocket/messages.h"
#include <gyre/websocket.h>

static void abort_on_error(gyre_context *context, int error) {
    if (error && error != GYRE_ECLOSED) gyre_channel_abort(gyre_context_channel(context), error);
}

void gyre__ws_control_stop_reply_deadline(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre__ws_reply_deadline_free(self->reply_deadline);
    self->reply_deadline = nullptr;
    self->is_ping_unanswered = false;
}

static void on_ping_timeout(gyre_context *context) {
    gyre__ws_fail(context, GYRE_WEBSOCKET_INTERNAL_ERROR, GYRE_EREADTIMEOUT);
}

/* One Ping is outstanding at a time. During a pause its Pong cannot be read, so Pings continue, to
 * reset the peer's idle timeout. */
static void on_ping_timer(void *context, int status) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre_channel *channel = gyre_context_channel(context);
    if (status || self->is_close_sent) return;
    if (self->is_ping_unanswered &&
        (!gyre_channel_is_paused(channel) || gyre_channel_queued(channel)))
        return;
    int error = self->is_ping_unanswered
                    ? 0
                    : gyre__ws_reply_deadline_new(context, self->limits.ping_interval,
                                                  on_ping_timeout, &self->reply_deadline);
    if (error == GYRE_ESHUTDOWN) return;
    if (!error) {
        self->is_ping_unanswered = true;
        gyre_buffer *ping =
            gyre__ws_frame_new(gyre_context_buffers(context), GYRE__WS_PING, nullptr, 0);
        error = gyre__ws_write_frame(context, ping, nullptr, nullptr);
    }
    abort_on_error(context, error);
}

int gyre__ws_control_start(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    int64_t interval = self->limits.ping_interval;
    if (!interval) return 0;
    self->ping_timer =
        gyre_buffer_pool_allocate(gyre_context_buffers(context), sizeof *self->ping_timer);
    if (!self->ping_timer) return -ENOMEM;
    gyre_timer_init(self->ping_timer, gyre_context_loop(context), on_ping_timer, context);
    /* This fails only when the loop is about to close the channel. */
    gyre_timer_start_fixed_delay(self->ping_timer, interval, interval);
    return 0;
}

void gyre__ws_control_stop(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre__ws_control_stop_reply_deadline(context);
    if (self->ping_timer) gyre_timer_stop(self->ping_timer);
    gyre_buffer_pool_free(gyre_context_buffers(context), self->ping_timer,
                          sizeof *self->ping_timer);
    gyre_buffer_release(self->pending_pong);
}

void gyre__ws_end_output_if_closed(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    /* The server closes TCP first, so that TIME_WAIT is on its side (RFC 6455, section 7.1.1). */
    bool is_finished =
        self->failure_code || self->has_input_ended || (self->peer_close_code && !self->is_client);
    if (!self->is_shutdown_pending || !is_finished) return;
    self->is_shutdown_pending = false;
    gyre__ws_control_stop_reply_deadline(context);
    gyre_context_pass_end_output(context);
}

int gyre__ws_record_failure(gyre_context *context, int code, int error) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    if (!self->failure_code) self->failure_code = (uint16_t)code;
    gyre__ws_end_output_if_closed(context);
    return error;
}

void gyre__ws_fail(gyre_context *context, int code, int error) {
    gyre_context_fail(context, gyre__ws_record_failure(context, code, error));
}

static int select_close_code(gyre_context *context, const gyre__ws_connection *self) {
    if (self->failure_code) return self->failure_code;
    if (self->peer_close_code) return self->peer_close_code;
    return gyre_channel_is_draining(gyre_context_channel(context)) ? GYRE_WEBSOCKET_GOING_AWAY
                                                                   : GYRE_WEBSOCKET_NORMAL;
}

static void on_close_timeout(gyre_context *context) {
    gyre__ws_record_failure(context, GYRE_WEBSOCKET_INTERNAL_ERROR, 0);
    /* It is not an error if the server sent its Close but keeps TCP open. */
    if (!gyre__ws_get_connection(context)->peer_close_code)
        gyre_context_fail(context, GYRE_EHANDSHAKETIMEOUT);
}

void gyre__ws_end_output(gyre_context *context) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    bool is_abnormal_closure =
        self->has_input_ended && !self->peer_close_code && !self->failure_code;
    if (!self->is_close_sent && !is_abnormal_closure) {
        gyre_buffer *frame = gyre__ws_close_frame_new(gyre_context_buffers(context),
                                                      select_close_code(context, self), nullptr, 0);
        abort_on_error(context, gyre__ws_write_frame(context, frame, nullptr, nullptr));
    }
    self->is_close_sent = self->is_shutdown_pending = true;
    if (self->ping_timer) gyre_timer_stop(self->ping_timer);
    gyre__ws_control_stop_reply_deadline(context);
    gyre__ws_free_deflater(context);
    gyre__ws_end_output_if_closed(context);
    if (self->is_shutdown_pending &&
        gyre__ws_reply_deadline_new(context, self->limits.close_timeout, on_close_timeout,
                                    &self->reply_deadline))
        gyre__ws_record_failure(context, GYRE_WEBSOCKET_INTERNAL_ERROR, 0);
}

void gyre__ws_control_restart_close_timeout(gyre_context *context) {
    const gyre__ws_connection *self = gyre__ws_get_connection(context);
    if (self->is_shutdown_pending && gyre_channel_is_open(gyre_context_channel(context)))
        gyre__ws_reply_deadline_restart(self->reply_deadline);
}

static int send_pending_pong(gyre_context *context, gyre__ws_connection *self);

/* Searches the pipeline, because the handler may have been removed since the write. */
static void on_pong_sent(void *channel, int status) {
    gyre_context *context = status ? nullptr : gyre_pipeline_next(channel, nullptr);
    while (context && gyre_context_handler(context)->write != gyre__ws_write)
        context = gyre_pipeline_next(channel, context);
    if (context) {
        gyre__ws_get_connection(context)->is_pong_queued = false;
        abort_on_error(context, send_pending_pong(context, gyre__ws_get_connection(context)));
    }
    gyre_channel_release(channel);
}

/* While the channel is unwritable, one Pong is in the output queue, and only the reply to the
 * latest Ping waits behind it. RFC 6455, section 5.5.3 allows this. */
static int send_pending_pong(gyre_context *context, gyre__ws_connection *self) {
    gyre_channel *channel = gyre_context_channel(context);
    gyre_buffer *pong = self->pending_pong;
    bool is_writable = gyre_channel_is_writable(channel);
    if (!pong || self->is_close_sent || (!is_writable && self->is_pong_queued)) return 0;
    self->pending_pong = nullptr;
    if (is_writable) return gyre__ws_write_frame(context, pong, nullptr, nullptr);
    self->is_pong_queued = true;
    int error = gyre__ws_write_frame(context, pong, on_pong_sent, gyre_channel_retain(channel));
    if (error) gyre_channel_release(channel);
    return error;
}

static int receive_ping(gyre_context *context, const uint8_t *payload, size_t size) {
    gyre__ws_connection *self = gyre__ws_get_connection(context);
    gyre_buffer_release(self->pending_pong);
    self->pending_pong =
        gyre__ws_frame_new(gyre_context_buffers(context), GYRE__WS_PONG, payload, size);
    return self->pending_pong ? send_pending_pong(context, self) : -ENOMEM;
}

static int receive_pong(gyre_context *context, const uint8_t *payload, size_t size) {
    gyre_message event = {&gyre_websocket_pong_type,
                          gyre_buffer_copy(gyre_context_buffers(context), payload, size)};
    if (!event.data) return -ENOMEM;
    gyre_context_pass_event(context, &event);
    gyre_message_destroy(event);
    return 0;
}

static int receive_close(gyre_context *context, gyre_cursor payload) {
    gyre_websocket_closing closing = {.code = GYRE_WEBSOCKET_NO_CODE};
    if (payload.left) {
        closing.code = (int)gyre_cursor_uint(&payload, GYRE__WS_CODE_SIZE, GYRE_BIG_ENDIAN);
        if (!gyre__ws_code_is_valid(closing.code)) return GYRE_EMALFORMED;
    }
    if (!gyre__ws_utf8_is_valid(payload.next, payload.left))
        return gyre__ws_record_failure(context, GYRE_WEBSOCKET_INVALID_DATA, GYRE_EMALFORMED);
    closing.reason = (gyre_http_text){(const char *)payload.next, payload.left};
    gyre__ws_get_connection(context)->peer_close_code = (uint16_t)closing.code;
    gyre_context_pass_event(context, &(gyre_message){&gyre_websocket_closing_type, &closing});
    gyre_channel_close(gyre_context_channel(context));
    gyre__ws_end_output_if_closed(context);
    return 0;
}

int gyre__ws_control_receive(gyre_context *context, int opcode, const uint8_t *payload,
                             size_t size) {
    if (opcode == GYRE__WS_PING) return receive_ping(context, payload, size);
    if (opcode == GYRE__WS_PONG) return receive_pong(context, payload, size);
    return receive_close(context, gyre_cursor_on(payload, size));
}
