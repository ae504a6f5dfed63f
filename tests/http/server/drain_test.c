/* The drain of a server's connection: the grace period, pipelined requests and open exchanges. */
#include "http/server/server_fixture.h"

#define LAST_OK(size, body)                                                                        \
    "HTTP/1.1 200 OK\r\nContent-Length: " #size "\r\nConnection: close\r\n\r\n" body

static constexpr int64_t GRACE_PERIOD = GYRE_SECONDS(2);

static void a_request_in_the_grace_period_gets_connection_close(void **state) {
    http_server_fixture *self = *state;
    gyre_test_channel_advance(self->test, GYRE_SECONDS(30));
    assert_reply(self, GET("/a"), OK(2, "/a"));
    gyre_test_channel_drain(self->test);
    gyre_test_channel_advance(self->test, GRACE_PERIOD - 1);
    assert_reply(self, GET("/b"), LAST_OK(2, "/b"));
    assert_ended(self);
}

static void the_grace_period_counts_from_the_last_response_and_ends_without_linger(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/a"), OK(2, "/a"));
    gyre_test_channel_advance(self->test, GRACE_PERIOD / 2);
    gyre_test_channel_drain(self->test);
    assert_open(self);
    gyre_test_channel_advance(self->test, GRACE_PERIOD / 2);
    assert_closed(self);
}

static void a_long_idle_connection_closes_at_once(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/a"), OK(2, "/a"));
    gyre_test_channel_advance(self->test, GRACE_PERIOD);
    gyre_test_channel_drain(self->test);
    assert_closed(self);
}

static void the_grace_period_can_be_turned_off(void **state) {
    http_server_fixture *self = *state;
    self->service.drain_grace_period = GYRE_OFF;
    assert_reply(self, GET("/a"), OK(2, "/a"));
    gyre_test_channel_drain(self->test);
    assert_closed(self);
}

static void the_end_of_input_ends_the_grace_period(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/a"), OK(2, "/a"));
    gyre_test_channel_drain(self->test);
    gyre_test_channel_end_input(self->test);
    assert_closed(self);
}

static void a_response_that_is_still_queued_is_followed_by_a_grace_period(void **state) {
    http_server_fixture *self = *state;
    gyre_test_channel_accept(self->test, 0);
    assert_reply(self, GET("/a"), "");
    gyre_test_channel_advance(self->test, 5 * GRACE_PERIOD + 1);
    gyre_test_channel_drain(self->test);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_output(self, OK(2, "/a"));
    assert_reply(self, GET("/b"), LAST_OK(2, "/b"));
}

static void a_stream_that_began_before_the_drain_is_followed_by_a_grace_period(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){}));
    gyre_test_channel_drain(self->test);
    gyre_test_channel_advance(self->test, 5 * GRACE_PERIOD);
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, STREAMING "0\r\n\r\n");
    gyre_test_channel_advance(self->test, GRACE_PERIOD - 1);
    assert_reply(self, GET("/b"), LAST_OK(2, "/b"));
}

static void only_the_last_pipelined_request_gets_connection_close(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    assert_reply(self, POST("/", CHUNKED) "1\r\nx\r\n0\r\n\r\n" GET("/b") "GET /c HT", "");
    gyre_test_channel_drain(self->test);
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    assert_output(self, OK(0, "") OK(1, "x") OK(2, "/b"));
    assert_reply(self, "TP/1.1\r\nHost: a\r\n\r\n", LAST_OK(2, "/c"));
    assert_ended(self);
}

static void a_client_that_always_pipelines_does_not_hold_the_drain(void **state) {
    http_server_fixture *self = *state;
    gyre_test_channel_drain(self->test);
    assert_reply(self, GET("/a") "GET", OK(2, "/a"));
    gyre_test_channel_advance(self->test, GYRE_SECONDS(2));
    assert_reply(self, " /b HTTP/1.1\r\nHost: a\r\n\r\nGET", LAST_OK(2, "/b"));
    assert_ended(self);
}

static void end_stream(void *, gyre_http_exchange *exchange) {
    assert_ok(gyre_http_end(exchange, nullptr));
}

static void start_stream(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    static const gyre_http_watcher watcher = {.finished = record_finished, .drain = end_stream};
    assert_ok(gyre_http_watch(exchange, &watcher, arg));
    assert_ok(gyre_http_begin(exchange, &(gyre_http_response){}));
}

static void streams_started_before_and_during_a_drain_get_the_drain_callback(void **state) {
    http_server_fixture *self = *state;
    self->service.request = start_stream;
    assert_reply(self, GET("/") GET("/"), STREAMING);
    gyre_test_channel_drain(self->test);
    assert_output(self,
                  "0\r\n\r\nHTTP/1.1 200 OK\r\n" CHUNKED "Connection: close\r\n\r\n0\r\n\r\n");
    assert_int_equal(self->finished_count, 2);
    assert_ok(self->error);
}

static void end_poll(void *, gyre_http_exchange *exchange) {
    assert_ok(gyre_http_respond(exchange, &(gyre_http_response){}));
}

static void a_watcher_set_during_a_drain_gets_the_drain_callback(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    gyre_test_channel_drain(self->test);
    watch_retained_exchange(self, (gyre_http_watcher){.drain = end_poll});
    assert_output(self, LAST_OK(0, ""));
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(a_request_in_the_grace_period_gets_connection_close),
        server_test(the_grace_period_counts_from_the_last_response_and_ends_without_linger),
        server_test(a_long_idle_connection_closes_at_once),
        server_test(the_grace_period_can_be_turned_off),
        server_test(the_end_of_input_ends_the_grace_period),
        server_test(a_response_that_is_still_queued_is_followed_by_a_grace_period),
        server_test(a_stream_that_began_before_the_drain_is_followed_by_a_grace_period),
        server_test(only_the_last_pipelined_request_gets_connection_close),
        server_test(a_client_that_always_pipelines_does_not_hold_the_drain),
        server_test(streams_started_before_and_during_a_drain_get_the_drain_callback),
        server_test(a_watcher_set_during_a_drain_gets_the_drain_callback),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
