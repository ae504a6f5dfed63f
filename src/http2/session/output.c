#include "http2/session/output.h"

#include "http2/session/flush.h"
#include "http2/session/limits.h"
#include "util/compiler.h"
#include "util/math.h"
#include <endian.h>
#include <string.h>

static constexpr size_t FRAME_HEADER_SIZE = 9;

/* Framing stops at this many bytes in the channel's queue. */
static constexpr int64_t MAX_BACKLOG_BYTES = 512 << 10;

/* What a stream may send before every other stream has had a turn. */
static constexpr uint32_t TURN_BYTES = 64 << 10;

typedef struct gyre__http2_batch {
    int64_t remaining_bytes; /* of the backlog */
    size_t size;
    uint8_t bytes[16 << 10];
} frame_batch;

static void check_write(gyre__http2_session *session, int error) {
    if (error) gyre__http2_session_fail(session, error);
}

static void write_batch(gyre__http2_session *session) {
    frame_batch *batch = session->batch;
    if (batch->size)
        check_write(session, gyre_context_write(session->context, batch->bytes, batch->size));
    batch->size = 0;
}

static inline void append_bytes(gyre__http2_session *session, const uint8_t *bytes, size_t size) {
    frame_batch *batch = session->batch;
    batch->remaining_bytes -= (int64_t)size;
    if (GYRE__UNLIKELY(size > sizeof batch->bytes - batch->size)) {
        write_batch(session);
        check_write(session, gyre_context_write(session->context, bytes, size));
        return;
    }
    memcpy(batch->bytes + batch->size, bytes, size);
    batch->size += size;
}

static void append_slice(gyre__http2_session *session, const gyre__http2_chunk *chunk,
                         size_t size) {
    gyre_buffer *buffer = chunk->message.data;
    size_t offset = (size_t)(chunk->bytes - gyre_buffer_data(buffer));
    write_batch(session);
    session->batch->remaining_bytes -= (int64_t)size;
    check_write(session, gyre_context_write_buffer(session->context,
                                                   gyre_buffer_slice(buffer, offset, size)));
}

static ssize_t defer_data(gyre__http2_stream *stream) {
    stream->is_data_deferred = true;
    return NGHTTP2_ERR_DEFERRED;
}

/* nghttp2 sends the streams of one priority one after the other, so the turns are ours. */
static ssize_t yield_turn(gyre__http2_stream *stream) {
    gyre__list_append(&stream->session->yielded_streams, &stream->yield_link);
    return NGHTTP2_ERR_DEFERRED;
}

static void begin_round(gyre__http2_session *session) {
    session->round_bytes = 0;
    for (gyre__list *node; (node = gyre__list_pop(&session->yielded_streams));) {
        gyre__http2_stream *stream = GYRE__CONTAINER(node, gyre__http2_stream, yield_link);
        stream->turn_bytes = 0;
        gyre__http2_session_check(session,
                                  nghttp2_session_resume_data(session->nghttp2, stream->id));
    }
}

/* Chooses the size of the next DATA frame. nghttp2 does not call this after it has accepted the
 * stream's reset, so `source` is valid unless the session has failed. */
static ssize_t on_data_requested(nghttp2_session *, int32_t, uint8_t *, size_t max_size,
                                 uint32_t *flags, nghttp2_data_source *source, void *arg) {
    gyre__http2_session *session = arg;
    if (session->error) return NGHTTP2_ERR_DEFERRED;
    gyre__http2_stream *stream = source->ptr;
    gyre__http2_queue *queue = &stream->output;
    if (!queue->size && stream->output_trailers.count) gyre__http2_stream_send_trailers(stream);
    if (!queue->size && (!stream->is_output_ended || stream->has_queued_trailers || stream->error))
        return defer_data(stream);
    if (stream->turn_bytes >= TURN_BYTES && session->stream_count > 1) return yield_turn(stream);
    if (queue->size && !queue->first->bytes) {
        int64_t counted_size = queue->counted_size;
        int error = gyre__http2_queue_load(queue, session->pool);
        session->output_bytes += queue->counted_size - counted_size;
        if (error) {
            gyre__http2_stream_reset(stream, error);
            return NGHTTP2_ERR_DEFERRED;
        }
    }
    size_t size = gyre__http2_queue_get_loaded_size(queue, max_size);
    *flags = NGHTTP2_DATA_FLAG_NO_COPY;
    if (size == queue->size && stream->is_output_ended) {
        *flags |= NGHTTP2_DATA_FLAG_EOF;
        if (stream->output_trailers.count) *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
    return (ssize_t)size;
}

static void mark_output_sent(gyre__http2_stream *stream) {
    stream->is_output_sent = true;
    if (!STAILQ_EMPTY(&stream->flushes)) gyre__http2_release_flushes(stream, 0);
    gyre__http2_stream_mark_pending(stream);
}

static void append_payload(gyre__http2_stream *stream, size_t size) {
    gyre__http2_session *session = stream->session;
    while (size) {
        const gyre__http2_chunk *chunk = stream->output.first;
        size_t part_size = GYRE__MIN(size, chunk->size);
        if (part_size > GYRE__HTTP2_MAX_COPY_SIZE)
            append_slice(session, chunk, part_size);
        else
            append_bytes(session, chunk->bytes, part_size);
        gyre__http2_queue_consume(&stream->output, session->pool, part_size);
        size -= part_size;
    }
}

static int on_data_ready(nghttp2_session *, nghttp2_frame *frame, const uint8_t *header,
                         size_t size, nghttp2_data_source *source, void *arg) {
    gyre__http2_session *session = arg;
    gyre__http2_stream *stream = source->ptr;
    bool ends_stream = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    append_bytes(session, header, FRAME_HEADER_SIZE);
    append_payload(stream, size);
    session->output_bytes -= (int64_t)size;
    session->round_bytes += (int64_t)size;
    stream->sent_bytes += size;
    stream->turn_bytes = GYRE__MIN(stream->turn_bytes + (uint32_t)size, TURN_BYTES);
    stream->data_position = session->data_position += size;
    stream->has_progressed = session->has_sent_data = true;
    gyre__http2_count_sent_frame(session, size);
    if (stream->is_unwritable) gyre__http2_stream_check_water_marks(stream);
    if (ends_stream) {
        mark_output_sent(stream);
    } else {
        gyre__http2_release_flushes(stream, 0);
        if (!stream->output.size && stream->output_trailers.count)
            gyre__http2_stream_send_trailers(stream);
    }
    return session->batch->remaining_bytes > 0 && !session->error ? 0 : NGHTTP2_ERR_PAUSE;
}

nghttp2_data_provider gyre__http2_get_data_provider(gyre__http2_stream *stream) {
    return (nghttp2_data_provider){.source.ptr = stream, .read_callback = on_data_requested};
}

static void on_goaway_sent(gyre__http2_session *session, const nghttp2_goaway *goaway) {
    if (goaway->error_code) {
        /* nghttp2 has found a connection error, and has told the peer. */
        gyre__http2_session_fail(session, goaway->error_code == NGHTTP2_ENHANCE_YOUR_CALM
                                              ? GYRE_EFLOOD
                                              : GYRE_EMALFORMED);
        session->has_sent_error = true;
    } else if (session->phase == GYRE__HTTP2_NOTIFYING) {
        /* Not earlier, since a PING overtakes the frames in nghttp2's queue. */
        gyre__http2_session_check(
            session, nghttp2_submit_ping(session->nghttp2, 0, GYRE__HTTP2_SHUTDOWN_PING));
    }
}

static int on_frame_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, void *arg) {
    gyre__http2_session *session = arg;
    if (frame->hd.type == NGHTTP2_GOAWAY) on_goaway_sent(session, &frame->goaway);
    if (frame->hd.type != NGHTTP2_HEADERS) return 0;
    gyre__http2_count_sent_frame(session, 0);
    bool ends_stream = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    if (session->error || (!ends_stream && gyre__http2_session_is_server(session))) return 0;
    gyre__http2_stream *stream = nghttp2_session_get_stream_user_data(nghttp2, frame->hd.stream_id);
    if (!stream) return 0;
    stream->has_sent_head = true;
    if (ends_stream) mark_output_sent(stream);
    return 0;
}

static int on_frame_not_sent(nghttp2_session *nghttp2, const nghttp2_frame *frame, int reason,
                             void *arg) {
    const gyre__http2_session *session = arg;
    if (session->error || frame->hd.type != NGHTTP2_HEADERS ||
        reason != NGHTTP2_ERR_FRAME_SIZE_ERROR)
        return 0;
    gyre__http2_stream *stream = nghttp2_session_get_stream_user_data(nghttp2, frame->hd.stream_id);
    /* nghttp2 itself closes the stream of a request that it could not send. */
    if (stream && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        nghttp2_session_set_stream_user_data(nghttp2, stream->id, nullptr);
        gyre__http2_stream_close(stream, GYRE_EHEADERSTOOLARGE);
    } else if (stream) {
        gyre__http2_stream_reset(stream, GYRE_EHEADERSTOOLARGE);
    }
    return 0;
}

void gyre__http2_set_output_callbacks(nghttp2_session_callbacks *callbacks) {
    nghttp2_session_callbacks_set_send_data_callback(callbacks, on_data_ready);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_frame_not_send_callback(callbacks, on_frame_not_sent);
}

/* Empty trailers become an empty DATA frame, which is how peers expect a body to end. */
static inline void append_frame(gyre__http2_session *session, const uint8_t *bytes, size_t size) {
    static const uint8_t empty_trailers[] = {0, 0, 0, NGHTTP2_HEADERS,
                                             NGHTTP2_FLAG_END_STREAM | NGHTTP2_FLAG_END_HEADERS};
    static const uint8_t empty_data[] = {0, 0, 0, NGHTTP2_DATA, NGHTTP2_FLAG_END_STREAM};
    size_t offset = 0;
    if (size == FRAME_HEADER_SIZE && !memcmp(bytes, empty_trailers, sizeof empty_trailers)) {
        offset = sizeof empty_data;
        append_bytes(session, empty_data, offset);
    }
    append_bytes(session, bytes + offset, size - offset);
}

static void fill_batch(gyre__http2_session *session) {
    /* A steady arrival of new streams would otherwise prolong a round forever. */
    if (session->round_bytes > 2 * (int64_t)(TURN_BYTES * session->stream_count))
        begin_round(session);
    for (;;) {
        const uint8_t *bytes = nullptr;
        ssize_t size = nghttp2_session_mem_send(session->nghttp2, &bytes);
        if (size > 0) {
            append_frame(session, bytes, (size_t)size);
            continue;
        }
        if (size < 0) gyre__http2_session_check(session, (int)size);
        if (session->error || session->batch->remaining_bytes <= 0 ||
            gyre__list_is_empty(&session->yielded_streams) ||
            nghttp2_session_get_remote_window_size(session->nghttp2) <= 0)
            return;
        begin_round(session);
    }
}

void gyre__http2_send_frames(gyre__http2_session *session) {
    frame_batch batch; /* no initializer, which would zero the bytes */
    batch.size = 0;
    batch.remaining_bytes = GYRE__MIN(MAX_BACKLOG_BYTES, session->write_limit / 2 + 1) -
                            (int64_t)gyre_channel_queued(session->channel);
    session->batch = &batch;
    session->is_sending = true;
    if (batch.remaining_bytes > 0) fill_batch(session);
    write_batch(session);
    bool is_blocked = batch.remaining_bytes <= 0;
    if (!session->error && (is_blocked || !STAILQ_EMPTY(&session->flushes)))
        gyre__http2_write_receipt(session, is_blocked);
    session->is_sending = false;
    session->batch = nullptr;
}

static uint32_t get_connection_code(int error) {
    if (error == GYRE_EFLOOD || error == GYRE_EMEMORYBUDGET || error == GYRE_EWRITESTALLED ||
        error == GYRE_EREADTIMEOUT)
        return NGHTTP2_ENHANCE_YOUR_CALM;
    return error == GYRE_EMALFORMED ? NGHTTP2_PROTOCOL_ERROR : NGHTTP2_INTERNAL_ERROR;
}

void gyre__http2_send_error(gyre__http2_session *session) {
    /* A server's preface may still be queued. A client repeats its queued requests on another
     * connection, so it must not send them. */
    if (session->error != -ENOMEM && gyre__http2_session_is_server(session))
        gyre__http2_send_frames(session);
    if (session->has_sent_error) return;
    session->has_sent_error = true;
    uint8_t frame[FRAME_HEADER_SIZE + 8] = {[2] = 8, [3] = NGHTTP2_GOAWAY};
    const uint32_t payload[] = {
        htobe32((uint32_t)nghttp2_session_get_last_proc_stream_id(session->nghttp2)),
        htobe32(get_connection_code(session->error))};
    memcpy(frame + FRAME_HEADER_SIZE, payload, sizeof payload);
    /* An error has already failed the channel. */
    gyre_context_write(session->context, frame, sizeof frame);
}
