/* What a call does in every version of HTTP. */
#include "http/client/client_fixture.h"
#include "support/spy.h"
#include <gyre/http_client_protocol.h>

#define CHUNKED_HEAD STATUS_OK "Transfer-Encoding: chunked\r\n\r\n"

static void an_idempotent_request_is_sent_again_on_a_stale_connection(void **) {
    server_connection *connection = open_pooled_connection();
    const call_record *record = start_call((gyre_http_request){});
    receive_head(connection);
    close_connection(connection);
    send_text(accept_request(), RESPONSE_OK);
    assert_call_ends(record, 0, "200 ok[]");
}

static void a_post_is_not_retried_on_a_stale_connection(void **) {
    server_connection *connection = open_pooled_connection();
    const call_record *record = start_call((gyre_http_request){.method = "POST"});
    receive_head(connection);
    close_connection(connection);
    assert_call_ends(record, GYRE_ETRUNCATED, "");
    assert_true(record->was_sent);
}

static void unread_input_is_not_the_response_to_the_next_request(void **) {
    server_connection *connection = open_pooled_connection();
    send_text(connection, STATUS_OK "Content-Length: 5\r\n\r\nwrong");
    assert_true(wait_for_events(gyre_channel_fd(fixture.channel), POLLIN, TEST_TIMEOUT));
    gyre_future *future = start_get();
    send_text(accept_request(), RESPONSE_OK);
    assert_fetch_returns(future, "ok");
}

static void idle_connections_and_unresponsive_servers_time_out(void **) {
    server_connection *connection = open_pooled_connection();
    advance_clock(fixture.base, GYRE_SECONDS(29));
    assert_true(gyre_channel_is_open(fixture.channel));
    advance_clock(fixture.base, GYRE_SECONDS(1));
    run_until(fixture.base, wait_for_events(connection->fd, POLLRDHUP, 0));
    gyre_future *future = start_get();
    accept_request();
    run_until(fixture.base, !gyre_channel_has_unread_input(fixture.channel));
    advance_clock(fixture.base, GYRE_SECONDS(60));
    assert_fetch_fails(future, GYRE_EREADTIMEOUT);
}

static void a_call_has_a_deadline_of_its_own(void **) {
    gyre_future *future = start_fetch((gyre_http_request){.timeout = GYRE_SECONDS(1)});
    accept_request();
    advance_clock(fixture.base, GYRE_SECONDS(1));
    assert_fetch_fails(future, -ETIMEDOUT);
}

static void a_refused_connection_fails_each_call_unsent(void **) {
    assert_ok(shutdown(fixture.listener.fd, SHUT_RDWR));
    gyre_future *first = start_get(), *second = start_get();
    const call_record *third = start_call((gyre_http_request){});
    assert_fetch_fails(first, -ECONNREFUSED);
    assert_fetch_fails(second, -ECONNREFUSED);
    assert_call_ends(third, -ECONNREFUSED, "");
    assert_false(third->was_sent);
}

static bool receive_pattern(server_connection *connection, size_t *offset, size_t expected_size) {
    uint8_t bytes[MAX_FRAME_SIZE];
    size_t size = receive_bytes(connection, bytes, sizeof bytes);
    assert_true(matches_pattern(bytes, *offset, size));
    *offset += size;
    return *offset == expected_size;
}

static void a_large_body_is_sent_whole(void **) {
    static uint8_t body[1000000];
    fill_pattern(body, 0, sizeof body);
    gyre_future *future =
        start_fetch((gyre_http_request){.method = "PUT", .body = body, .size = sizeof body});
    server_connection *connection = accept_connection();
    assert_non_null(strcasestr(receive_head(connection), "content-length: 1000000"));
    size_t offset = 0;
    run_until(fixture.base, receive_pattern(connection, &offset, sizeof body));
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(future, "ok");
}

static void loop_termination_fails_the_calls(void **) {
    create_client((gyre_http_client_options){.max_connections = 1});
    gyre_future *sent = start_get(), *waiting = start_get();
    accept_request();
    gyre_loop_shutdown_now(fixture.base->loop);
    assert_ok(gyre_loop_free(fixture.base->loop));
    fixture.base->loop = nullptr;
    int errors[] = {get_status_and_release(sent), get_status_and_release(waiting)};
    for (size_t i = 0; i < COUNT_OF(errors); i++)
        assert_true(errors[i] < 0 && errors[i] != GYRE_EPENDING);
}

static void expect_body(server_connection *connection, const char *expected) {
    char bytes[MAX_FRAME_SIZE + 16] = "";
    run_until(fixture.base, (receive_bytes(connection, bytes + strlen(bytes), MAX_FRAME_SIZE),
                             strlen(bytes) >= strlen(expected)));
    assert_string_equal(bytes, expected);
}

static void a_body_begins_at_100_and_continues_during_the_response(void **) {
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Expect", "100-continue")};
    const call_record *record = start_call((gyre_http_request){
        .method = "PUT", .streamed = true, .size = 4, .fields = GYRE_HTTP_FIELDS(fields)});
    server_connection *connection = accept_request();
    send_text(connection, "HTTP/1.1 103 Early Hints\r\n\r\n");
    run_until(fixture.base, *record->events);
    assert_status(gyre_http_call_write(record->call, "ab", 2), -EAGAIN);
    send_text(connection, "HTTP/1.1 100 Continue\r\n\r\n");
    run_until(fixture.base, record->is_writable);
    assert_ok(gyre_http_call_write(record->call, "ab", 2));
    expect_body(connection, "ab");
    send_text(connection, CHUNKED_HEAD "1\r\nx\r\n");
    run_until(fixture.base, record->body_size);
    gyre_buffer_pool *pool = gyre_loop_buffers(fixture.base->loop);
    assert_status(gyre_http_call_write_buffer(record->call, gyre_buffer_copy(pool, "cde", 3)),
                  -EMSGSIZE);
    assert_ok(gyre_http_call_write_buffer(record->call, gyre_buffer_copy(pool, "cd", 2)));
    assert_ok(gyre_http_call_end(record->call, nullptr));
    expect_body(connection, "cd");
    send_text(connection, "0\r\nDigest: y\r\n\r\n");
    assert_call_ends(record, 0, "103 100 200 x[y]");
}

static void a_body_that_is_shorter_than_declared_fails_the_call(void **) {
    const call_record *record =
        start_call((gyre_http_request){.method = "PUT", .streamed = true, .size = 4});
    accept_request();
    run_until(fixture.base, record->is_writable);
    assert_status(gyre_http_call_end(record->call, nullptr), -EMSGSIZE);
    assert_call_ends(record, -EMSGSIZE, "");
}

static void a_pause_delays_every_callback_and_stops_the_timeout(void **) {
    const call_record *record = start_call((gyre_http_request){});
    server_connection *connection = accept_request();
    gyre_http_call_pause(record->call);
    advance_clock(fixture.base, GYRE_MINUTES(2));
    send_text(connection, "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\n\r\n");
    run_until_idle(fixture.base);
    advance_clock(fixture.base, GYRE_MINUTES(2));
    gyre_http_call_resume(record->call);
    assert_string_equal(record->events, "");
    assert_call_ends(record, 0, "103 204 []");
}

static void too_many_interim_responses_fail_the_call(void **) {
    gyre_future *future = start_get();
    server_connection *connection = accept_request();
    for (int i = 0; i < 33; i++) send_text(connection, "HTTP/1.1 103 Early Hints\r\n\r\n");
    assert_fetch_fails(future, GYRE_EHEADERSTOOLARGE);
}

static void a_parsed_origin_replaces_the_url(void **) {
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("TE", "trailers")};
    gyre_url origin;
    assert_ok(gyre_url_parse(&origin, fixture.url, nullptr));
    gyre_http_request request = {
        .origin = &origin, .target = "/a?b", .fields = GYRE_HTTP_FIELDS(fields)};
    const call_record *record = start_call(request);
    server_connection *connection = accept_connection();
    const char *head = receive_head(connection);
    assert_non_null(strstr(head, " /a?b"));
    assert_non_null(strcasestr(head, "te: trailers"));
    assert_int_equal(strcasestr(head, "connection: TE") != nullptr, !fixture.serves_http2);
    send_text(connection, RESPONSE_OK);
    assert_call_ends(record, 0, "200 ok[]");
    request.url = fixture.url;
    assert_status(gyre_http_fetch(fixture.client, &request, nullptr), -EINVAL);
}

/* A pool's cache is used only in the loop's callbacks. */
static void send_get(void *done, int) {
    assert_ok(gyre_http_send(fixture.client, &(gyre_http_request){.url = fixture.url},
                             &(gyre_http_receiver){.done = spy_task}, done, nullptr));
}

static void a_warm_request_does_not_use_the_allocator(void **) {
    static spy done;
    server_connection *connection = open_pooled_connection();
    long allocation_count = 0;
    for (int i = 0; i < 40; i++) {
        if (i == 20) allocation_count = fixture.base->heap.allocations;
        done = (spy){};
        assert_ok(gyre_loop_submit(fixture.base->loop, send_get, &done));
        receive_head(connection);
        send_text(connection, RESPONSE_OK);
        run_until(fixture.base, done.calls);
        assert_called_once(done, 0);
    }
    assert_int_equal(fixture.base->heap.allocations, allocation_count);
}

static struct {
    int pause_count, release_count;
    uint64_t written_size;
} intercepted;

static void count_pause(gyre_http_call *call) {
    ++*(int *)gyre_http_call_get_state(call);
}

static int count_write(gyre_http_call *, gyre_message message, uint64_t size) {
    intercepted.written_size += size;
    gyre_message_destroy(message);
    return 0;
}

static int intercept_send(void *, gyre_http_client *client, const gyre_http_request *,
                          const gyre_http_receiver *, void *, gyre_http_call **call) {
    static const gyre_http_call_operations operations = {.write_message = count_write,
                                                         .pause = count_pause};
    return gyre_http_call_new(client, &operations, &intercepted.pause_count, call);
}

static void count_release(void *) {
    intercepted.release_count++;
}

static void an_interceptor_gets_the_calls_and_outlives_them(void **) {
    gyre_http_client_set_interceptor(
        fixture.client, &(gyre_http_interceptor){.send = intercept_send, .release = count_release});
    gyre_http_call *call = start_call((gyre_http_request){})->call;
    gyre_http_call_pause(call);
    assert_ok(gyre_http_call_write(call, "abc", 3));
    assert_int_equal(intercepted.pause_count, 1);
    assert_int_equal(intercepted.written_size, 3);
    create_client((gyre_http_client_options){});
    run_until_idle(fixture.base);
    assert_int_equal(intercepted.release_count, 0);
    gyre_http_call_free(call);
    assert_int_equal(intercepted.release_count, 1);
}

int main() {
    const struct CMUnitTest tests[] = {
        both_versions_tests(an_idempotent_request_is_sent_again_on_a_stale_connection),
        both_versions_tests(a_post_is_not_retried_on_a_stale_connection),
        plaintext_and_tls_tests(unread_input_is_not_the_response_to_the_next_request),
        both_versions_tests(idle_connections_and_unresponsive_servers_time_out),
        both_versions_tests(a_call_has_a_deadline_of_its_own),
        both_versions_tests(a_refused_connection_fails_each_call_unsent),
        all_transports_tests(a_large_body_is_sent_whole),
        both_versions_tests(loop_termination_fails_the_calls),
        all_transports_tests(a_body_begins_at_100_and_continues_during_the_response),
        both_versions_tests(a_body_that_is_shorter_than_declared_fails_the_call),
        both_versions_tests(a_pause_delays_every_callback_and_stops_the_timeout),
        both_versions_tests(too_many_interim_responses_fail_the_call),
        both_versions_tests(a_parsed_origin_replaces_the_url),
        both_versions_tests(a_warm_request_does_not_use_the_allocator),
        plaintext_test(an_interceptor_gets_the_calls_and_outlives_them),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
