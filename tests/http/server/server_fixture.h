/* The HTTP server handler on a test channel. The request's path selects the service's behaviour. */
#pragma once

#include "http/server/http_version.h"
#include "support/test.h"
#include <gyre/http.h>
#include <gyre/testing.h>
#include <stdio.h>
#include <string.h>

#define GET(path) "GET " path " HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST(path, fields) "POST " path " HTTP/1.1\r\nHost: a\r\n" fields "\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define OK(size, body) "HTTP/1.1 200 OK\r\nContent-Length: " #size "\r\n\r\n" body
#define CLOSING_RESPONSE(status)                                                                   \
    "HTTP/1.1 " status "\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
#define STREAMING "HTTP/1.1 200 OK\r\n" CHUNKED "\r\n"
#define CONTINUE "HTTP/1.1 100 Continue\r\n\r\n"
#define EXPECT "Expect: 100-continue\r\n"

typedef struct {
    gyre_test_channel *test;
    gyre_http_service service;
    counting_allocator heap;
    log_capture log;
    gyre_http_exchange *retained_exchange; /* by /later */
    gyre_channel_options channel_options;
    int request_count, finished_count, error;
    char output[4096];
} http_server_fixture;

static inline void echo_body(void *, gyre_http_exchange *exchange, gyre_buffer *data) {
    gyre_http_write_buffer(exchange, gyre_buffer_retain(data));
    if (!gyre_channel_is_writable(gyre_http_exchange_channel(exchange))) gyre_http_pause(exchange);
}

static inline void echo_end(void *, gyre_http_exchange *exchange, gyre_http_fields trailers) {
    gyre_http_end(exchange, &trailers);
}

static inline void echo_writability(void *, gyre_http_exchange *exchange, bool writable) {
    if (writable) gyre_http_resume(exchange);
}

static inline void record_finished(void *arg, gyre_http_exchange *, int error) {
    http_server_fixture *self = arg;
    self->finished_count++;
    self->error = error;
}

static inline void serve_head(void *arg, gyre_http_exchange *exchange,
                              const gyre_http_message *request) {
    static const gyre_http_watcher echo = {.body = echo_body,
                                           .end = echo_end,
                                           .writability = echo_writability,
                                           .finished = record_finished};
    if (gyre_http_is(request->path, "/early"))
        gyre_http_respond(exchange, &(gyre_http_response){.status = 403});
    if (!gyre_http_is(request->path, "/stream")) return;
    gyre_http_watch(exchange, &echo, arg);
    gyre_http_begin(exchange, &(gyre_http_response){});
}

/* Any other path is answered with the request body, or with the path if there is no body. */
static inline void serve_request(void *arg, gyre_http_exchange *exchange,
                                 const gyre_http_message *request) {
    http_server_fixture *self = arg;
    self->request_count++;
    gyre_http_text text = request->body.size ? request->body : request->path;
    if (gyre_http_is(request->path, "/later"))
        self->retained_exchange = gyre_http_exchange_retain(exchange);
    else if (!gyre_http_is(request->path, "/ignore"))
        gyre_http_respond(exchange, &(gyre_http_response){.body = text.data, .size = text.size});
}

static inline int open_server_fixture(http_server_fixture *self) {
    self->service = (gyre_http_service){.request = serve_request, .head = serve_head, .arg = self};
    return gyre_test_channel_new(
        &(gyre_test_options){.setup = serve_tested_version,
                             .arg = &self->service,
                             .channel = &self->channel_options,
                             .accepted = true,
                             .allocator = get_allocator_interface(&self->heap),
                             .logger = get_logger_interface(&self->log)},
        &self->test);
}

static inline void release_retained_exchange(http_server_fixture *self) {
    gyre_http_exchange_release(self->retained_exchange);
    self->retained_exchange = nullptr;
}

static inline void close_server_fixture(http_server_fixture *self) {
    release_retained_exchange(self);
    gyre_test_channel_free(self->test);
    self->test = nullptr;
    assert_int_equal(self->heap.live_bytes, 0);
}

static inline int setup_server_fixture(void **state) {
    static http_server_fixture self;
    self = (http_server_fixture){};
    *state = &self;
    return open_server_fixture(&self);
}

static inline int teardown_server_fixture(void **state) {
    close_server_fixture(*state);
    return 0;
}

#define server_test(function)                                                                      \
    cmocka_unit_test_setup_teardown(function, setup_server_fixture, teardown_server_fixture)

/* Watches the exchange that /later has retained. */
static inline void watch_retained_exchange(http_server_fixture *self, gyre_http_watcher watcher) {
    watcher.finished = record_finished;
    assert_ok(gyre_http_watch(self->retained_exchange, &watcher, self));
}

/* Returns the output since the last call, without Date lines. */
static inline const char *take_server_output(http_server_fixture *self) {
    gyre_test_channel_run(self->test);
    snprintf(self->output, sizeof self->output, "%s",
             gyre_test_channel_output(self->test, nullptr));
    for (char *date; (date = strstr(self->output, "Date: ")) && strchr(date, '\n');) {
        const char *rest = strchr(date, '\n') + 1;
        memmove(date, rest, strlen(rest) + 1);
    }
    return self->output;
}

#define assert_reply(self, input, expected)                                                        \
    (gyre_test_channel_feed_text((self)->test, input), assert_output(self, expected))
#define assert_output(self, expected)                                                              \
    assert_string_equal(take_server_output(self), adapt_expected_output(expected))
/* A reset of an HTTP/2 stream drops the output that has not been framed. */
#define assert_incomplete_output(self, expected)                                                   \
    assert_output(self, is_http1_tested() ? (expected) : "")
#define assert_ended(self) assert_true(gyre_test_channel_output_ended((self)->test))
#define assert_closed(self) assert_true(gyre_test_channel_closed((self)->test, nullptr, nullptr))
#define assert_open(self) assert_false(gyre_test_channel_output_ended((self)->test))
