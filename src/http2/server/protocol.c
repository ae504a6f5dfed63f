#include "http2/server/protocol.h"

#include "http2/server/timeout.h"
#include "http2/server/writability.h"

static gyre__http2_stream *get_stream(void *request) {
    return &((gyre__http2_request *)request)->stream;
}

/* Writes the digits so that they end at `end`. */
static gyre_http_text format_number(char *end, uint64_t value) {
    char *start = end;
    do *--start = (char)('0' + value % 10);
    while (value /= 10);
    return (gyre_http_text){start, (size_t)(end - start)};
}

static bool has_date(gyre_http_fields fields) {
    return fields.count && gyre_http_find(fields, "date").data;
}

static int send_head(void *request, const gyre_http_response_head *head) {
    gyre__http2_stream *stream = get_stream(request);
    bool is_interim = head->status < 200;
    char status[3], length[20];
    nghttp2_nv leading[4];
    size_t count = 0;
    leading[count++] = gyre__http2_make_field(
        ":status", format_number(status + sizeof status, (uint64_t)head->status));
    if (!is_interim && !has_date(head->fields))
        leading[count++] = gyre__http2_make_field("date", gyre_http_get_date());
    if (head->content_type.size)
        leading[count++] =
            gyre__http2_make_field("content-type", gyre__http2_trim_value(head->content_type));
    if (!is_interim && head->length >= 0)
        leading[count++] = gyre__http2_make_field(
            "content-length", format_number(length + sizeof length, (uint64_t)head->length));
    bool ends_stream = head->omits_body || (head->is_complete && !head->length);
    int error = gyre__http2_stream_send_head(
        stream, &(gyre__http2_head){leading, count, head->fields, ends_stream}, is_interim);
    if (head->close && !is_interim)
        gyre__http2_server_shut_down(gyre__http2_get_connection(request));
    if (error || ends_stream || !head->is_complete) return error;
    return gyre__http2_stream_write_last(stream, head->body, (size_t)head->length);
}

static int write_bytes(void *request, const void *bytes, size_t size) {
    gyre__http2_writability_record_write(request);
    return gyre__http2_stream_write(get_stream(request), bytes, size);
}

static int write_message(void *request, gyre_message message, uint64_t) {
    gyre__http2_writability_record_write(request);
    return gyre__http2_stream_write_message(get_stream(request), message);
}

static int end_body(void *request, gyre_http_fields trailers) {
    return gyre__http2_stream_end(get_stream(request), trailers);
}

static void abort_stream(void *request, int error) {
    gyre__http2_request *self = request;
    self->was_aborted = true;
    self->stream.is_malformed = error == GYRE_EMALFORMED;
    if (!self->stream.is_output_ended) gyre__http2_stream_reset(&self->stream, error);
}

static int flush_stream(void *request, gyre_task_fn done, void *arg) {
    return gyre__http2_stream_flush(get_stream(request), done, arg);
}

static int count_queued(void *request, int64_t change) {
    if (change > 0) gyre__http2_writability_record_write(request);
    return gyre__http2_stream_count_queued(get_stream(request), change);
}

static bool is_writable(void *request) {
    return gyre__http2_is_request_writable(request);
}

static void set_paused(void *request, bool is_paused) {
    gyre__http2_timeout_record_progress(request);
    gyre__http2_stream_set_paused(get_stream(request), is_paused);
}

static void restart_timeout(void *request) {
    gyre__http2_timeout_record_progress(request);
}

static void schedule_update(void *request) {
    gyre__http2_request *self = request;
    if (!self->is_update_due) gyre__http2_stream_schedule_update(&self->stream);
}

static void select_stream(void *request) {
    gyre__http2_writability_select(request);
}

const gyre_http_protocol gyre__http2_protocol = {.major_version = 2,
                                                 .send_head = send_head,
                                                 .write = write_bytes,
                                                 .write_message = write_message,
                                                 .end = end_body,
                                                 .abort = abort_stream,
                                                 .flush = flush_stream,
                                                 .count_queued = count_queued,
                                                 .is_writable = is_writable,
                                                 .set_paused = set_paused,
                                                 .restart_timeout = restart_timeout,
                                                 .schedule_update = schedule_update,
                                                 .select = select_stream};
