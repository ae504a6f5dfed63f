/* The HTTP/2 server on a test channel, with a client that sends raw frames and records the answers.
 * A test sets the service's `head` or `request`, or uses the default one:
 *
 *   /later   retains the exchange in `exchanges`, with a watcher that records it
 *   /sink    as /later, and streams the request body
 *   other    responds with the request body, or else with the path */
#pragma once

#include "support/test.h"
#include "util/math.h"
#include <gyre/http2_server.h>
#include <gyre/testing.h>
#include <nghttp2/nghttp2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STREAM_COUNT = 64, NO_RESET = -1, DEFAULT_WINDOW = 65535, FRAME_SIZE = 16384 };

/* What the client has received on one stream. */
typedef struct {
    int status, interim_status;
    int64_t reset_code;
    bool has_ended;
    uint64_t body_size;
    int64_t window;   /* what the client may send */
    char body[64];    /* the first bytes */
    char fields[512]; /* "name: value\n" for the heads and trailers, without `date` */
} client_stream;

/* What the service has seen of one exchange. */
typedef struct {
    gyre_http_exchange *exchange;
    uint64_t body_size;
    int error, finished_count, unwritable_count, writable_count, drain_count;
    bool has_ended;
} watched_exchange;

typedef struct {
    /* These apply at open_connection. */
    gyre_http_service service;
    gyre_http2_options options;
    gyre_channel_options channel_options;

    gyre_test_channel *test;
    gyre_channel *channel;
    counting_allocator heap;
    log_capture log;
    watched_exchange exchanges[MAX_STREAM_COUNT];
    size_t exchange_count;

    nghttp2_hd_inflater *inflater;
    gyre_buffer *unparsed;
    client_stream streams[MAX_STREAM_COUNT]; /* by identifier, reused in a cycle */
    uint32_t next_id, initial_window;
    char events[256]; /* "GOAWAY last_id code\n" and "PING\n" */
    uint8_t ping_payload[8];
    uint32_t data_order[1024]; /* the stream of each DATA frame */
    size_t data_count;
} http2_fixture;

enum { FRAME_HEADER_SIZE = 9 };

static inline void on_body(void *arg, gyre_http_exchange *, gyre_buffer *data) {
    ((watched_exchange *)arg)->body_size += gyre_buffer_size(data);
}

static inline void on_end(void *arg, gyre_http_exchange *, gyre_http_fields) {
    ((watched_exchange *)arg)->has_ended = true;
}

static inline void on_writability(void *arg, gyre_http_exchange *, bool is_writable) {
    watched_exchange *self = arg;
    ++*(is_writable ? &self->writable_count : &self->unwritable_count);
}

static inline void on_finished(void *arg, gyre_http_exchange *, int error) {
    watched_exchange *self = arg;
    self->finished_count++;
    self->error = error;
}

static inline void on_drain(void *arg, gyre_http_exchange *) {
    ((watched_exchange *)arg)->drain_count++;
}

static inline void on_head(void *arg, gyre_http_exchange *exchange,
                           const gyre_http_message *request) {
    http2_fixture *self = arg;
    bool is_sink = gyre_http_is(request->path, "/sink");
    if (!is_sink && !gyre_http_is(request->path, "/later")) return;
    assert_in_range(self->exchange_count, 0, MAX_STREAM_COUNT - 1);
    watched_exchange *record = &self->exchanges[self->exchange_count++];
    record->exchange = gyre_http_exchange_retain(exchange);
    const gyre_http_watcher watcher = {.body = is_sink ? on_body : nullptr,
                                       .end = on_end,
                                       .writability = on_writability,
                                       .finished = on_finished,
                                       .drain = on_drain};
    assert_ok(gyre_http_watch(exchange, &watcher, record));
}

static inline void on_request(void *, gyre_http_exchange *exchange,
                              const gyre_http_message *request) {
    gyre_http_text text = request->body.size ? request->body : request->path;
    /* Each new value would take memory for an entry of the HPACK table. */
    static const gyre_http_field date[] = {
        GYRE_HTTP_FIELD("Date", "Thu, 01 Jan 1970 00:00:00 GMT")};
    if (!gyre_http_is(request->path, "/later"))
        gyre_http_respond(exchange, &(gyre_http_response){.fields = GYRE_HTTP_FIELDS(date),
                                                          .body = text.data,
                                                          .size = text.size});
}

static inline int set_up_http2_fixture(void **state) {
    http2_fixture *self = *state = calloc(1, sizeof *self);
    if (!self) return -1;
    self->service = (gyre_http_service){.head = on_head, .request = on_request, .arg = self};
    return 0;
}

static inline int set_up_pipeline(gyre_channel *channel, void *arg) {
    http2_fixture *self = arg;
    return gyre_http2_serve_with_options(channel, &self->service, &self->options);
}

/* Creates the channel, and sends nothing. */
static inline int open_channel(http2_fixture *self) {
    self->next_id = 1;
    self->unparsed = gyre_buffer_new(nullptr, 0);
    assert_ok(nghttp2_hd_inflate_new(&self->inflater));
    int error = gyre_test_channel_new(
        &(gyre_test_options){.setup = set_up_pipeline,
                             .arg = self,
                             .channel = &self->channel_options,
                             .accepted = true,
                             .allocator = get_allocator_interface(&self->heap),
                             .logger = get_logger_interface(&self->log)},
        &self->test);
    if (!error) self->channel = gyre_test_channel_get(self->test);
    return error;
}

/* Frees the channel, checks for leaks, and forgets what was recorded. */
static inline void close_connection(http2_fixture *self) {
    for (size_t i = 0; i < self->exchange_count; i++)
        gyre_http_exchange_release(self->exchanges[i].exchange);
    gyre_test_channel_free(self->test);
    for (size_t i = 0; i < self->exchange_count; i++)
        assert_int_equal(self->exchanges[i].finished_count, 1);
    if (self->inflater) nghttp2_hd_inflate_del(self->inflater);
    gyre_buffer_release(self->unparsed);
    assert_int_equal(self->heap.live_bytes, 0);
    memset(&self->test, 0, sizeof *self - offsetof(http2_fixture, test));
}

static inline int tear_down_http2_fixture(void **state) {
    close_connection(*state);
    free(*state);
    return 0;
}

static inline client_stream *get_stream(http2_fixture *self, uint32_t id) {
    return &self->streams[id / 2 % MAX_STREAM_COUNT];
}

#define APPEND_TEXT(array, ...)                                                                    \
    (void)snprintf((array) + strlen(array), sizeof(array) - strlen(array), __VA_ARGS__)

static inline uint32_t read_integer(const uint8_t *bytes, size_t width) {
    uint32_t value = 0;
    for (size_t i = 0; i < width; i++) value = value << 8 | bytes[i];
    return value;
}

static inline void record_field(client_stream *stream, const nghttp2_nv *field) {
    const char *name = (const char *)field->name, *value = (const char *)field->value;
    if (!strcmp(name, ":status")) {
        int status = (int)strtol(value, nullptr, 10);
        *(status < 200 ? &stream->interim_status : &stream->status) = status;
    } else if (strcmp(name, "date") != 0) {
        APPEND_TEXT(stream->fields, "%s: %s\n", name, value);
    }
}

static inline void record_fields(http2_fixture *self, client_stream *stream, const uint8_t *block,
                                 size_t size) {
    for (int flags = 0; !(flags & NGHTTP2_HD_INFLATE_FINAL);) {
        nghttp2_nv field;
        ssize_t consumed = nghttp2_hd_inflate_hd2(self->inflater, &field, &flags, block, size, 1);
        assert_true(consumed >= 0);
        block += consumed;
        size -= (size_t)consumed;
        if (flags & NGHTTP2_HD_INFLATE_EMIT) record_field(stream, &field);
    }
    nghttp2_hd_inflate_end_headers(self->inflater);
}

static inline void record_data(http2_fixture *self, uint32_t id, const uint8_t *bytes,
                               size_t size) {
    client_stream *stream = get_stream(self, id);
    if (stream->body_size < sizeof stream->body - 1)
        memcpy(stream->body + stream->body_size, bytes,
               GYRE__MIN(size, sizeof stream->body - 1 - stream->body_size));
    stream->body_size += size;
    if (self->data_count < COUNT_OF(self->data_order)) self->data_order[self->data_count++] = id;
}

static inline void record_frame(http2_fixture *self, const uint8_t *frame, size_t size) {
    uint8_t type = frame[3], flags = frame[4];
    uint32_t id = read_integer(frame + 5, 4);
    const uint8_t *payload = frame + FRAME_HEADER_SIZE;
    client_stream *stream = get_stream(self, id);
    if (type == NGHTTP2_DATA) record_data(self, id, payload, size);
    if (type == NGHTTP2_HEADERS) record_fields(self, stream, payload, size);
    if (type <= NGHTTP2_HEADERS) stream->has_ended = flags & NGHTTP2_FLAG_END_STREAM;
    if (type == NGHTTP2_RST_STREAM) stream->reset_code = read_integer(payload, 4);
    if (type == NGHTTP2_WINDOW_UPDATE && id) stream->window += read_integer(payload, 4);
    for (size_t i = 0; type == NGHTTP2_SETTINGS && i < size; i += 6)
        if (read_integer(payload + i, 2) == NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE)
            self->initial_window = read_integer(payload + i + 2, 4);
    if (type == NGHTTP2_GOAWAY)
        APPEND_TEXT(self->events, "GOAWAY %u %s\n", read_integer(payload, 4),
                    nghttp2_http2_strerror(read_integer(payload + 4, 4)));
    if (type == NGHTTP2_PING && !flags) {
        APPEND_TEXT(self->events, "PING\n");
        memcpy(self->ping_payload, payload, sizeof self->ping_payload);
    }
}

/* Runs the loop and records the server's frames. Each function that sends also does this. */
static inline void receive_frames(http2_fixture *self) {
    gyre_test_channel_run(self->test);
    size_t size = 0, offset = 0;
    const char *output = gyre_test_channel_output(self->test, &size);
    assert_ok(gyre_buffer_append(self->unparsed, output, size));
    const uint8_t *bytes = gyre_buffer_data(self->unparsed);
    size = gyre_buffer_size(self->unparsed);
    while (size - offset >= FRAME_HEADER_SIZE) {
        size_t payload_size = read_integer(bytes + offset, 3);
        if (size - offset < FRAME_HEADER_SIZE + payload_size) break;
        record_frame(self, bytes + offset, payload_size);
        offset += FRAME_HEADER_SIZE + payload_size;
    }
    assert_ok(gyre_buffer_narrow(self->unparsed, offset, size - offset));
}

static inline void advance_time(http2_fixture *self, int64_t duration) {
    gyre_test_channel_advance(self->test, duration);
    receive_frames(self);
}

static inline void send_frame(http2_fixture *self, uint8_t type, uint8_t flags, uint32_t id,
                              const void *payload, size_t size) {
    gyre_buffer *frame = gyre_buffer_copy(nullptr, payload, size);
    assert_ok(gyre_buffer_prepend_uint(frame, id, 4, GYRE_BIG_ENDIAN));
    assert_ok(gyre_buffer_prepend_uint(frame, size << 16 | (size_t)type << 8 | flags, 5,
                                       GYRE_BIG_ENDIAN));
    gyre_test_channel_feed_buffer(self->test, frame);
    receive_frames(self);
}

static inline void send_preface(http2_fixture *self) {
    gyre_test_channel_feed_text(self->test, NGHTTP2_CLIENT_MAGIC);
    send_frame(self, NGHTTP2_SETTINGS, 0, 0, "", 0);
}

/* Creates the channel, and exchanges the prefaces. */
static inline void open_connection(http2_fixture *self) {
    assert_ok(open_channel(self));
    send_preface(self);
    send_frame(self, NGHTTP2_SETTINGS, NGHTTP2_FLAG_ACK, 0, "", 0);
}

/* Sends a frame whose payload is one integer, such as WINDOW_UPDATE. */
static inline void send_integer(http2_fixture *self, uint8_t type, uint32_t id, uint32_t value) {
    value = htobe32(value);
    send_frame(self, type, 0, id, &value, sizeof value);
}

/* A string of RFC 7541, section 5.2, without Huffman coding. */
static inline void append_string(gyre_buffer *block, const char *text) {
    size_t size = strlen(text);
    assert_ok(gyre_buffer_append_uint(block, GYRE__MIN(size, (size_t)127), 1, GYRE_BIG_ENDIAN));
    if (size >= 127) assert_ok(gyre_buffer_append_varint(block, size - 127));
    assert_ok(gyre_buffer_append(block, text, size));
}

/* `fields` are names and values, and end with null. */
static inline void send_fields(http2_fixture *self, uint32_t id, bool ends_stream,
                               const char *const *fields) {
    gyre_buffer *block = gyre_buffer_new(nullptr, 0);
    for (; fields[0]; fields += 2) {
        assert_ok(gyre_buffer_append(block, "", 1));
        append_string(block, fields[0]);
        append_string(block, fields[1]);
    }
    send_frame(self, NGHTTP2_HEADERS,
               (uint8_t)(NGHTTP2_FLAG_END_HEADERS | (ends_stream ? NGHTTP2_FLAG_END_STREAM : 0)),
               id, gyre_buffer_data(block), gyre_buffer_size(block));
    gyre_buffer_release(block);
}

static inline uint32_t send_request(http2_fixture *self, const char *method, const char *path,
                                    bool ends_stream, const char *name, const char *value) {
    uint32_t id = self->next_id;
    self->next_id += 2;
    *get_stream(self, id) = (client_stream){.reset_code = NO_RESET, .window = self->initial_window};
    send_fields(self, id, ends_stream,
                (const char *[]){":method", method, ":scheme", "http", ":authority", "a", ":path",
                                 path, name, value, nullptr});
    return id;
}

/* These return the stream's identifier. A POST leaves its stream open. */
static inline uint32_t send_get(http2_fixture *self, const char *path) {
    return send_request(self, "GET", path, true, nullptr, nullptr);
}

static inline uint32_t send_post(http2_fixture *self, const char *path) {
    return send_request(self, "POST", path, false, nullptr, nullptr);
}

/* Sends as much of `size` bytes as the stream's window allows, and returns that amount. */
static inline size_t send_body(http2_fixture *self, uint32_t id, size_t size) {
    static const uint8_t zeroes[FRAME_SIZE];
    client_stream *stream = get_stream(self, id);
    size = GYRE__MIN(size, (size_t)stream->window);
    stream->window -= (int64_t)size;
    for (size_t offset = 0; offset < size; offset += FRAME_SIZE)
        send_frame(self, NGHTTP2_DATA, 0, id, zeroes, GYRE__MIN(size - offset, sizeof zeroes));
    return size;
}

/* Lets the server send without limit on the connection and on stream `id`. */
static inline void open_windows(http2_fixture *self, uint32_t id) {
    send_integer(self, NGHTTP2_WINDOW_UPDATE, id, 1 << 28);
    send_integer(self, NGHTTP2_WINDOW_UPDATE, 0, 1 << 28);
}

/* Sends a request, and checks its response. */
static inline void assert_usable(http2_fixture *self) {
    send_integer(self, NGHTTP2_WINDOW_UPDATE, 0, 16);
    const client_stream *stream = get_stream(self, send_get(self, "/usable"));
    assert_int_equal(stream->status, 200);
    assert_string_equal(stream->body, "/usable");
    assert_true(stream->has_ended);
}

/* Ends the input, and returns the error with which the channel then closes. */
static inline int get_close_error(http2_fixture *self) {
    int error = 0;
    gyre_test_channel_end_input(self->test);
    assert_true(gyre_test_channel_closed(self->test, nullptr, &error));
    return error;
}

#define http2_test(function)                                                                       \
    cmocka_unit_test_setup_teardown(function, set_up_http2_fixture, tear_down_http2_fixture)
