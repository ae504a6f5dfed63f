/* Interim responses, invalid responses, and responses that are never completed. */
#include "http/server/server_fixture.h"
#include "support/spy.h"

#define GET_1_0(path) "GET " path " HTTP/1.0\r\n\r\n"

static void interim_responses_come_before_the_final_one(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){.status = 103}));
    assert_ok(
        gyre_http_respond(self->retained_exchange, &(gyre_http_response){.body = "a", .size = 1}));
    assert_output(self, "HTTP/1.1 103 Early Hints\r\n\r\n" OK(1, "a"));
}

static void an_http_1_0_client_gets_no_interim_response(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, GET_1_0("/later"), "");
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){.status = 103}));
    assert_output(self, "");
}

static void a_refused_call_leaves_the_exchange_usable(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    assert_status(gyre_http_respond(self->retained_exchange, &(gyre_http_response){.size = 1}),
                  -EINVAL);
    assert_true(log_contains(&self->log, "body is NULL, but size is 1"));
    assert_status(gyre_http_upgrade(self->retained_exchange, &(gyre_http_response){}), -EINVAL);
    assert_true(log_contains(&self->log, is_http1_tested()
                                             ? "status is 101; gyre_http_upgrade expects"
                                             : "gyre_http_upgrade was called in HTTP/2"));
    assert_status(
        gyre_http_watch(self->retained_exchange, &(gyre_http_watcher){.body = echo_body}, self),
        -EINVAL);
    assert_status(
        gyre_http_write_buffer(self->retained_exchange, gyre_buffer_copy(nullptr, "a", 1)),
        -EINVAL);
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    assert_output(self, OK(0, ""));
}

static int respond_with_text(void *exchange) {
    return gyre_http_respond_text(exchange, 200, "late");
}

static void a_second_response_from_another_thread_is_logged(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){}));
    assert_ok(run_on_new_thread(respond_with_text, self->retained_exchange));
    assert_output(self, "HTTP/1.1 200 OK\r\n" CHUNKED "\r\n");
    assert_true(log_contains(&self->log, "already started"));
}

static void an_unfinished_body_without_a_length_ends_in_a_reset(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, GET_1_0("/later"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){}));
    release_retained_exchange(self);
    gyre_test_channel_run(self->test);
    assert_true(gyre_test_channel_closed(self->test, nullptr, nullptr));
    assert_false(gyre_test_channel_output_ended(self->test));
}

static void a_slow_reader_does_not_count_against_the_application(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    self->service.response_timeout = GYRE_SECONDS(1);
    assert_reply(self, GET("/later"), "");
    gyre_test_channel_accept(self->test, 0);
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){.size = 1}));
    gyre_test_channel_advance(self->test, GYRE_SECONDS(10));
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_ok(gyre_http_write(self->retained_exchange, "a", 1));
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, OK(1, "a"));
    assert_int_equal(self->log.lines, 0);
}

static void a_service_needs_a_callback(void **state) {
    http_server_fixture *self = *state;
    assert_status(gyre_http_serve(gyre_test_channel_get(self->test), &(gyre_http_service){}),
                  -EINVAL);
    assert_true(log_contains(&self->log, "expected at least one callback"));
}

static void a_negative_timeout_other_than_off_is_rejected(void **state) {
    http_server_fixture *self = *state;
    gyre_channel *channel = gyre_test_channel_get(self->test);
    static gyre_http_service service = {.request = serve_request, .head_timeout = -2};
    assert_status(gyre_http_serve(channel, &service), -EINVAL);
    assert_true(log_contains(&self->log, "gyre_http_serve: head_timeout is -2"));
    service.head_timeout = GYRE_OFF;
    assert_ok(gyre_http_serve(channel, &service));
}

static void copy_request(void *arg, gyre_http_exchange *exchange,
                         const gyre_http_message *request) {
    *(gyre_http_message **)arg = gyre_http_message_copy(request);
    gyre_http_respond(exchange, &(gyre_http_response){});
}

static void a_copy_of_a_request_outlives_its_connection(void **state) {
    http_server_fixture *self = *state;
    gyre_http_message *copy = nullptr;
    self->service = (gyre_http_service){.request = copy_request, .arg = &copy};
    assert_reply(self, POST("/p?q", CHUNKED) "2;name=token\r\nhi\r\n0\r\nT: u\r\n\r\n", OK(0, ""));
    close_server_fixture(self);
    assert_true(gyre_http_is(copy->path, "/p") && gyre_http_is(copy->query, "q"));
    assert_true(gyre_http_is(gyre_http_find(copy->trailers, "t"), "u"));
    assert_string_equal(copy->body.data, "hi");
    gyre_http_message_free(copy);
}

static void a_status_without_a_name_has_an_empty_reason(void **state) {
    http_server_fixture *self = *state;
    assert_string_equal(gyre_http_reason(429), "Too Many Requests");
    assert_string_equal(gyre_http_reason(299), "");
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){.status = 299}));
    assert_output(self, "HTTP/1.1 299 \r\nContent-Length: 0\r\n\r\n");
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(interim_responses_come_before_the_final_one),
        server_test(an_http_1_0_client_gets_no_interim_response),
        server_test(a_refused_call_leaves_the_exchange_usable),
        server_test(a_second_response_from_another_thread_is_logged),
        server_test(an_unfinished_body_without_a_length_ends_in_a_reset),
        server_test(a_slow_reader_does_not_count_against_the_application),
        server_test(a_service_needs_a_callback),
        server_test(a_negative_timeout_other_than_off_is_rejected),
        server_test(a_copy_of_a_request_outlives_its_connection),
        server_test(a_status_without_a_name_has_an_empty_reason),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
