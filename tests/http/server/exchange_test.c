/* Exchanges: answering late, streaming, deadlines, drains and upgrades. */
#include "http/server/server_fixture.h"

#include "http/codec/encoder.h"
#include "support/allocation_streak.h"
#include "support/spy.h"
#include <gyre/file_region.h>
#include <gyre/services.h>
#include <sys/mman.h>
#include <unistd.h>

static int respond_late(void *exchange) {
    int error = gyre_http_respond(exchange, &(gyre_http_response){.body = "late", .size = 4});
    gyre_http_exchange_release(exchange);
    return error;
}

static void a_late_response_from_another_thread_keeps_the_response_order(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/a") GET("/later") GET("/b"), OK(2, "/a"));
    gyre_test_channel_feed_text(self->test, GET("/c"));
    gyre_test_channel_end_input(self->test);
    assert_ok(run_on_new_thread(respond_late, self->retained_exchange));
    self->retained_exchange = nullptr;
    assert_output(self, OK(4, "late") OK(2, "/b") OK(2, "/c"));
    assert_true(gyre_test_channel_closed(self->test, nullptr, nullptr));
}

static void an_ignored_request_gets_500(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/ignore"), CLOSING_RESPONSE("500 Internal Server Error"));
    assert_true(log_contains(&self->log, "without a complete response"));
}

static void a_request_released_unanswered_gets_500(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    release_retained_exchange(self);
    assert_output(self, CLOSING_RESPONSE("500 Internal Server Error"));
}

static void an_unanswered_request_gets_503_and_its_exchange_stays_valid(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    gyre_test_channel_advance(self->test, GYRE_MINUTES(5));
    assert_output(self, CLOSING_RESPONSE("503 Service Unavailable"));
    assert_status(gyre_http_respond_text(self->retained_exchange, 200, ""), GYRE_ECLOSED);
}

static void a_slowly_sent_head_gets_408_after_ten_seconds(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    gyre_test_channel_advance(self->test, GYRE_SECONDS(30));
    for (int i = 0; i < 10; i++) {
        assert_reply(self, "G", "");
        gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    }
    assert_output(self, CLOSING_RESPONSE("408 Request Timeout"));
}

static void an_idle_connection_closes_a_minute_after_its_last_request(void **state) {
    http_server_fixture *self = *state;
    gyre_test_channel_advance(self->test, GYRE_SECONDS(30));
    assert_reply(self, GET("/"), OK(1, "/"));
    gyre_test_channel_advance(self->test, GYRE_SECONDS(59));
    assert_open(self);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    assert_output(self, "");
    assert_ended(self);
}

static void a_stalled_body_gets_408(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, POST("/", "Content-Length: 3\r\n"), "");
    gyre_test_channel_advance(self->test, GYRE_SECONDS(59));
    assert_reply(self, "a", "");
    gyre_test_channel_advance(self->test, GYRE_SECONDS(59));
    assert_open(self);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    assert_output(self, CLOSING_RESPONSE("408 Request Timeout"));
}

static void no_deadline_runs_while_an_earlier_handler_has_paused(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    static const gyre_handler limiter = {.name = "limiter"};
    static const char *const parts[] = {"POST / HT",
                                        "TP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n", "a"};
    gyre_context *earlier = nullptr;
    assert_ok(gyre_pipeline_insert(gyre_test_channel_get(self->test), GYRE_PLACE_FIRST, nullptr,
                                   &limiter, nullptr, &earlier));
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        gyre_context_pause(earlier);
        gyre_test_channel_advance(self->test, GYRE_SECONDS(119));
        assert_open(self);
        gyre_context_resume(earlier);
        gyre_test_channel_run(self->test);
        gyre_test_channel_advance(self->test, GYRE_SECONDS(9));
        assert_open(self);
        gyre_test_channel_feed_text(self->test, parts[i]);
    }
    assert_output(self, OK(1, "a"));
    gyre_test_channel_advance(self->test, GYRE_SECONDS(60));
    assert_ended(self);
}

static void a_truncated_body_gets_400(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, POST("/", "Content-Length: 3\r\n") "a", "");
    gyre_test_channel_end_input(self->test);
    assert_output(self, CLOSING_RESPONSE("400 Bad Request"));
}

static void a_client_that_is_still_sending_gets_its_413(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, POST("/", EXPECT "Content-Length: 16777217\r\n"),
                 CLOSING_RESPONSE("413 Content Too Large"));
    assert_reply(self, "more", "");
    assert_int_equal(gyre_test_channel_unread(self->test), 0);
    assert_ended(self);
    assert_false(gyre_test_channel_closed(self->test, nullptr, nullptr));
}

static void chunks_count_towards_the_body_limit(void **state) {
    http_server_fixture *self = *state;
    self->service.limits.body = 3;
    assert_reply(self, POST("/", CHUNKED) "2\r\nab\r\n2\r\ncd",
                 CLOSING_RESPONSE("413 Content Too Large"));
}

static void continue_is_sent_unless_the_head_is_refused(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, POST("/", EXPECT "Content-Length: 1\r\n"), CONTINUE);
    assert_reply(self, "x", OK(1, "x"));
    assert_reply(self, POST("/early", EXPECT "Content-Length: 1\r\n"),
                 CLOSING_RESPONSE("403 Forbidden"));
}

static void a_small_body_is_discarded_after_an_early_response(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, POST("/early", "Content-Length: 2\r\n") "x",
                 "HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n");
    assert_reply(self, "y" GET("/"), OK(1, "/"));
}

static void bodies_stream_both_ways_with_trailers(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, POST("/stream", EXPECT CHUNKED), CONTINUE STREAMING);
    assert_reply(self, "3\r\nab", "2\r\nab\r\n");
    assert_reply(self, "c\r\n0\r\nA: b\r\n\r\n" GET("/"), "1\r\nc\r\n0\r\nA: b\r\n\r\n" OK(1, "/"));
    assert_int_equal(self->finished_count, 1);
    assert_ok(self->error);
}

static void the_close_ends_a_streamed_body_for_an_http_1_0_client(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, "POST /stream HTTP/1.0\r\nContent-Length: 1\r\n\r\nx",
                 "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nx");
    assert_ended(self);
    assert_int_equal(self->finished_count, 1);
    assert_ok(self->error);
}

static void a_slow_reader_stops_the_body(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    static const char chunk[50000];
    assert_reply(self, POST("/stream", "Content-Length: 500001\r\n"), STREAMING);
    gyre_test_channel_accept(self->test, 0);
    for (int i = 0; i < 10; i++) gyre_test_channel_feed(self->test, chunk, sizeof chunk);
    assert_int_equal(gyre_test_channel_unread(self->test), 8 * sizeof chunk);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_int_equal(gyre_test_channel_unread(self->test), 0);
    gyre_test_channel_reset(self->test);
    assert_int_equal(self->finished_count, 1);
    assert_status(self->error, -ECONNRESET);
}

static void the_encoder_rejects_invalid_fields_and_bodies(void **state) {
    http_server_fixture *self = *state;
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("A", "long enough\r\nB: c"),
                                             GYRE_HTTP_FIELD("A", "\n"),
                                             {{"A", 1}, {"\0", 1}},
                                             GYRE_HTTP_FIELD("A\r", "b"),
                                             GYRE_HTTP_FIELD("", "b"),
                                             GYRE_HTTP_FIELD("content-length", "1")};
    assert_reply(self, GET("/later"), "");
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        assert_status(gyre_http_respond(self->retained_exchange,
                                        &(gyre_http_response){.fields = {&fields[i], 1}}),
                      -EINVAL);
    assert_status(
        gyre_http_respond(self->retained_exchange, &(gyre_http_response){.content_type = "a\n"}),
        -EINVAL);
    assert_status(gyre_http_respond_text(self->retained_exchange, 204, "x"), -EINVAL);
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){.status = 204}));
    assert_output(self, "HTTP/1.1 204 No Content\r\n\r\n");
}

static void a_body_must_have_its_declared_length(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){.size = 2}));
    assert_status(gyre_http_write(self->retained_exchange, "abc", 3), -EMSGSIZE);
    assert_ok(gyre_http_write(self->retained_exchange, "a", 1));
    assert_status(gyre_http_end(self->retained_exchange, nullptr), -EMSGSIZE);
    assert_incomplete_output(self, OK(2, "a"));
    assert_ended(self);
}

static void a_drain_finishes_a_request_that_has_begun(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, "GET /later HT", "");
    gyre_test_channel_drain(self->test);
    assert_reply(self, "TP/1.1\r\nHost: a\r\n\r\n", "");
    assert_open(self);
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    assert_output(self, CLOSING_RESPONSE("200 OK"));
    assert_ended(self);
}

static void echo_raw(gyre_context *context, gyre_buffer *data) {
    gyre_context_write_buffer(context, gyre_buffer_retain(data));
}

static void upgrade_to_echo(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    static const gyre_handler echo = {.read = echo_raw};
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Upgrade", "echo")};
    assert_ok(gyre_pipeline_add(gyre_http_exchange_channel(exchange), &echo, nullptr));
    assert_ok(
        gyre_http_upgrade(exchange, &(gyre_http_response){.fields = GYRE_HTTP_FIELDS(fields)}));
}

#define UPGRADE "Connection: Upgrade\r\nUpgrade: echo\r\n"
#define SWITCHING "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE "\r\n"

static void an_upgrade_passes_on_the_bytes_after_the_request(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    self->service.head = upgrade_to_echo;
    assert_reply(self, POST("/", UPGRADE) "one", SWITCHING "one");
    gyre_test_channel_advance(self->test, GYRE_HOURS(1));
    assert_reply(self, "two", "two");
}

static void a_late_upgrade_passes_on_the_buffered_bytes(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, POST("/later", UPGRADE) "one", "");
    assert_reply(self, "two", "");
    upgrade_to_echo(nullptr, self->retained_exchange, nullptr);
    assert_output(self, SWITCHING "onetwo");
}

static void count_input_end(gyre_context *context) {
    ++*(int *)gyre_context_arg(context);
}

static void a_late_upgrade_passes_on_the_end_of_input(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    static const gyre_handler recorder = {.input_ended = count_input_end};
    int input_end_count = 0;
    assert_reply(self, POST("/later", UPGRADE) "one", "");
    assert_ok(gyre_pipeline_add(gyre_test_channel_get(self->test), &recorder, &input_end_count));
    gyre_test_channel_end_input(self->test);
    upgrade_to_echo(nullptr, self->retained_exchange, nullptr);
    assert_output(self, SWITCHING "one");
    assert_int_equal(input_end_count, 1);
}

static void an_offer_to_upgrade_is_named_in_connection(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Upgrade", "echo")};
    gyre_http_response offer = {.status = 426, .fields = GYRE_HTTP_FIELDS(fields)};
    static const char *const cases[][2] = {
        {GET("/later"), "Connection: Upgrade\r\n"},
        {"GET /later HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
         "Connection: Upgrade, keep-alive\r\n"},
        {POST("/later", "Connection: close\r\n"), "Connection: Upgrade, close\r\n"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_reply(self, cases[i][0], "");
        assert_ok(gyre_http_respond(self->retained_exchange, &offer));
        release_retained_exchange(self);
        assert_non_null(strstr(take_server_output(self), cases[i][1]));
    }
}

static void respond_with_large_body(void *arg, gyre_http_exchange *exchange,
                                    const gyre_http_message *) {
    static const char body[1 << 20];
    ((http_server_fixture *)arg)->request_count++;
    gyre_http_respond(exchange, &(gyre_http_response){.body = body, .size = sizeof body});
}

static void pipelined_requests_wait_for_a_slow_reader(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    self->service.request = respond_with_large_body;
    gyre_test_channel_accept(self->test, 0);
    assert_reply(self, GET("/") GET("/") GET("/") GET("/") GET("/") GET("/"), "");
    gyre_test_channel_end_input(self->test);
    assert_int_equal(self->request_count, 4);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_int_equal(self->request_count, 6);
    assert_ended(self);
}

static void a_file_region_can_be_a_chunk(void **state) {
    http_server_fixture *self = *state;
    int fd = memfd_create("body", MFD_CLOEXEC);
    assert_int_equal(write(fd, "abcde", 5), 5);
    gyre_loop *loop = gyre_channel_loop(gyre_test_channel_get(self->test));
    gyre_message region;
    assert_ok(gyre_file_region_new(gyre_loop_buffers(loop), fd, 1, 3, &region));
    assert_reply(self, GET("/later") GET("/"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){}));
    assert_ok(gyre_http_write_message(self->retained_exchange, region, 3));
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, STREAMING "3\r\nbcd\r\n0\r\n\r\n" OK(1, "/"));
}

static void a_bad_chunk_that_came_with_the_head_gets_400_before_streaming(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self,
                 POST("/stream", CHUNKED) "1\r\na\r\n0\r\n\r\n" POST(
                     "/stream", CHUNKED) "1\r\nab\r\n0\r\n\r\n",
                 STREAMING "1\r\na\r\n0\r\n\r\n" CLOSING_RESPONSE("400 Bad Request"));
    assert_ended(self);
}

static void a_bad_chunk_after_the_head_truncates_the_response(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, POST("/stream", CHUNKED) "1\r\na", STREAMING "1\r\na\r\n");
    assert_reply(self, "b\r\n0\r\n\r\n" GET("/"), "");
    assert_ended(self);
    assert_status(self->error, GYRE_EMALFORMED);
}

static void retain_exchange(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    ((http_server_fixture *)arg)->retained_exchange = gyre_http_exchange_retain(exchange);
}

static void connect_is_accepted_only_by_an_upgrade(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    self->service.request = retain_exchange;
    assert_reply(self, "CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n", "");
    assert_status(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}), -EINVAL);
    assert_output(self, "");
    assert_ok(gyre_http_upgrade(self->retained_exchange, &(gyre_http_response){}));
    assert_output(self, "HTTP/1.1 200 OK\r\n\r\n");
    assert_open(self);
}

static void a_warm_request_allocates_nothing(void **state) {
    http_server_fixture *self = *state;
    static const char requests[] = GET("/") POST("/", CHUNKED) "1\r\nx\r\n0\r\n\r\n";
    for (allocation_streak streak = {}; needs_another_round(&streak, &self->heap);)
        assert_reply(self, requests, OK(1, "/") OK(1, "x"));
}

static void any_allocation_may_fail(void **) {
    for (long failing_allocation = 1, failures = 1; failures; failing_allocation++) {
        http_server_fixture self = {.heap.fail_in = failing_allocation};
        if (!open_server_fixture(&self)) {
            gyre_test_channel_feed_text(self.test, GET("/") "POST / HT");
            gyre_test_channel_feed_text(self.test,
                                        "TP/1.1\r\nHost: a\r\n" CHUNKED "\r\n1\r\nx\r\n");
            gyre_test_channel_feed_text(self.test, "0\r\n\r\n" GET("/stream"));
            /* In HTTP/2 a failure may end only one stream. */
            if (is_http1_tested() ? gyre_channel_is_open(gyre_test_channel_get(self.test))
                                  : !self.heap.failures)
                assert_output(&self, OK(1, "/") OK(1, "x") STREAMING "0\r\n\r\n");
        }
        failures = self.heap.failures;
        close_server_fixture(&self);
    }
}

static void responses_have_a_date_field(void **state) {
    http_server_fixture *self = *state;
    gyre_test_channel_feed_text(self->test, GET("/"));
    assert_non_null(strstr(gyre_test_channel_output(self->test, nullptr), " GMT\r\n"));
    assert_string_equal(gyre__http_get_date_line(951782405),
                        "Date: Tue, 29 Feb 2000 00:00:05 GMT\r\n");
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(a_late_response_from_another_thread_keeps_the_response_order),
        server_test(an_ignored_request_gets_500),
        server_test(a_request_released_unanswered_gets_500),
        server_test(an_unanswered_request_gets_503_and_its_exchange_stays_valid),
        server_test(a_slowly_sent_head_gets_408_after_ten_seconds),
        server_test(an_idle_connection_closes_a_minute_after_its_last_request),
        server_test(a_stalled_body_gets_408),
        server_test(no_deadline_runs_while_an_earlier_handler_has_paused),
        server_test(a_truncated_body_gets_400),
        server_test(a_client_that_is_still_sending_gets_its_413),
        server_test(chunks_count_towards_the_body_limit),
        server_test(continue_is_sent_unless_the_head_is_refused),
        server_test(a_small_body_is_discarded_after_an_early_response),
        server_test(bodies_stream_both_ways_with_trailers),
        server_test(the_close_ends_a_streamed_body_for_an_http_1_0_client),
        server_test(a_slow_reader_stops_the_body),
        server_test(the_encoder_rejects_invalid_fields_and_bodies),
        server_test(a_body_must_have_its_declared_length),
        server_test(a_drain_finishes_a_request_that_has_begun),
        server_test(an_upgrade_passes_on_the_bytes_after_the_request),
        server_test(a_late_upgrade_passes_on_the_buffered_bytes),
        server_test(a_late_upgrade_passes_on_the_end_of_input),
        server_test(an_offer_to_upgrade_is_named_in_connection),
        server_test(pipelined_requests_wait_for_a_slow_reader),
        server_test(a_file_region_can_be_a_chunk),
        server_test(a_bad_chunk_that_came_with_the_head_gets_400_before_streaming),
        server_test(a_bad_chunk_after_the_head_truncates_the_response),
        server_test(connect_is_accepted_only_by_an_upgrade),
        server_test(a_warm_request_allocates_nothing),
        server_test(any_allocation_may_fail),
        server_test(responses_have_a_date_field),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
