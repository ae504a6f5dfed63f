/* The client's options, its connection pool, and its requirements on a connection. */
#include "http/client/client_fixture.h"

#define STREAM_HEAD STATUS_OK "Transfer-Encoding: chunked\r\n\r\n"

static void a_retry_uses_a_new_connection(void **) {
    gyre_future *first = start_get(), *second = start_get();
    server_connection *connections[] = {accept_connection(), accept_connection()};
    for (size_t i = 0; i < COUNT_OF(connections); i++) receive_head(connections[i]);
    send_text(connections[0], RESPONSE_OK);
    run_until(fixture.base, !gyre_future_status(first) || !gyre_future_status(second));
    gyre_future *retried = start_get();
    receive_head(connections[0]);
    /* The other connection becomes free while the retry waits. */
    close_connection(connections[0]);
    send_text(connections[1], RESPONSE_OK);
    send_text(accept_request(), RESPONSE_OK);
    assert_fetch_returns(retried, "ok");
    assert_fetch_returns(first, "ok");
    assert_fetch_returns(second, "ok");
}

/* Advances the clock by `seconds`, during which the server sends a byte of the body every 10 s. */
static void stream_body(server_connection *connection, int seconds) {
    for (; seconds > 0; seconds -= 10) {
        send_text(connection, "1\r\nx\r\n");
        run_until(fixture.base, !gyre_channel_has_unread_input(fixture.channel));
        advance_clock(fixture.base, GYRE_SECONDS(10));
    }
}

static void the_wait_for_a_connection_times_out_when_the_queue_stops(void **) {
    create_client((gyre_http_client_options){.max_connections = 1});
    gyre_future *first = start_get(), *second = start_get(), *third = start_get();
    server_connection *connection = accept_request();
    send_text(connection, STREAM_HEAD);
    stream_body(connection, 40);
    send_text(connection, "0\r\n\r\n");
    assert_fetch_returns(first, "xxxx");
    receive_head(connection);
    send_text(connection, STREAM_HEAD);
    stream_body(connection, 50);
    assert_status(gyre_future_status(third), GYRE_EPENDING);
    stream_body(connection, 20);
    assert_fetch_fails(third, GYRE_EPOOLTIMEOUT);
    send_text(connection, "0\r\n\r\n");
    assert_fetch_returns(second, "xxxxxxx");
}

static void pool_timeout_does_not_apply_while_connecting(void **) {
    create_client((gyre_http_client_options){.pool_timeout = GYRE_MS(1)});
    gyre_future *future = start_get();
    run_until(fixture.base, fixture.channel);
    advance_clock(fixture.base, GYRE_SECONDS(1));
    send_text(accept_request(), RESPONSE_OK);
    assert_fetch_returns(future, "ok");
}

static void https_without_tls_sends_nothing(void **) {
    (void)snprintf(fixture.url, sizeof fixture.url, "https://%s", fixture.listener.text);
    gyre_future *future = start_get();
    server_connection *connection = accept_connection();
    run_until(fixture.base, wait_for_events(connection->fd, POLLIN, 0));
    assert_int_equal(receive_bytes(connection, (char[1]){}, 1), 0);
    assert_fetch_fails(future, GYRE_ETLSREQUIRED);
    assert_true(log_contains(&fixture.base->log, "requires TLS"));
}

static int return_positive_code(gyre_channel *, const gyre_url *, void *) {
    return EIO;
}

static struct {
    gyre_context *context;
    gyre_buffer *data;
} delayed_read;

static void pass_delayed_read(void *, int) {
    gyre_context_pass_read(delayed_read.context, delayed_read.data);
    gyre_buffer_release(delayed_read.data);
}

static void delay_read(gyre_context *context, gyre_buffer *data) {
    delayed_read.context = context;
    delayed_read.data = gyre_buffer_keep(data);
    assert_ok(gyre_loop_submit(gyre_context_loop(context), pass_delayed_read, nullptr));
}

static int add_read_delay(gyre_channel *channel, const gyre_url *, void *) {
    static const gyre_handler handler = {.name = "delay", .read = delay_read};
    return gyre_pipeline_add(channel, &handler, nullptr);
}

/* No `read_complete` follows input that a handler passes on from a task or a timer. */
static void a_connection_is_reused_behind_a_handler_that_delays_input(void **) {
    create_client((gyre_http_client_options){.setup = add_read_delay, .max_connections = 1});
    server_connection *connection = open_pooled_connection();
    gyre_future *futures[] = {start_get(), start_get()};
    for (size_t i = 0; i < COUNT_OF(futures); i++) {
        receive_head(connection);
        send_text(connection, RESPONSE_OK);
        assert_fetch_returns(futures[i], "ok");
    }
}

static void a_positive_result_of_setup_is_an_error(void **) {
    create_client((gyre_http_client_options){.setup = return_positive_code});
    assert_fetch_fails(start_get(), -EINVAL);
}

static void an_invalid_option_is_rejected_and_logged(void **state) {
    static const struct {
        gyre_http_client_options options;
        const char *message;
    } cases[] = {
        {{.connect_timeout = GYRE_OFF}, "connect_timeout is -1; expected a value >= 1, 0"},
        {{.idle_timeout = -2},
         "idle_timeout is -2; expected a value >= 1, 0 for the default, or GYRE_OFF"},
        {{.stall_timeout = -2}, "stall_timeout is -2"},
        {{.pool_timeout = -2}, "pool_timeout is -2"},
        {{.max_connections = -2}, "max_connections is -2"},
        {{.limits.line = 11}, "limits.line is 11"},
        {{.limits.field_count = 1025}, "field_count is 1025; expected a value from 1 to 1024"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_http_client_options options = cases[i].options;
        options.loop = ((loop_fixture *)*state)->loop;
        assert_status(gyre_http_client_new(&options, &fixture.client), -EINVAL);
        assert_true(log_contains(&fixture.base->log, cases[i].message));
    }
    const gyre_http_request request = {.url = fixture.url, .timeout = -2};
    assert_status(gyre_http_fetch(fixture.client, &request, nullptr), -EINVAL);
}

static void off_removes_the_limit_on_connections(void **) {
    enum { CALL_COUNT = 20 }; /* above the default of 16 */
    create_client((gyre_http_client_options){.max_connections = GYRE_OFF});
    gyre_future *futures[CALL_COUNT];
    server_connection *connections[CALL_COUNT];
    for (size_t i = 0; i < CALL_COUNT; i++) {
        futures[i] = start_get();
        connections[i] = accept_request();
    }
    for (size_t i = 0; i < CALL_COUNT; i++) {
        send_text(connections[i], RESPONSE_OK);
        assert_fetch_returns(futures[i], "ok");
    }
}

static void off_removes_the_limit_on_waiting_calls(void **) {
    create_client((gyre_http_client_options){.max_connections = 1, .max_waiting = GYRE_OFF});
    for (size_t i = 0; i < 4200; i++) gyre_future_release(start_get()); /* The default is 4,096. */
    gyre_future *last = start_get();
    run_until_idle(fixture.base);
    assert_status(gyre_future_status(last), GYRE_EPENDING);
    gyre_future_release(last);
    gyre_loop_shutdown_now(fixture.base->loop);
}

static void a_client_does_not_keep_its_loop_running(void **) {
    gyre_loop *loop = nullptr;
    gyre_http_client *client = nullptr;
    assert_ok(gyre_loop_new(nullptr, &loop));
    assert_ok(gyre_http_client_new(&(gyre_http_client_options){.loop = loop}, &client));
    gyre_future *terminated = gyre_future_retain(gyre_loop_termination(loop));
    gyre_loop_release(loop);
    assert_ok(wait_and_release(terminated));
    assert_status(gyre_http_fetch(client, &(gyre_http_request){.url = fixture.url}, nullptr),
                  GYRE_ESHUTDOWN);
    gyre_http_client_free(client);
}

static void a_graceful_shutdown_lets_waiting_calls_finish(void **) {
    create_client((gyre_http_client_options){.max_connections = 1});
    gyre_future *first = start_get(), *second = start_get();
    server_connection *connection = accept_request();
    assert_ok(gyre_loop_shutdown(fixture.base->loop, 0, GYRE_SECONDS(10), nullptr));
    run_until_idle(fixture.base);
    send_text(connection, RESPONSE_OK);
    receive_head(connection);
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(first, "ok");
    assert_fetch_returns(second, "ok");
}

static void a_graceful_shutdown_waits_for_a_connection_that_opens_during_it(void **) {
    gyre_future *future = start_get();
    run_until(fixture.base, fixture.channel);
    assert_ok(gyre_loop_shutdown(fixture.base->loop, 0, GYRE_SECONDS(10), nullptr));
    run_until(fixture.base, gyre_channel_is_draining(fixture.channel));
    server_connection *connection = accept_request();
    run_until_idle(fixture.base);
    advance_clock(fixture.base, GYRE_SECONDS(5));
    assert_status(gyre_future_status(future), GYRE_EPENDING);
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(future, "ok");
}

static void a_graceful_shutdown_waits_for_a_paused_call(void **) {
    const call_record *record = start_call((gyre_http_request){});
    server_connection *connection = accept_request();
    gyre_http_call_pause(record->call);
    send_text(connection, "HTTP/1.1 204 No Content\r\n\r\n");
    assert_ok(shutdown(connection->fd, SHUT_WR));
    run_until_idle(fixture.base);
    assert_ok(gyre_loop_shutdown(fixture.base->loop, 0, GYRE_SECONDS(10), nullptr));
    run_until_idle(fixture.base);
    advance_clock(fixture.base, GYRE_SECONDS(5));
    assert_false(record->is_done);
    gyre_http_call_resume(record->call);
    assert_call_ends(record, 0, "204 []");
}

static int record_lookup(void *name, gyre_loop *, const char *host, gyre_address_kind,
                         gyre_future **) {
    (void)snprintf(name, 8, "%s", host);
    return GYRE_EHOSTNOTFOUND;
}

static void unix_is_a_host_name(void **) {
    static char name[8];
    create_client((gyre_http_client_options){.resolver = {record_lookup, name}});
    assert_fetch_fails(start_fetch((gyre_http_request){.url = "http://unix:8080/"}),
                       GYRE_EHOSTNOTFOUND);
    assert_string_equal(name, "unix");
}

static void a_zone_is_left_out_of_the_host_field(void **) {
    /* An IPv4-mapped address works on a machine without IPv6. */
    (void)snprintf(fixture.url, sizeof fixture.url, "[::ffff:127.0.0.1%%25lo]:%u",
                   gyre_address_port(&fixture.listener.address));
    gyre_future *future = start_get();
    server_connection *connection = accept_connection();
    assert_non_null(strstr(receive_head(connection), ": [::ffff:127.0.0.1]:"));
    send_text(connection, RESPONSE_OK);
    assert_fetch_returns(future, "ok");
}

static void the_log_names_a_host_that_is_not_ascii(void **) {
    const gyre_http_request request = {.url = "http://b\u00fccher.test/"};
    assert_status(gyre_http_fetch(fixture.client, &request, nullptr), GYRE_EADDRESS);
    assert_true(log_contains(&fixture.base->log, "Punycode (xn--): b\u00fccher.test"));
}

int main() {
    const struct CMUnitTest tests[] = {
        plaintext_test(a_retry_uses_a_new_connection),
        both_versions_tests(the_wait_for_a_connection_times_out_when_the_queue_stops),
        tls_test(pool_timeout_does_not_apply_while_connecting),
        http2_tls_test(pool_timeout_does_not_apply_while_connecting),
        plaintext_test(https_without_tls_sends_nothing),
        both_versions_tests(a_connection_is_reused_behind_a_handler_that_delays_input),
        both_versions_tests(a_positive_result_of_setup_is_an_error),
        plaintext_test(an_invalid_option_is_rejected_and_logged),
        both_versions_tests(off_removes_the_limit_on_connections),
        both_versions_tests(off_removes_the_limit_on_waiting_calls),
        plaintext_test(a_client_does_not_keep_its_loop_running),
        all_transports_tests(a_graceful_shutdown_lets_waiting_calls_finish),
        all_transports_tests(a_graceful_shutdown_waits_for_a_connection_that_opens_during_it),
        both_versions_tests(a_graceful_shutdown_waits_for_a_paused_call),
        both_versions_tests(unix_is_a_host_name),
        both_versions_tests(a_zone_is_left_out_of_the_host_field),
        plaintext_test(the_log_names_a_host_that_is_not_ascii),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
