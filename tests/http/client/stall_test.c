/* A stalled loop or a slow upload does not count against a server. A callback stalls the loop by
 * acting as the server and advancing the clock. */
#include "http/client/client_fixture.h"

static server_connection *pooled_connection;
static gyre_future *post_future;

/* The client's kernel has the FIN when this returns, and the loop has not seen it. */
static void close_and_wait_for_fin(server_connection *connection) {
    close_connection(connection);
    assert_true(wait_for_events(gyre_channel_fd(fixture.channel), POLLRDHUP, TEST_TIMEOUT));
}

static void start_post() {
    post_future = start_fetch((gyre_http_request){.method = "POST"});
}

static void close_then_post(void *, int) {
    close_and_wait_for_fin(pooled_connection);
    start_post();
}

static void post_then_close(void *, int) {
    start_post();
    close_and_wait_for_fin(pooled_connection);
}

static void announce_close_then_post(void *, int) {
    if (fixture.serves_http2)
        send_goaway(pooled_connection, pooled_connection->stream_id);
    else
        send_text(pooled_connection, "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n");
    close_then_post(nullptr, 0);
}

static void answer_post(server_connection *connection) {
    assert_memory_equal(receive_head(connection), "POST", 4);
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(post_future, "ok");
}

static void a_post_avoids_a_connection_that_closed_during_a_stall(void **) {
    static const gyre_task_fn stalls[] = {close_then_post, post_then_close,
                                          announce_close_then_post};
    pooled_connection = open_pooled_connection();
    for (size_t i = 0; i < COUNT_OF(stalls); i++) {
        assert_ok(gyre_loop_submit(fixture.base->loop, stalls[i], nullptr));
        pooled_connection = accept_connection();
        answer_post(pooled_connection);
    }
}

static void check_for_request(void *has_request, int) {
    *(bool *)has_request = wait_for_events(pooled_connection->fd, POLLIN, TEST_TIMEOUT);
}

static void a_request_is_sent_before_the_next_callback_can_stall(void **) {
    bool has_request = false;
    pooled_connection = open_pooled_connection();
    start_post();
    assert_ok(gyre_loop_submit(fixture.base->loop, check_for_request, &has_request));
    answer_post(pooled_connection);
    assert_true(has_request);
}

static void update_key_then_post(void *, int) {
    assert_true(SSL_key_update(pooled_connection->ssl, SSL_KEY_UPDATE_NOT_REQUESTED));
    assert_int_equal(SSL_do_handshake(pooled_connection->ssl), 1);
    start_post();
}

static void an_unread_tls_message_is_not_a_close(void **) {
    pooled_connection = open_pooled_connection();
    assert_ok(gyre_loop_submit(fixture.base->loop, update_key_then_post, nullptr));
    answer_post(pooled_connection);
}

static int time_out_first_connection(gyre_channel *channel, const gyre_url *, void *setup_count) {
    if (++*(int *)setup_count > 1) return 0;
    fixture.channel = channel;
    assert_true(wait_for_events(fixture.listener.fd, POLLIN, TEST_TIMEOUT));
    close_and_wait_for_fin(
        &(server_connection){.fd = accept(fixture.listener.fd, nullptr, nullptr)});
    fixture.base->clock.now += GYRE_SECONDS(10);
    return 0;
}

static void a_new_connection_that_closed_during_a_stall_is_replaced(void **) {
    static int setup_count;
    create_client(
        (gyre_http_client_options){.setup = time_out_first_connection, .arg = &setup_count});
    start_post();
    run_until(fixture.base, setup_count);
    answer_post(accept_connection());
}

static void a_handshake_that_the_server_timed_out_during_a_stall_is_repeated(void **) {
    start_post();
    server_connection connection = {};
    run_until(fixture.base, (connection.fd = accept(fixture.listener.fd, nullptr, nullptr)) >= 0);
    run_until(fixture.base, wait_for_events(connection.fd, POLLIN, 0));
    close_and_wait_for_fin(&connection);
    fixture.base->clock.now += GYRE_SECONDS(1);
    answer_post(accept_connection());
}

static void a_connection_is_not_reused_after_idle_timeout(void **) {
    open_pooled_connection();
    fixture.base->clock.now += GYRE_SECONDS(31);
    start_post();
    answer_post(accept_connection());
}

static void answer_and_stall(void *connection, gyre_http_call *, const gyre_http_message *) {
    send_text(*(server_connection **)connection, RESPONSE_OK);
    fixture.base->clock.now += GYRE_MINUTES(10);
}

static void a_response_that_arrived_during_a_stall_does_not_time_out(void **) {
    gyre_future *future = start_get();
    pooled_connection = accept_request();
    assert_ok(gyre_http_send(fixture.client, &(gyre_http_request){.url = fixture.url},
                             &(gyre_http_receiver){.head = answer_and_stall}, &pooled_connection,
                             nullptr));
    send_text(accept_request(), RESPONSE_OK);
    assert_fetch_returns(future, "ok");
}

static uint8_t upload[16 << 20];

/* Reads the available bytes of an upload. Returns true when none remain. */
static bool receive_upload(server_connection *connection, size_t *remaining_bytes) {
    static char bytes[16 << 10];
    *remaining_bytes -= receive_bytes(connection, bytes, sizeof bytes);
    return !*remaining_bytes;
}

static void an_upload_that_the_kernel_is_delivering_is_progress(void **) {
    size_t remaining_bytes = 256 << 10;
    assert_ok(
        setsockopt(fixture.listener.fd, SOL_SOCKET, SO_RCVBUF, &(int){16 << 10}, sizeof(int)));
    post_future = start_fetch((gyre_http_request){
        .method = "POST", .body = upload, .size = remaining_bytes, .timeout = GYRE_FOREVER});
    server_connection *connection = accept_request();
    for (size_t in_flight; (in_flight = gyre_channel_in_flight(fixture.channel));) {
        run_until(fixture.base, receive_upload(connection, &remaining_bytes) ||
                                    gyre_channel_in_flight(fixture.channel) < in_flight);
        if (!remaining_bytes) break;
        advance_clock(fixture.base, GYRE_SECONDS(25));
        assert_status(gyre_future_status(post_future), GYRE_EPENDING);
    }
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(post_future, "ok");
}

static gyre_http_request make_large_upload() {
    return (gyre_http_request){
        .url = fixture.url, .method = "POST", .body = upload, .size = sizeof upload};
}

static void stall_timeout_may_exceed_the_default_of_a_channel(void **) {
    create_client((gyre_http_client_options){.stall_timeout = GYRE_MINUTES(4)});
    post_future = start_fetch(make_large_upload());
    server_connection *connection = accept_request();
    for (int i = 0; i < 6; i++) {
        run_until_idle(fixture.base);
        advance_clock(fixture.base, GYRE_SECONDS(35));
    }
    assert_status(gyre_future_status(post_future), GYRE_EPENDING);
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(post_future, "ok");
}

static struct {
    int status, error;
    size_t body_size;
    bool is_done;
} result;

static void record_status(void *, gyre_http_call *call, const gyre_http_message *response) {
    result.status = response->status;
    gyre_http_call_pause(call);
}

static void record_body(void *, gyre_http_call *, gyre_buffer *data) {
    result.body_size += gyre_buffer_size(data);
}

static void record_error(void *, int error) {
    result.error = error;
    result.is_done = true;
}

/* The unread upload makes the close a reset. */
static void refuse_upload(server_connection *connection) {
    assert_true(wait_for_events(connection->fd, POLLIN, TEST_TIMEOUT));
    send_text(connection, "HTTP/1.1 413 Content Too Large\r\nContent-Length: 2\r\n\r\nno");
    close_connection(connection);
    assert_true(wait_for_events(gyre_channel_fd(fixture.channel), 0, TEST_TIMEOUT));
}

static void an_early_response_precedes_the_reset(void **) {
    post_future = start_fetch(make_large_upload());
    refuse_upload(accept_request());
    assert_fetch_returns(post_future, "no");
}

static void an_early_response_waits_for_a_paused_call(void **) {
    static const gyre_http_receiver receiver = {
        .head = record_status, .body = record_body, .done = record_error};
    const gyre_http_request request = make_large_upload();
    gyre_http_call *call = nullptr;
    memset(&result, 0, sizeof result);
    run_until_idle(fixture.base); /* This makes the test the thread of the loop. */
    assert_ok(gyre_http_send(fixture.client, &request, &receiver, nullptr, &call));
    gyre_http_call_pause(call);
    refuse_upload(accept_request());
    /* Once for the head, and once for the body. */
    for (int i = 0; i < 2; i++) {
        run_until_idle(fixture.base);
        assert_false(result.is_done);
        gyre_http_call_resume(call);
        run_until(fixture.base, result.status || result.is_done);
    }
    run_until(fixture.base, result.is_done);
    assert_ok(result.error);
    assert_int_equal(result.status, 413);
    assert_int_equal(result.body_size, 2);
}

static void an_upload_continues_after_an_early_success(void **) {
    size_t remaining_bytes = sizeof upload;
    post_future = start_fetch(make_large_upload());
    server_connection *connection = accept_request();
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(post_future, "ok");
    run_until(fixture.base, receive_upload(connection, &remaining_bytes));
}

int main() {
    const struct CMUnitTest tests[] = {
        all_transports_tests(a_post_avoids_a_connection_that_closed_during_a_stall),
        plaintext_and_tls_tests(a_request_is_sent_before_the_next_callback_can_stall),
        tls_test(an_unread_tls_message_is_not_a_close),
        http2_tls_test(an_unread_tls_message_is_not_a_close),
        plaintext_test(a_new_connection_that_closed_during_a_stall_is_replaced),
        tls_test(a_handshake_that_the_server_timed_out_during_a_stall_is_repeated),
        both_versions_tests(a_connection_is_not_reused_after_idle_timeout),
        all_transports_tests(a_response_that_arrived_during_a_stall_does_not_time_out),
        all_transports_tests(an_upload_that_the_kernel_is_delivering_is_progress),
        both_versions_tests(stall_timeout_may_exceed_the_default_of_a_channel),
        all_transports_tests(an_early_response_precedes_the_reset),
        all_transports_tests(an_early_response_waits_for_a_paused_call),
        all_transports_tests(an_upload_continues_after_an_early_success),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
