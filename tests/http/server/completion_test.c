/* When a response is complete: flushed, without a body, above `write_limit`, or refused. */
#include "http/server/server_fixture.h"
#include "support/certificates.h"
#include "support/peer_socket.h"
#include <gyre/tls.h>
#include <stdlib.h>

#define HEAD(path) "HEAD " path " HTTP/1.1\r\nHost: a\r\n\r\n"

static void respond_to_blocked_client(http_server_fixture *self) {
    assert_reply(self, GET("/later") GET("/a"), "");
    watch_retained_exchange(self, (gyre_http_watcher){});
    gyre_test_channel_accept(self->test, 10);
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){}));
    assert_output(self, "HTTP/1.1 2");
    assert_int_equal(self->finished_count, 0);
}

static void finished_waits_for_the_last_byte_and_precedes_the_next_request(void **state) {
    require_http1();
    http_server_fixture *self = *state;
    respond_to_blocked_client(self);
    assert_int_equal(self->request_count, 1);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_int_equal(self->finished_count, 1);
    assert_ok(self->error);
    assert_int_equal(self->request_count, 2);
}

static void finished_gets_the_error_if_the_response_was_not_sent(void **state) {
    http_server_fixture *self = *state;
    respond_to_blocked_client(self);
    gyre_test_channel_reset(self->test);
    assert_int_equal(self->finished_count, 1);
    assert_status(self->error, -ECONNRESET);
}

static void finished_does_not_wait_for_the_linger(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, GET("/later"), "");
    watch_retained_exchange(self, (gyre_http_watcher){});
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){.close = true}));
    assert_output(self, CLOSING_RESPONSE("200 OK"));
    assert_int_equal(self->finished_count, 1);
    assert_ok(self->error);
}

static void write_while_writable(void *, gyre_http_exchange *exchange, bool) {
    static const char part[1000];
    for (int i = 0; gyre_channel_is_writable(gyre_http_exchange_channel(exchange)); i++) {
        assert_true(i < 1000);
        gyre_http_write(exchange, part, sizeof part);
    }
}

/* The response status is the number in the path. */
static void stream_without_end(void *arg, gyre_http_exchange *exchange,
                               const gyre_http_message *request) {
    static const gyre_http_watcher watcher = {.writability = write_while_writable,
                                              .finished = record_finished};
    int status = (int)strtol(request->path.data + 1, nullptr, 10);
    assert_ok(gyre_http_watch(exchange, &watcher, arg));
    assert_ok(gyre_http_begin(exchange, &(gyre_http_response){.status = status}));
    write_while_writable(arg, exchange, true);
}

static void a_response_without_a_body_is_complete_with_its_head(void **state) {
    http_server_fixture *self = *state;
    self->service.request = stream_without_end;
    assert_reply(self, HEAD("/200") GET("/204") GET("/304") GET("/205"),
                 STREAMING "HTTP/1.1 204 No Content\r\n\r\n"
                           "HTTP/1.1 304 Not Modified\r\n\r\n"
                           "HTTP/1.1 205 Reset Content\r\nContent-Length: 0\r\n\r\n");
    assert_int_equal(self->finished_count, 4);
    assert_ok(self->error);
    assert_true(gyre_channel_is_writable(gyre_test_channel_get(self->test)));
}

static void a_finite_stream_in_answer_to_head_gets_no_error(void **state) {
    http_server_fixture *self = *state;
    assert_reply(self, HEAD("/later") GET("/a"), "");
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){.size = 1}));
    assert_ok(gyre_http_write(self->retained_exchange, "x", 1));
    assert_ok(gyre_http_end(self->retained_exchange, nullptr));
    assert_output(self, OK(1, "") OK(2, "/a"));
}

static void count_body(void *arg, gyre_http_exchange *, gyre_buffer *data) {
    ((http_server_fixture *)arg)->request_count += (int)gyre_buffer_size(data);
}

static void begin_204(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    static const gyre_http_watcher watcher = {.body = count_body, .finished = record_finished};
    assert_ok(gyre_http_watch(exchange, &watcher, arg));
    assert_ok(gyre_http_begin(exchange, &(gyre_http_response){.status = 204}));
}

static void an_early_204_does_not_end_a_watched_upload(void **state) {
    http_server_fixture *self = *state;
    self->service.head = begin_204;
    assert_reply(self, POST("/", "Content-Length: 3\r\n") "a", "HTTP/1.1 204 No Content\r\n\r\n");
    assert_reply(self, "bc", "");
    assert_int_equal(self->request_count, 3);
    assert_int_equal(self->finished_count, 1);
}

enum { WRITE_LIMIT = 200'000, LARGE_SIZE = 5 * WRITE_LIMIT + 1 };

static void respond_above_write_limit(http_server_fixture *self, const char *input) {
    static uint8_t body[LARGE_SIZE];
    fill_pattern(body, 0, sizeof body);
    close_server_fixture(self);
    self->channel_options.write_limit = WRITE_LIMIT;
    assert_ok(open_server_fixture(self));
    assert_reply(self, input, "");
    watch_retained_exchange(self, (gyre_http_watcher){});
    gyre_test_channel_accept(self->test, 0);
    assert_ok(gyre_http_respond(self->retained_exchange,
                                &(gyre_http_response){.body = body, .size = sizeof body}));
    memset(body, 0, sizeof body);
}

/* Returns the output that follows the body. */
static const char *receive_large_body(http_server_fixture *self) {
    gyre_test_channel_run(self->test);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    size_t size = 0;
    const char *output = gyre_test_channel_output(self->test, &size);
    const char *body = strstr(output, "\r\n\r\n") + 4;
    assert_true(size >= (size_t)(body - output) + LARGE_SIZE);
    assert_true(matches_pattern((const uint8_t *)body, 0, LARGE_SIZE));
    assert_int_equal(self->finished_count, 1);
    assert_ok(self->error);
    return body + LARGE_SIZE;
}

static void a_body_above_write_limit_is_sent_before_the_next_response(void **state) {
    respond_above_write_limit(*state, GET("/later") GET("/a"));
    assert_memory_equal(receive_large_body(*state), "HTTP/1.1 200", 12);
}

static void a_close_waits_for_a_body_above_write_limit(void **state) {
    http_server_fixture *self = *state;
    respond_above_write_limit(self, GET("/later") GET("/a"));
    gyre_channel_close(gyre_test_channel_get(self->test));
    gyre_test_channel_feed_text(self->test, GET("/b"));
    assert_string_equal(receive_large_body(self), "");
    assert_ended(self);
}

/* The client may not read the response until it has finished writing. */
static void a_closing_response_above_write_limit_discards_pipelined_input(void **state) {
    require_http1();
    enum { PIPELINED_BYTES = 128 << 10 }; /* above the server's limit on reading ahead */
    static char input[PIPELINED_BYTES] =
        "GET /later HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    http_server_fixture *self = *state;
    size_t request_size = strlen(input);
    memset(input + request_size, 'x', sizeof input - request_size - 1);
    respond_above_write_limit(self, input);
    gyre_test_channel_run(self->test);
    gyre_test_channel_feed_text(self->test, GET("/b"));
    assert_int_equal(gyre_test_channel_unread(self->test), 0);
    assert_string_equal(receive_large_body(self), "");
    assert_ended(self);
}

static void a_reset_frees_a_body_above_write_limit(void **state) {
    http_server_fixture *self = *state;
    respond_above_write_limit(self, GET("/later"));
    gyre_test_channel_accept(self->test, WRITE_LIMIT);
    gyre_test_channel_reset(self->test);
    assert_int_equal(self->finished_count, 1);
    assert_status(self->error, -ECONNRESET);
}

static int serve_tls(gyre_channel *channel, void *arg) {
    void **tls_and_service = arg;
    int error = gyre_tls_add(channel, tls_and_service[0], nullptr);
    return error ? error : gyre_http_serve(channel, tls_and_service[1]);
}

static void count_read(gyre_context *context, gyre_buffer *data) {
    *(size_t *)gyre_context_arg(context) += gyre_buffer_size(data);
}

static void a_body_of_70_mib_is_sent_over_tls_with_default_options(void **state) {
    enum { BODY_SIZE = 70 << 20 };
    static const gyre_handler counter = {.name = "counter", .read = count_read};
    http_server_fixture *self = *state;
    test_certificate identity =
        create_certificate((certificate_request){.subject = "a", .names = "DNS:a"});
    gyre_tls *server_tls = nullptr, *client_tls = nullptr;
    assert_ok(gyre_tls_server_new(
        &(gyre_tls_options){
            .identity = {.certificate_pem = identity.certificate, .key_pem = identity.key}},
        &server_tls));
    assert_ok(
        gyre_tls_client_new(&(gyre_tls_options){.ca_pem = identity.certificate}, &client_tls));
    gyre_test_channel *server = nullptr, *client = nullptr;
    assert_ok(gyre_test_channel_new(
        &(gyre_test_options){
            .setup = serve_tls, .arg = (void *[]){server_tls, &self->service}, .accepted = true},
        &server));
    assert_ok(gyre_test_channel_new(&(gyre_test_options){.peer = server}, &client));
    gyre_channel *channel = gyre_test_channel_get(client);
    size_t received_bytes = 0;
    assert_ok(gyre_tls_add(channel, client_tls, "a"));
    assert_ok(gyre_pipeline_add(channel, &counter, &received_bytes));
    assert_ok(gyre_channel_write(channel, GET("/later"), strlen(GET("/later"))));
    gyre_test_channel_run(client);

    void *body = calloc(1, BODY_SIZE);
    watch_retained_exchange(self, (gyre_http_watcher){});
    int error = gyre_http_respond(self->retained_exchange,
                                  &(gyre_http_response){.body = body, .size = BODY_SIZE});
    free(body);
    release_retained_exchange(self);
    assert_ok(error);
    gyre_test_channel_run(server);
    assert_in_range(received_bytes, BODY_SIZE + 50, BODY_SIZE + 100);
    assert_int_equal(self->finished_count, 1);
    assert_ok(self->error);
    gyre_test_channel_free(client);
    gyre_test_channel_free(server);
    gyre_tls_release(client_tls);
    gyre_tls_release(server_tls);
}

static void send_invalid_watched_response(http_server_fixture *self) {
    assert_reply(self, GET("/later"), "");
    watch_retained_exchange(self, (gyre_http_watcher){});
    assert_status(
        gyre_http_respond(self->retained_exchange, &(gyre_http_response){.content_type = "\n"}),
        -EINVAL);
}

static void a_refused_response_of_a_watched_exchange_becomes_500(void **state) {
    http_server_fixture *self = *state;
    send_invalid_watched_response(self);
    assert_output(self, CLOSING_RESPONSE("500 Internal Server Error"));
    assert_status(self->error, -EINVAL);
}

static void the_handler_may_respond_again_after_a_refusal(void **state) {
    http_server_fixture *self = *state;
    send_invalid_watched_response(self);
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){}));
    assert_output(self, STREAMING);
    assert_open(self);
}

static void a_refused_trailer_of_a_watched_exchange_closes_the_connection(void **state) {
    http_server_fixture *self = *state;
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("A", "\n")};
    assert_reply(self, GET("/later"), "");
    watch_retained_exchange(self, (gyre_http_watcher){});
    assert_ok(gyre_http_begin(self->retained_exchange, &(gyre_http_response){}));
    assert_status(
        gyre_http_end(self->retained_exchange, &(gyre_http_fields)GYRE_HTTP_FIELDS(fields)),
        -EINVAL);
    assert_incomplete_output(self, STREAMING);
    assert_ended(self);
}

static void pause_exchange(void *arg, gyre_http_exchange *exchange, const gyre_http_message *) {
    ((http_server_fixture *)arg)->retained_exchange = gyre_http_exchange_retain(exchange);
    gyre_http_pause(exchange);
}

static void a_paused_exchange_sends_continue_when_it_resumes(void **state) {
    http_server_fixture *self = *state;
    self->service.head = pause_exchange;
    assert_reply(self, POST("/", EXPECT "Content-Length: 1\r\n"), "");
    gyre_test_channel_drain(self->test);
    watch_retained_exchange(self, (gyre_http_watcher){});
    assert_output(self, "");
    gyre_http_resume(self->retained_exchange);
    assert_output(self, CONTINUE);
}

static void a_paused_exchange_can_be_refused_without_continue(void **state) {
    http_server_fixture *self = *state;
    self->service.head = pause_exchange;
    assert_reply(self, POST("/", EXPECT "Content-Length: 1\r\n"), "");
    assert_ok(gyre_http_respond(self->retained_exchange, &(gyre_http_response){.status = 403}));
    assert_output(self, CLOSING_RESPONSE("403 Forbidden"));
}

static void an_exchange_that_is_never_resumed_gets_503(void **state) {
    http_server_fixture *self = *state;
    self->service.head = pause_exchange;
    assert_reply(self, POST("/", "Content-Length: 1\r\n"), "");
    gyre_test_channel_advance(self->test, GYRE_MINUTES(5));
    assert_output(self, CLOSING_RESPONSE("503 Service Unavailable"));
}

int main() {
    const struct CMUnitTest tests[] = {
        server_test(finished_waits_for_the_last_byte_and_precedes_the_next_request),
        server_test(finished_gets_the_error_if_the_response_was_not_sent),
        server_test(finished_does_not_wait_for_the_linger),
        server_test(a_response_without_a_body_is_complete_with_its_head),
        server_test(a_finite_stream_in_answer_to_head_gets_no_error),
        server_test(an_early_204_does_not_end_a_watched_upload),
        server_test(a_body_above_write_limit_is_sent_before_the_next_response),
        server_test(a_close_waits_for_a_body_above_write_limit),
        server_test(a_closing_response_above_write_limit_discards_pipelined_input),
        server_test(a_reset_frees_a_body_above_write_limit),
        server_test(a_body_of_70_mib_is_sent_over_tls_with_default_options),
        server_test(a_refused_response_of_a_watched_exchange_becomes_500),
        server_test(the_handler_may_respond_again_after_a_refusal),
        server_test(a_refused_trailer_of_a_watched_exchange_closes_the_connection),
        server_test(a_paused_exchange_sends_continue_when_it_resumes),
        server_test(a_paused_exchange_can_be_refused_without_continue),
        server_test(an_exchange_that_is_never_resumed_gets_503),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
