/* A client sends FIN while its exchange is open. */
#include "http/server/server_fixture.h"

static constexpr int64_t HALF_CLOSE_TIMEOUT = GYRE_SECONDS(10);

static int input_end_count;

static void count_input_end(void *, gyre_http_exchange *) {
    input_end_count++;
}

static void start_poll(http_server_fixture *self, const char *input) {
    input_end_count = 0;
    assert_reply(self, input, "");
    watch_retained_exchange(self, (gyre_http_watcher){.input_ended = count_input_end});
    gyre_test_channel_advance(self->test, GYRE_SECONDS(30));
}

static void assert_poll_ends_after_fin(http_server_fixture *self) {
    gyre_test_channel_end_input(self->test);
    assert_int_equal(input_end_count, 1);
    gyre_test_channel_advance(self->test, HALF_CLOSE_TIMEOUT - 1);
    assert_int_equal(self->finished_count, 0);
    gyre_test_channel_advance(self->test, 1);
    assert_int_equal(self->finished_count, 1);
    assert_status(self->error, GYRE_ECLOSED);
    assert_closed(self);
    assert_int_equal(input_end_count, 1);
    assert_int_equal(self->log.lines, 0);
}

static void a_fin_during_a_long_poll_is_reported_and_ends_it(void **state) {
    start_poll(*state, GET("/later"));
    assert_poll_ends_after_fin(*state);
}

static void a_fin_behind_pipelined_requests_is_reported_too(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    start_poll(self, GET("/later") GET("/a"));
    assert_reply(self, GET("/b"), "");
    assert_poll_ends_after_fin(self);
}

static void a_half_closed_client_gets_a_stream_that_keeps_writing(void **state) {
    http_server_fixture *self = *state;
    start_poll(self, GET("/later") GET("/a"));
    gyre_test_channel_end_input(self->test);
    gyre_test_channel_advance(self->test, HALF_CLOSE_TIMEOUT - 1);
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){.size = 3}));
    for (int i = 0; i < 3; i++) {
        gyre_test_channel_advance(self->test, HALF_CLOSE_TIMEOUT - 1);
        assert_ok(gyre_http_write(self->retained_exchange, "x", 1));
    }
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, OK(3, "xxx") OK(2, "/a"));
    assert_ok(self->error);
}

static void reading_ahead_is_bounded_and_response_timeout_still_runs(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    static const char pipelined[40000];
    assert_reply(self, GET("/later"), "");
    for (int i = 0; i < 4; i++) gyre_test_channel_feed(self->test, pipelined, sizeof pipelined);
    assert_int_equal(gyre_test_channel_unread(self->test), 2 * sizeof pipelined);
    gyre_test_channel_advance(self->test, GYRE_MINUTES(5));
    assert_output(self, CLOSING_RESPONSE("503 Service Unavailable"));
}

/* As the TLS handler does when the input ends without close_notify. */
static void fail_with_truncation(http_server_fixture *self) {
    static const gyre_handler handler = {.name = "TLS substitute"};
    gyre_context *context = nullptr;
    assert_ok(gyre_pipeline_insert(gyre_test_channel_get(self->test), GYRE_PLACE_FIRST, nullptr,
                                   &handler, nullptr, &context));
    gyre_context_fail(context, GYRE_ETRUNCATED);
}

static void releasing_a_reference_does_not_extend_reading_ahead(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    gyre_channel *channel = gyre_test_channel_get(self->test);
    assert_reply(self, GET("/later"), "");
    while (!gyre_channel_is_paused(channel)) gyre_test_channel_feed_text(self->test, GET("/a"));
    gyre_http_exchange_release(gyre_http_exchange_retain(self->retained_exchange));
    gyre_test_channel_run(self->test);
    assert_true(gyre_channel_is_paused(channel));
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    gyre_test_channel_run(self->test);
    assert_false(gyre_channel_is_paused(channel));
}

static void a_truncation_between_requests_is_not_logged(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/a"), OK(2, "/a"));
    fail_with_truncation(self);
    assert_int_equal(self->log.lines, 0);
}

static void a_truncation_within_a_request_is_logged(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    assert_reply(self, "GET /", "");
    fail_with_truncation(self);
    assert_int_equal(self->log.lines, 1);
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(a_fin_during_a_long_poll_is_reported_and_ends_it),
        server_test(a_fin_behind_pipelined_requests_is_reported_too),
        server_test(a_half_closed_client_gets_a_stream_that_keeps_writing),
        server_test(reading_ahead_is_bounded_and_response_timeout_still_runs),
        server_test(releasing_a_reference_does_not_extend_reading_ahead),
        server_test(a_truncation_between_requests_is_not_logged),
        server_test(a_truncation_within_a_request_is_logged),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
