#include "http2/session/flush.h"

#include <gyre/task.h>

typedef struct gyre__http2_flush {
    STAILQ_ENTRY(gyre__http2_flush) link;
    uint64_t position; /* in the body; the end of the stream counts as one byte */
    int error;
    gyre_task done;
} pending_flush;

typedef struct gyre__http2_receipt {
    gyre__http2_flush_queue flushes;
    gyre_buffer_pool *pool;
    gyre__http2_session *blocked_session; /* or null */
} write_receipt;

static void complete_flushes(gyre__http2_flush_queue *flushes, gyre_buffer_pool *pool, int error) {
    while (!STAILQ_EMPTY(flushes)) {
        pending_flush *first = STAILQ_FIRST(flushes), flush = *first;
        STAILQ_REMOVE_HEAD(flushes, link);
        gyre_buffer_pool_free(pool, first, sizeof flush);
        flush.done.fn(flush.done.arg, flush.error ? flush.error : error);
    }
}

int gyre__http2_stream_flush(gyre__http2_stream *self, gyre_task_fn done, void *arg) {
    if (self->error || (self->is_closed && !self->is_output_sent)) return GYRE_ECLOSED;
    pending_flush *flush = gyre_buffer_pool_allocate(self->session->pool, sizeof *flush);
    if (!flush) {
        gyre__http2_stream_reset(self, -ENOMEM);
        return -ENOMEM;
    }
    *flush =
        (pending_flush){.position = self->sent_bytes + self->output.size + self->is_output_ended,
                        .done = {done, arg}};
    STAILQ_INSERT_TAIL(&self->flushes, flush, link);
    gyre__http2_release_flushes(self, 0);
    gyre__http2_session_schedule(self->session);
    return 0;
}

void gyre__http2_release_flushes(gyre__http2_stream *stream, int error) {
    while (!STAILQ_EMPTY(&stream->flushes)) {
        pending_flush *flush = STAILQ_FIRST(&stream->flushes);
        if (!error && flush->position > stream->sent_bytes + stream->is_output_sent) return;
        flush->error = error;
        STAILQ_REMOVE_HEAD(&stream->flushes, link);
        STAILQ_INSERT_TAIL(&stream->session->flushes, flush, link);
    }
}

static void on_receipt(void *arg, int status) {
    write_receipt *self = arg;
    if (self->blocked_session) {
        self->blocked_session->wake_up = nullptr;
        if (!status) gyre__http2_session_schedule(self->blocked_session);
    }
    complete_flushes(&self->flushes, self->pool, status);
    gyre_buffer_pool_free(self->pool, self, sizeof *self);
}

void gyre__http2_write_receipt(gyre__http2_session *session, bool is_blocked) {
    bool needs_wake_up = is_blocked && !session->wake_up;
    bool has_flushes = !STAILQ_EMPTY(&session->flushes) &&
                       !nghttp2_session_get_outbound_queue_size(session->nghttp2);
    if (!needs_wake_up && !has_flushes) return;
    write_receipt *self = gyre_buffer_pool_allocate(session->pool, sizeof *self);
    int error = -ENOMEM;
    if (self)
        error = gyre_context_write_message(
            session->context, gyre_message_of(&gyre_buffer_type, gyre_buffer_new(session->pool, 0)),
            on_receipt, self);
    if (error) {
        gyre_buffer_pool_free(session->pool, self, sizeof *self);
        gyre__http2_session_fail(session, error);
        return;
    }
    *self = (write_receipt){.pool = session->pool,
                            .blocked_session = needs_wake_up ? session : nullptr};
    STAILQ_INIT(&self->flushes);
    if (has_flushes) STAILQ_CONCAT(&self->flushes, &session->flushes);
    if (needs_wake_up) session->wake_up = self;
}

void gyre__http2_fail_flushes(gyre__http2_session *session, int error) {
    if (session->wake_up) session->wake_up->blocked_session = nullptr;
    session->wake_up = nullptr;
    complete_flushes(&session->flushes, session->pool, error);
}
