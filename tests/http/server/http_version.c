#include "http/server/http_version.h"

#include "http/codec/parser.h"
#include "http/codec/writer.h"
#include "support/test.h"
#include <ctype.h>
#include <gyre/file_region.h>
#include <gyre/http2_server.h>
#include <gyre/http_protocol.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>

enum { MAX_FIELD_COUNT = 32, MAX_TEXT_SIZE = 4096, MAX_READ_SIZE = 64 << 10 };

/* The adapter's own memory is from the C library, so that the tests' allocation counts hold. */
typedef struct {
    gyre_context *context;
    nghttp2_session *session;
    gyre__http_parser parser;
    gyre_buffer *input;  /* HTTP/1.1 from the test, not parsed yet */
    gyre_buffer *upload; /* the request's body, not sent yet */
    gyre_http_message *request_trailers;
    int32_t stream_id; /* 0 between streams */
    bool is_head, request_ended, response_started, response_ended, input_ended;

    gyre__http_body_writer body_writer;
    gyre__http_head_template head;
    gyre_http_field fields[MAX_FIELD_COUNT];
    char text[MAX_TEXT_SIZE];
    size_t text_size;
} adapter;

int get_tested_http_version() {
    const char *version = getenv("GYRE_TEST_HTTP_VERSION");
    return version ? (int)strtol(version, nullptr, 10) : 1;
}

const char *adapt_expected_output(const char *output) {
    static const char field[] = "Connection: close\r\n";
    static char adapted[MAX_TEXT_SIZE];
    if (get_tested_http_version() == 1) return output;
    (void)snprintf(adapted, sizeof adapted, "%s", output);
    for (char *position; (position = strstr(adapted, field));)
        memmove(position, position + strlen(field), strlen(position + strlen(field)) + 1);
    return adapted;
}

static void remove_prefix(gyre_buffer *buffer, size_t size) {
    assert_ok(gyre_buffer_narrow(buffer, size, gyre_buffer_size(buffer) - size));
}

/* Requests. */

static nghttp2_nv convert_field(gyre_http_field field) {
    return (nghttp2_nv){(uint8_t *)field.name.data, (uint8_t *)field.value.data, field.name.size,
                        field.value.size, NGHTTP2_NV_FLAG_NONE};
}

static size_t convert_fields(nghttp2_nv *converted, gyre_http_fields fields) {
    size_t count = 0;
    for (size_t i = 0; i < fields.count; i++)
        if (!gyre_http_is_connection_field(&fields.items[i]) &&
            !gyre_http_is_caseless(fields.items[i].name, "host"))
            converted[count++] = convert_field(fields.items[i]);
    return count;
}

static ssize_t read_upload(nghttp2_session *session, int32_t stream_id, uint8_t *bytes, size_t size,
                           uint32_t *flags, nghttp2_data_source *, void *arg) {
    adapter *self = arg;
    size = GYRE__MIN(size, gyre_buffer_size(self->upload));
    if (size) memcpy(bytes, gyre_buffer_data(self->upload), size);
    remove_prefix(self->upload, size);
    if (!self->request_ended || gyre_buffer_size(self->upload))
        return size ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (self->request_trailers) {
        nghttp2_nv fields[MAX_FIELD_COUNT];
        *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_submit_trailer(session, stream_id, fields,
                               convert_fields(fields, self->request_trailers->trailers));
    }
    return (ssize_t)size;
}

/* HTTP/2 has no absolute form. */
static gyre_http_text get_origin_form(const gyre_http_message *request) {
    if (!request->query.size)
        return isalpha((uint8_t)*request->target.data) ? request->path : request->target;
    return (gyre_http_text){request->path.data, request->path.size + 1 + request->query.size};
}

static void submit_request(adapter *self, const gyre_http_message *request) {
    nghttp2_nv fields[MAX_FIELD_COUNT] = {
        convert_field((gyre_http_field){GYRE_HTTP_TEXT(":method"), request->method}),
        convert_field((gyre_http_field)GYRE_HTTP_FIELD(":scheme", "http")),
        convert_field((gyre_http_field){GYRE_HTTP_TEXT(":authority"), request->host}),
        convert_field((gyre_http_field){GYRE_HTTP_TEXT(":path"), get_origin_form(request)})};
    size_t count = 4 + convert_fields(fields + 4, request->fields);
    const nghttp2_data_provider provider = {.read_callback = read_upload};
    self->stream_id = nghttp2_submit_request(self->session, nullptr, fields, count,
                                             request->length ? &provider : nullptr, nullptr);
    self->is_head = gyre_http_is(request->method, "HEAD");
    self->response_started = self->response_ended = false;
    gyre_http_message_free(self->request_trailers);
    self->request_trailers = nullptr;
    remove_prefix(self->upload, gyre_buffer_size(self->upload));
}

/* Returns false if the input has no part that can be sent now. */
static bool parse_input(adapter *self) {
    static thread_local gyre__http_part part;
    const char *bytes = (const char *)gyre_buffer_data(self->input);
    if (!gyre_buffer_size(self->input) ||
        (self->stream_id && self->parser.stage == GYRE__HTTP_IN_HEAD))
        return false;
    int consumed = gyre__http_parse(&self->parser, bytes, gyre_buffer_size(self->input), &part);
    if (consumed < 0 && part.error_status == 417) {
        /* The server under test must refuse the expectation. */
        part.kind = GYRE__HTTP_HEAD;
        part.is_last = true;
        consumed = (int)gyre_buffer_size(self->input);
    }
    assert_true(consumed >= 0);
    if (!consumed) return false;
    if (part.kind == GYRE__HTTP_HEAD) submit_request(self, &part.head.message);
    if (part.kind == GYRE__HTTP_DATA && self->stream_id)
        assert_ok(gyre_buffer_append(self->upload, bytes, (size_t)consumed));
    self->request_ended = part.is_last;
    if (part.is_last && part.head.message.trailers.count)
        self->request_trailers =
            gyre_http_message_copy(&(gyre_http_message){.trailers = part.head.message.trailers});
    remove_prefix(self->input, (size_t)consumed);
    return true;
}

static void send_frames(gyre_context *context) {
    adapter *self = gyre_context_state(context);
    while (parse_input(self)) {
    }
    if (self->stream_id) nghttp2_session_resume_data(self->session, self->stream_id);
    gyre_buffer *frames = gyre_buffer_new(nullptr, 0);
    const uint8_t *bytes = nullptr;
    for (ssize_t size; (size = nghttp2_session_mem_send(self->session, &bytes)) > 0;)
        assert_ok(gyre_buffer_append(frames, bytes, (size_t)size));
    if (gyre_buffer_size(frames)) gyre_context_pass_read(context, frames);
    gyre_buffer_release(frames);
    if (self->input_ended && !gyre_buffer_size(self->input) && !gyre_buffer_size(self->upload)) {
        gyre_context_hold(context, false);
        self->input_ended = false;
        gyre_context_pass_input_ended(context);
    }
}

static void on_read(gyre_context *context, gyre_buffer *data) {
    adapter *self = gyre_context_state(context);
    assert_ok(gyre_buffer_append(self->input, gyre_buffer_data(data), gyre_buffer_size(data)));
    send_frames(context);
}

static void on_input_ended(gyre_context *context) {
    ((adapter *)gyre_context_state(context))->input_ended = true;
    gyre_context_hold(context, true);
    send_frames(context);
}

/* Responses. */

static int begin_fields(nghttp2_session *, const nghttp2_frame *, void *arg) {
    adapter *self = arg;
    self->head = (gyre__http_head_template){.fields = {self->fields, 0}};
    self->text_size = 0;
    return 0;
}

static gyre_http_text store_text(adapter *self, const uint8_t *bytes, size_t size, bool is_name) {
    char *text = self->text + self->text_size;
    self->text_size += size;
    assert_true(self->text_size <= sizeof self->text);
    for (size_t i = 0; i < size; i++)
        text[i] = (char)(is_name && (!i || bytes[i - 1] == '-') ? toupper(bytes[i]) : bytes[i]);
    return (gyre_http_text){text, size};
}

static int store_field(nghttp2_session *, const nghttp2_frame *, const uint8_t *name,
                       size_t name_size, const uint8_t *value, size_t value_size, uint8_t,
                       void *arg) {
    adapter *self = arg;
    const gyre_http_field field = {store_text(self, name, name_size, true),
                                   store_text(self, value, value_size, false)};
    if (gyre_http_is(field.name, ":status")) {
        self->head.status = (int)strtol((const char *)value, nullptr, 10);
    } else if (gyre_http_is(field.name, "Content-Length")) {
        self->head.framing = GYRE__HTTP_FIXED_LENGTH;
        self->head.length = strtoull((const char *)value, nullptr, 10);
    } else if (gyre_http_is(field.name, "Content-Type")) {
        self->head.content_type = field.value;
    } else {
        assert_true(self->head.fields.count < MAX_FIELD_COUNT);
        self->fields[self->head.fields.count++] = field;
    }
    return 0;
}

static void write_head(adapter *self) {
    gyre__http_head_template *head = &self->head;
    if (head->status >= 200) {
        assert_non_null(gyre_http_find(head->fields, "date").data);
        if (!head->framing && head->status != 204 && head->status != 304)
            head->framing = GYRE__HTTP_CHUNKED;
        self->response_started = true;
        self->body_writer = (gyre__http_body_writer){head->length, head->framing};
    }
    gyre__http_write_head(self->context, head, nullptr, 0);
}

static int receive_frame(nghttp2_session *, const nghttp2_frame *frame, void *arg) {
    adapter *self = arg;
    bool has_trailers = frame->hd.type == NGHTTP2_HEADERS && self->response_started;
    if (frame->hd.type == NGHTTP2_HEADERS && !has_trailers) write_head(self);
    if ((frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
        frame->hd.flags & NGHTTP2_FLAG_END_STREAM) {
        self->response_ended = true;
        if (!self->is_head)
            gyre__http_write_body_end(self->context, &self->body_writer,
                                      has_trailers ? &self->head.fields : nullptr);
    }
    return 0;
}

static int receive_data(nghttp2_session *, uint8_t, int32_t, const uint8_t *bytes, size_t size,
                        void *arg) {
    adapter *self = arg;
    gyre__http_write_body_bytes(self->context, &self->body_writer, bytes, size);
    return 0;
}

static int close_stream(nghttp2_session *, int32_t, uint32_t, void *arg) {
    adapter *self = arg;
    self->stream_id = 0;
    remove_prefix(self->upload, gyre_buffer_size(self->upload));
    if (!self->response_ended) gyre_channel_close(gyre_context_channel(self->context));
    return 0;
}

static void receive_frames(adapter *self, const gyre_buffer *frames) {
    assert_int_equal(
        nghttp2_session_mem_recv(self->session, gyre_buffer_data(frames), gyre_buffer_size(frames)),
        gyre_buffer_size(frames));
}

static int on_write(gyre_context *context, gyre_message message, gyre_task_fn done, void *arg) {
    adapter *self = gyre_context_state(context);
    if (message.type == &gyre_buffer_type && message.data) receive_frames(self, message.data);
    for (gyre_file_region *region = message.data;
         message.type == &gyre_file_region_type && region->size;) {
        gyre_buffer *bytes = nullptr;
        assert_ok(gyre_file_region_read(region, nullptr, MAX_READ_SIZE, &bytes));
        receive_frames(self, bytes);
        gyre_buffer_release(bytes);
    }
    gyre_message_destroy(message);
    gyre_context_defer(context);
    if (!done) return 0;
    return gyre_context_write_message(
        context, gyre_message_of(&gyre_buffer_type, gyre_buffer_new(nullptr, 0)), done, arg);
}

static int on_added(gyre_context *context) {
    adapter *self = gyre_context_state(context);
    self->context = context;
    self->input = gyre_buffer_new(nullptr, 0);
    self->upload = gyre_buffer_new(nullptr, 0);
    gyre__http_parser_init(&self->parser, GYRE__HTTP_REQUESTS, &(gyre_http_limits){});
    nghttp2_session_callbacks *callbacks = nullptr;
    assert_ok(nghttp2_session_callbacks_new(&callbacks));
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, begin_fields);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, store_field);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, receive_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, receive_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, close_stream);
    assert_ok(nghttp2_session_client_new(&self->session, callbacks, self));
    nghttp2_session_callbacks_del(callbacks);
    /* The channel's own back-pressure stands in for a slow client. */
    const nghttp2_settings_entry window = {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, INT32_MAX};
    assert_ok(nghttp2_submit_settings(self->session, 0, &window, 1));
    assert_ok(nghttp2_session_set_local_window_size(self->session, 0, 0, INT32_MAX));
    return 0;
}

static void on_removed(gyre_context *context) {
    adapter *self = gyre_context_state(context);
    nghttp2_session_del(self->session);
    gyre_buffer_release(self->input);
    gyre_buffer_release(self->upload);
    gyre_http_message_free(self->request_trailers);
}

int serve_tested_version(gyre_channel *channel, void *service) {
    static const gyre_handler handler = {.name = "HTTP/2 adapter",
                                         .state_size = sizeof(adapter),
                                         .added = on_added,
                                         .removed = on_removed,
                                         .read = on_read,
                                         .input_ended = on_input_ended,
                                         .write = on_write,
                                         .deferred = send_frames};
    if (get_tested_http_version() == 1) return gyre_http_serve(channel, service);
    int error = gyre_pipeline_add(channel, &handler, nullptr);
    return error ? error : gyre_http2_serve(channel, service);
}
