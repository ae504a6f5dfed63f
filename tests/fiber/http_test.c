/* HTTP handlers in fibers. The client is a stream that reads and writes the wire format. */
#include "fiber/stream_fixture.h"
#include "http/server/http_version.h"
#include <gyre/fiber_http.h>
#include <gyre/memory_budget.h>
#include <stdio.h>
#include <stdlib.h>

#define GET(path) "GET " path " HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST(path, fields) "POST " path " HTTP/1.1\r\nHost: a\r\n" fields "\r\n\r\n"

enum { LARGE_SIZE = 2 << 20 };

static gyre_http_service service;
static gyre_server *server;
static gyre_stream *client, *current_body;
static gyre_fiber_options fiber_options;
static int return_count, last_result;

static int echo_body(gyre_http_exchange *exchange, const gyre_http_message *request,
                     gyre_stream *body) {
    int error = gyre_http_begin(exchange, &(gyre_http_response){.size = (size_t)request->length});
    if (!error) error = echo_stream(nullptr, body);
    return error == GYRE_EEOF ? gyre_stream_close(body) : error;
}

static int summarize_body(gyre_http_exchange *exchange, const gyre_http_message *request,
                          gyre_stream *body) {
    char first_line[16], summary[64];
    gyre_buffer *remainder = nullptr;
    ssize_t length = gyre_stream_read_line(body, first_line, sizeof first_line);
    int error = length < 0 ? (int)length : gyre_stream_read_all(body, LARGE_SIZE, &remainder);
    if (error) return error;
    gyre_http_text trailer = gyre_http_find(request->trailers, "sum");
    (void)snprintf(summary, sizeof summary, "%s %zu %.*s %zu\n", first_line,
                   gyre_buffer_size(remainder), (int)trailer.size, trailer.size ? trailer.data : "",
                   request->body.size);
    gyre_buffer_release(remainder);
    return gyre_http_respond_text(exchange, 200, summary);
}

static int misuse_exchange(gyre_http_exchange *exchange, gyre_stream *body) {
    static const gyre_message_type other_type = {.name = "other"};
    assert_status(gyre_stream_write(body, "x", 1), -EINVAL);
    assert_status(gyre_stream_write_message(body, gyre_message_of(&other_type, body)),
                  GYRE_EUNHANDLED);
    assert_status(gyre_http_fail(exchange, 200, -EIO), -EINVAL);
    assert_status(gyre_http_count_buffered(exchange, -1), -EINVAL);
    gyre_stream_free(body);
    assert_ok(gyre_http_watch(exchange, &(gyre_http_watcher){}, nullptr));
    return gyre_fiber_sleep(GYRE_FOREVER);
}

static int route_request(gyre_http_exchange *exchange, const gyre_http_message *request,
                         gyre_stream *body) {
    gyre_http_text path = request->path;
    int error = 0;
    if (gyre_http_is(request->query, "yield")) error = gyre_fiber_yield();
    if (gyre_http_is(request->query, "timeout")) gyre_stream_set_read_timeout(body, GYRE_MS(2));
    if (gyre_http_is(path, "/echo")) return echo_body(exchange, request, body);
    if (gyre_http_is(path, "/summary")) return summarize_body(exchange, request, body);
    if (gyre_http_is(path, "/misuse")) return misuse_exchange(exchange, body);
    if (gyre_http_is(path, "/sleep")) return gyre_fiber_sleep(GYRE_FOREVER);
    if (gyre_http_is(path, "/fail")) return -EIO;
    if (gyre_http_is(path, "/nothing")) return 0;
    if (gyre_http_is(path, "/hello")) return gyre_http_respond_text(exchange, 200, "hello\n");
    if (!error) error = gyre_http_begin(exchange, &(gyre_http_response){});
    if (!error) error = gyre_stream_write_format(body, "part");
    while (!error && gyre_http_is(path, "/endless")) error = write_stream_pattern(body, 100'000);
    if (error || gyre_http_is(path, "/unfinished")) return error;
    return gyre_http_is(path, "/broken") ? -EIO : gyre_stream_end_output(body);
}

static int handle_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                          gyre_stream *body) {
    current_body = body;
    last_result = route_request(exchange, request, body);
    current_body = nullptr;
    return_count++;
    return last_result;
}

static void spawn_handler(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    gyre_http_spawn_fiber(exchange, request, handle_request, nullptr, &fiber_options);
}

static void start_http_server(void **state, gyre_http_service options) {
    service = options;
    if (!service.request) service.head = spawn_handler;
    return_count = 0;
    client = nullptr;
    fiber_options = (gyre_fiber_options){};
    server = start_server(*state, (gyre_server_options){},
                          (gyre_channel_options){.setup = serve_tested_version,
                                                 .arg = &service,
                                                 .send_buffer = 32 << 10,
                                                 .stall_timeout = GYRE_FOREVER});
}

static void stop_http_server() {
    gyre_stream_free(client);
    stop_server(server);
    assert_null(current_body);
}

static void send_on_new_connection(const char *request) {
    gyre_stream_free(client);
    client = connect_stream(server, nullptr);
    write_text(client, request);
}

static void expect_head(int status) {
    char line[128];
    assert_true(gyre_stream_read_line(client, line, sizeof line) > 9);
    assert_int_equal(strtol(line + 9, nullptr, 10), status);
    for (ssize_t length = 1; length;)
        assert_true((length = gyre_stream_read_line(client, line, sizeof line)) >= 0);
}

/* An HTTP/1.1 server closes the connection after an error, and an HTTP/2 server waits for EOF. */
static void expect_last_body(const char *body) {
    if (!is_http1_tested()) assert_ok(gyre_stream_end_output(client));
    expect_remainder(client, body);
}

static void expect_error_response(const char *request, int status) {
    send_on_new_connection(request);
    expect_head(status);
    expect_last_body("");
}

static log_capture *get_log(void **state) {
    return &((loop_fixture *)*state)->log;
}

static void pipelined_responses_keep_their_order(void **state) {
    start_http_server(state, (gyre_http_service){});
    send_on_new_connection(GET("/hello?yield") GET("/hello") GET("/stream?yield")
                               POST("/hello", "Content-Length: 3") "abc" GET("/stream"));
    assert_ok(gyre_stream_end_output(client));
    for (int i = 0; i < 5; i++) {
        expect_head(200);
        const char *const plain[] = {"hello", nullptr};
        const char *const chunked[] = {"4", "part", "0", "", nullptr};
        for (auto line = i == 2 || i == 4 ? chunked : plain; *line; line++)
            expect_line(client, *line);
    }
    expect_remainder(client, "");
    stop_http_server();
    assert_string_equal(get_log(state)->text, "");
}

static void a_warm_request_allocates_nothing(void **state) {
    counting_allocator *heap = &((loop_fixture *)*state)->heap;
    start_http_server(state, (gyre_http_service){});
    send_on_new_connection("");
    for (allocation_streak streak = {}; needs_another_round(&streak, heap);) {
        const char *const requests[] = {GET("/hello"), GET("/hello?yield"),
                                        POST("/echo", "Content-Length: 6") "hello\n"};
        write_text(client, requests[streak.round_count % 3]);
        expect_head(200);
        expect_line(client, "hello");
    }
    stop_http_server();
}

static void the_body_and_trailers_are_read_from_either_callback(void **state) {
    for (int is_aggregated = 0; is_aggregated < 2; is_aggregated++) {
        start_http_server(state,
                          (gyre_http_service){.request = is_aggregated ? spawn_handler : nullptr});
        send_on_new_connection(POST("/summary?yield", "Transfer-Encoding: chunked") "2\r\nfi\r\n");
        assert_ok(gyre_fiber_sleep(GYRE_US(200)));
        write_text(client, "7\r\nrst\nabc\r\n0\r\nSum: 42\r\n\r\n");
        expect_head(200);
        expect_line(client, is_aggregated ? "first 3 42 9" : "first 3 42 0");
        write_text(client, POST("/summary", "Transfer-Encoding: chunked") "0\r\n\r\n");
        expect_head(400);
        stop_http_server();
    }
}

static void continue_is_sent_only_for_a_read(void **state) {
    start_http_server(state, (gyre_http_service){});
    const char *const requests[] = {
        POST("/summary", "Content-Length: 2\r\nExpect: 100-continue"),
        POST("/summary?yield", "Content-Length: 2\r\nExpect: 100-continue")};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        send_on_new_connection(requests[i]);
        expect_head(100);
        write_text(client, "x\n");
        expect_head(200);
    }
    send_on_new_connection(POST("/hello?yield", "Content-Length: 2\r\nExpect: 100-continue"));
    expect_head(200);
    expect_last_body("hello\n");
    stop_http_server();
}

static int upload_pattern(void *, gyre_value *) {
    return write_stream_pattern(client, LARGE_SIZE);
}

/* Returns the uploading fiber, once the handler waits to write and its input is paused. */
static gyre_future *start_blocked_echo() {
    send_on_new_connection(POST("/echo", "Content-Length: 2097152"));
    gyre_future *upload = spawn_test_fiber(upload_pattern, nullptr);
    /* A writer stays in the list from its wake-up until it runs, while the queue may be empty. */
    yield_until(client->is_paused && current_body && current_body->is_paused &&
                !gyre__list_is_empty(&current_body->writers) &&
                gyre_channel_queued(current_body->channel));
    return upload;
}

static void both_bodies_have_back_pressure(void **state) {
    start_http_server(state, (gyre_http_service){.limits.body = 1000});
    gyre_future *upload = start_blocked_echo();
    assert_in_range(current_body->input.byte_count, 1, 3 * GYRE__STREAM_MAX_READ_AHEAD);
    assert_in_range(gyre_channel_queued(current_body->channel), 1,
                    is_http1_tested() ? 256 << 10 : 1 << 20);
    expect_head(200);
    expect_stream_pattern(client, LARGE_SIZE);
    assert_ok(gyre_fiber_await_take(upload, nullptr));
    write_text(client, GET("/hello"));
    expect_head(200);
    stop_http_server();
}

static void a_failure_before_the_response_gets_its_status(void **state) {
    start_http_server(state, (gyre_http_service){});
    expect_error_response(POST("/summary", "Content-Length: 20") "a line above 16 byte", 413);
    expect_error_response(POST("/summary?timeout", "Content-Length: 20"), 408);
    expect_error_response(GET("/summary"), 400);
    assert_string_equal(get_log(state)->text, "");
    expect_error_response(GET("/fail"), 500);
    assert_true(log_contains(get_log(state), "GET /fail failed: Input/output error"));
    expect_error_response(POST("/nothing?yield", "Content-Length: 20"), 500);
    assert_true(log_contains(get_log(state), "returned 0 without a complete response"));
    fiber_options.stack_size = (size_t)1 << 40;
    expect_error_response(GET("/hello"), 500);
    assert_true(log_contains(get_log(state), "stack_size"));
    assert_int_equal(return_count, 5);
    stop_http_server();
}

static void misuse_is_refused_and_logged(void **state) {
    start_http_server(state, (gyre_http_service){});
    expect_error_response(GET("/misuse"), 500);
    assert_status(last_result, -ECANCELED);
    assert_true(log_contains(get_log(state), "status is 200"));
    assert_true(log_contains(get_log(state), "the stream is borrowed"));
    assert_true(log_contains(get_log(state), "the exchange has a watcher"));
    stop_http_server();
}

static void an_incomplete_response_never_looks_complete(void **state) {
    start_http_server(state, (gyre_http_service){});
    const char *const requests[] = {GET("/broken"), GET("/broken?yield"), GET("/unfinished")};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        send_on_new_connection(requests[i]);
        /* A reset of an HTTP/2 stream drops the output that has not been framed. */
        if (is_http1_tested()) expect_head(200);
        expect_remainder(client, is_http1_tested() ? "4\r\npart\r\n" : "");
    }
    if (is_http1_tested()) {
        gyre_buffer *response = nullptr;
        send_on_new_connection("GET /broken HTTP/1.0\r\n\r\n");
        assert_status(gyre_stream_read_all(client, 4096, &response), -ECONNRESET);
    }
    stop_http_server();
}

static void an_endless_response_to_head_ends(void **state) {
    start_http_server(state, (gyre_http_service){});
    send_on_new_connection("HEAD /endless HTTP/1.1\r\nHost: a\r\n\r\n" GET("/hello"));
    expect_head(200);
    expect_head(200);
    expect_line(client, "hello");
    yield_until(return_count == 2);
    stop_http_server();
    assert_string_equal(get_log(state)->text, "");
}

static void reset_client_and_expect_cancellation() {
    int expected_count = return_count + 1;
    gyre_channel_abort(client->channel, 0);
    yield_until(return_count == expected_count);
    assert_status(last_result, -ECANCELED);
}

static void the_fiber_is_cancelled_when_its_client_is_gone(void **state) {
    start_http_server(state, (gyre_http_service){.half_close_timeout = GYRE_MS(2)});
    send_on_new_connection(GET("/sleep"));
    yield_until(current_body);
    reset_client_and_expect_cancellation();

    send_on_new_connection(GET("/endless"));
    yield_until(client->is_paused && !gyre__list_is_empty(&current_body->writers));
    reset_client_and_expect_cancellation();

    gyre_future *upload = start_blocked_echo();
    reset_client_and_expect_cancellation();
    (void)gyre_fiber_await_take(upload, nullptr);

    const char *const requests[] = {GET("/sleep"), POST("/summary", "Content-Length: 9") "a\nb"};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        send_on_new_connection(requests[i]);
        assert_ok(gyre_stream_end_output(client));
        /* HTTP/2 resets a stream that EOF has truncated. */
        if (i && !is_http1_tested())
            expect_remainder(client, "");
        else
            expect_head(i ? 400 : 503);
        yield_until(!current_body);
        assert_status(last_result, -ECANCELED);
    }
    stop_http_server();
    assert_false(log_contains(get_log(state), "fiber"));
}

static void a_handler_that_does_not_respond_times_out(void **state) {
    start_http_server(state, (gyre_http_service){.response_timeout = GYRE_MS(2)});
    expect_error_response(GET("/sleep"), 503);
    yield_until(return_count);
    assert_status(last_result, -ECANCELED);
    stop_http_server();
}

static void an_unread_body_counts_in_the_budget(void **state) {
    start_http_server(state, (gyre_http_service){});
    assert_ok(gyre_memory_budget_set_limit(16 << 10));
    send_on_new_connection(POST("/sleep", "Content-Length: 40000"));
    assert_ok(write_stream_pattern(client, 30'000));
    /* HTTP/2 fails the whole connection. */
    if (is_http1_tested())
        expect_head(503);
    else
        expect_remainder(client, "");
    yield_until(return_count && !get_budget_used_bytes());
    assert_ok(gyre_memory_budget_set_limit(0));
    stop_http_server();
}

static void a_drain_waits_for_the_fiber(void **state) {
    start_http_server(state, (gyre_http_service){});
    send_on_new_connection(POST("/summary", "Content-Length: 3") "a");
    yield_until(current_body);
    gyre_server_drain(server, TEST_TIMEOUT);
    yield_until(gyre_channel_is_draining(current_body->channel));
    write_text(client, "\nb");
    expect_head(200);
    expect_remainder(client, "a 1  0\n");
    stop_http_server();
}

static void spawn_handler_for_hello(void *arg, gyre_http_exchange *exchange,
                                    const gyre_http_message *request) {
    if (gyre_http_is(request->path, "/hello")) spawn_handler(arg, exchange, request);
}

static void respond_not_found(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_respond_text(exchange, 404, "callback\n");
}

static void a_route_gets_either_the_fiber_or_the_request_callback(void **state) {
    start_http_server(
        state, (gyre_http_service){.head = spawn_handler_for_hello, .request = respond_not_found});
    send_on_new_connection(GET("/hello?yield") GET("/other")
                               POST("/hello?yield", "Content-Length: 1") "a" GET("/other"));
    for (int i = 0; i < 4; i++) {
        expect_head(i % 2 ? 404 : 200);
        expect_line(client, i % 2 ? "callback" : "hello");
    }
    stop_http_server();
    assert_string_equal(get_log(state)->text, "");
}

static gyre_http_exchange *retained_exchange;

static void retain_exchange(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    retained_exchange = gyre_http_exchange_retain(exchange);
}

static void a_body_that_was_discarded_does_not_read_as_empty(void **state) {
    start_http_server(state, (gyre_http_service){});
    service.head = retain_exchange;
    const char *const requests[] = {
        POST("/summary", "Transfer-Encoding: chunked") "2\r\na\n\r\n0\r\n\r\n",
        POST("/summary", "Content-Length: 2") "a\n"};
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        retained_exchange = nullptr;
        send_on_new_connection(requests[i]);
        yield_until(retained_exchange);
        spawn_handler(
            nullptr, retained_exchange,
            &(gyre_http_message){.path = GYRE_HTTP_TEXT("/summary"), .length = i ? 2 : -1});
        gyre_http_exchange_release(retained_exchange);
        expect_head(500);
        assert_status(last_result, -EINVAL);
        assert_true(log_contains(get_log(state), "the request's body is not available"));
    }
    stop_http_server();
}

int main() {
    const struct CMUnitTest tests[] = {
        fiber_test(pipelined_responses_keep_their_order),
        fiber_test(a_warm_request_allocates_nothing),
        fiber_test(the_body_and_trailers_are_read_from_either_callback),
        fiber_test(continue_is_sent_only_for_a_read),
        fiber_test(both_bodies_have_back_pressure),
        fiber_test(a_failure_before_the_response_gets_its_status),
        fiber_test(misuse_is_refused_and_logged),
        fiber_test(an_incomplete_response_never_looks_complete),
        fiber_test(an_endless_response_to_head_ends),
        fiber_test(the_fiber_is_cancelled_when_its_client_is_gone),
        fiber_test(a_handler_that_does_not_respond_times_out),
        fiber_test(an_unread_body_counts_in_the_budget),
        fiber_test(a_drain_waits_for_the_fiber),
        fiber_test(a_route_gets_either_the_fiber_or_the_request_callback),
        fiber_test(a_body_that_was_discarded_does_not_read_as_empty),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
