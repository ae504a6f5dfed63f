#include "http2/server/writability.h"

#include "http2/server/timeout.h"

typedef gyre__http2_server_connection server_connection;

static constexpr unsigned MAX_CHECK_COUNT = 1 << 20;

void gyre__http2_writability_select(gyre__http2_request *request) {
    server_connection *self = gyre__http2_get_connection(request);
    self->selected = request;
    self->is_selection_exact = true;
    /* To end the selection. While every stream is writable, it makes no difference. */
    if (self->session.unwritable_count) gyre__http2_session_schedule(&self->session);
}

void gyre__http2_writability_record_write(gyre__http2_request *request) {
    server_connection *self = gyre__http2_get_connection(request);
    self->is_selection_exact = false;
    self->check_count = 0;
    if (self->selected == request) return;
    /* The writer may have been misled by the selection of another stream, such as in a loop over
     * subscribers. A write then no longer selects, so that this cannot repeat. */
    self->ignores_writes |= request->stream.is_unwritable;
    self->selected = self->ignores_writes ? nullptr : request;
}

bool gyre__http2_writability_get(gyre_context *context, bool is_channel_writable) {
    server_connection *self = gyre_context_state(context);
    /* The caller is an earlier handler, such as TLS. */
    if (self->session.is_sending) return is_channel_writable;
    /* The writes to an exchange that was reset fail, and a loop that ignores that must still end.
     */
    if (++self->check_count == MAX_CHECK_COUNT) {
        self->check_count = 0;
        self->has_writability_waiter = true;
        gyre__http2_session_schedule(&self->session);
        return false;
    }
    const gyre__http2_request *request = self->selected;
    if (request && self->is_selection_exact) {
        self->is_selection_exact = false;
        return gyre__http2_is_request_writable(request);
    }
    /* A response that has ended is not what the caller is about to write. */
    bool is_writable =
        request && (!request->stream.is_output_ended || request->stream.is_unwritable)
            ? gyre__http2_is_request_writable(request)
            : !self->session.unwritable_count;
    self->has_writability_waiter |= !is_writable;
    return is_writable;
}

static void notify_request(gyre__http2_request *request, bool is_writable) {
    if (!request->exchange) return;
    gyre__http2_writability_enter(request);
    gyre_http_protocol_notify_writability(request->exchange, is_writable);
}

static void wake_waiters(server_connection *self, int32_t excluded_id) {
    self->has_writability_waiter = false;
    GYRE__LIST_EACH (node, &self->session.streams) {
        gyre__http2_request *request = gyre__http2_get_linked_request(node);
        if (request->stream.id != excluded_id && gyre__http2_stream_is_writable(&request->stream))
            notify_request(request, true);
    }
}

void gyre__http2_writability_on_change(gyre__http2_stream *stream, bool is_writable) {
    gyre__http2_request *request = gyre__http2_get_request(stream);
    server_connection *self = gyre__http2_get_connection(request);
    if (is_writable) gyre__http2_timeout_record_progress(request);
    if (is_writable && self->has_writability_waiter) wake_waiters(self, stream->id);
    notify_request(request, is_writable);
}

void gyre__http2_writability_reset(server_connection *self) {
    if (!self->session.unwritable_count) {
        self->ignores_writes = false;
        if (self->has_writability_waiter) wake_waiters(self, 0);
    }
    self->selected = nullptr;
}
