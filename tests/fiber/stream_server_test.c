/* gyre_stream_serve and gyre_stream_connect, with each other as the peer. */
#include "fiber/stream_fixture.h"
#include "support/certificates.h"
#include "support/plain_socket.h"
#include <gyre/fiber_http.h>
#include <gyre/tls.h>
#include <gyre/websocket.h>
#include <stdio.h>

static gyre_stream_service service;
static gyre_stream *served_stream; /* of the latest call of serve_commands */
static gyre_promise *job;          /* that the command `wait` awaits */
static int return_count, last_result;

static gyre_server *start_stream_server(void **state, gyre_stream_fn fn) {
    service = (gyre_stream_service){.serve = fn};
    served_stream = nullptr;
    return_count = 0;
    return start_server(*state, (gyre_server_options){},
                        (gyre_channel_options){.setup = gyre_stream_serve, .arg = &service});
}

/* Replies to each line with the line. */
static int serve_commands(void *, gyre_stream *stream) {
    char line[64];
    int error = 0;
    served_stream = stream;
    while (!error) {
        ssize_t length = gyre_stream_read_line(stream, line, sizeof line);
        error = length < 0 ? (int)length : 0;
        if (!error && !strcmp(line, "wait")) error = gyre_fiber_await(gyre_promise_future(job));
        if (!error) error = gyre_stream_write_format(stream, "%s\n", line);
        if (!error && !strcmp(line, "fail")) error = -EPROTO;
    }
    return_count++;
    return last_result = error;
}

static gyre_stream *connect_and_ping(gyre_server *server) {
    gyre_stream *client = connect_stream(server, nullptr);
    write_text(client, "ping\n");
    expect_line(client, "ping");
    return client;
}

static int write_megabyte(void *stream, gyre_value *) {
    int error = write_stream_pattern(stream, 1 << 20);
    return error ? error : gyre_stream_end_output(stream);
}

static void assert_echoes_megabyte(gyre_stream *client) {
    gyre_future *writer = spawn_test_fiber(write_megabyte, client);
    expect_stream_pattern(client, 1 << 20);
    expect_remainder(client, "");
    assert_ok(gyre_fiber_await_take(writer, nullptr));
    assert_ok(gyre_stream_close(client));
    gyre_stream_free(client);
}

static int run_small_client(void *server, gyre_value *) {
    char text[32];
    gyre_stream *client = connect_stream(server, nullptr);
    (void)snprintf(text, sizeof text, "%p", (void *)client);
    write_text(client, text);
    assert_ok(gyre_stream_end_output(client));
    expect_remainder(client, text);
    gyre_stream_free(client);
    return 0;
}

static void many_connections_each_get_their_own_data(void **state) {
    gyre_server *server = start_stream_server(state, echo_stream);
    GYRE_SCOPE(scope, TEST_TIMEOUT);
    for (int i = 0; i < TSAN_SCALED(300); i++)
        gyre_scope_spawn(&scope, run_small_client, server, nullptr, nullptr);
    assert_echoes_megabyte(connect_stream(server, nullptr));
    assert_ok(gyre_scope_end(&scope, 0));
    stop_server(server);
    assert_string_equal(((loop_fixture *)*state)->log.text, "");
}

static void warm_reads_and_writes_allocate_nothing(void **state) {
    loop_fixture *fixture = *state;
    gyre_server *server = start_stream_server(state, echo_stream);
    gyre_stream *client = connect_stream(server, nullptr);
    for (allocation_streak streak = {}; needs_another_round(&streak, &fixture->heap);) {
        write_text(client, "one\ntwo\n");
        expect_line(client, "one");
        assert_ok(gyre_fiber_yield());
        expect_line(client, "two");
    }
    gyre_stream_free(client);
    stop_server(server);
}

static void a_failure_is_logged_and_its_output_is_sent(void **state) {
    gyre_server *server = start_stream_server(state, serve_commands);
    gyre_stream *client = connect_stream(server, nullptr);
    write_text(client, "fail\nignored\n");
    expect_remainder(client, "fail\n");
    assert_true(log_contains(&((loop_fixture *)*state)->log, gyre_strerror(-EPROTO)));
    gyre_stream_free(client);

    service.read_timeout = GYRE_MS(2);
    client = connect_stream(server, nullptr);
    expect_remainder(client, "");
    assert_status(last_result, GYRE_EREADTIMEOUT);
    gyre_stream_free(client);

    service.read_timeout = -3;
    peer_socket refused_client = connect_to(server);
    yield_until(peer_read_to_eof(&refused_client));
    assert_true(log_contains(&((loop_fixture *)*state)->log, "read_timeout is -3"));
    peer_close(&refused_client);
    stop_server(server);
}

static void a_drain_closes_idle_connections_and_finishes_requests(void **state) {
    gyre_server *server = start_stream_server(state, serve_commands);
    assert_ok(gyre_promise_new(gyre_loop_current(), &job));
    gyre_stream *idle = connect_and_ping(server), *busy = connect_and_ping(server);
    write_text(busy, "wait\nqueued\n");
    yield_until(served_stream->input.byte_count);
    gyre_stream *partial = connect_and_ping(server);
    write_text(partial, "par");
    yield_until(served_stream->input.byte_count);
    served_stream = nullptr;
    gyre_stream *newest = connect_stream(server, nullptr);
    yield_until(served_stream);

    gyre_server_drain(server, TEST_TIMEOUT);
    write_text(newest, "first\n");
    expect_remainder(idle, "");
    yield_until(return_count); /* A client may see the EOF before the server's fiber has run. */
    assert_status(last_result, GYRE_ECLOSED);
    expect_remainder(newest, "first\n");
    write_text(partial, "tial\nsecond partial line");
    expect_remainder(partial, "partial\n");
    assert_ok(gyre_promise_succeed(job, nullptr, nullptr));
    expect_remainder(busy, "wait\nqueued\n");
    yield_until(return_count == 4);
    gyre_stream *clients[] = {idle, busy, partial, newest};
    for (size_t i = 0; i < COUNT_OF(clients); i++) gyre_stream_free(clients[i]);
    gyre_promise_release(job);
    stop_server(server);
}

static void the_timeout_of_a_drain_cancels_the_fiber(void **state) {
    gyre_server *server = start_stream_server(state, serve_commands);
    assert_ok(gyre_promise_new(gyre_loop_current(), &job));
    gyre_stream *client = connect_and_ping(server);
    write_text(client, "wait\n");
    yield_until(!served_stream->reader);
    gyre_server_drain(server, GYRE_MS(1));
    assert_read_status(gyre_stream_read(client, (char[1]){}, 1), -ECONNRESET);
    yield_until(return_count);
    assert_status(last_result, -ECANCELED);
    assert_int_equal(get_server_stats(server).cut_off, 1);
    gyre_stream_free(client);
    gyre_promise_release(job);
    gyre_server_free(server);
}

static void a_fiber_is_cancelled_some_time_after_a_reset(void **state) {
    gyre_server *server = start_stream_server(state, serve_commands);
    assert_ok(gyre_promise_new(gyre_loop_current(), &job));
    service.cancel_delay = GYRE_MS(2);
    gyre_stream *client = connect_and_ping(server);
    write_text(client, "wait\n");
    yield_until(!served_stream->reader);
    gyre_channel_abort(client->channel, 0);
    yield_until(return_count);
    assert_status(last_result, -ECANCELED);
    gyre_stream_free(client);
    gyre_promise_release(job);
    stop_server(server);
}

/* Takes 3 s for each line, in total more than the default `cancel_delay`. */
static int process_lines_slowly(void *line_count, gyre_stream *stream) {
    char line[8];
    while (gyre_stream_read_line(stream, line, sizeof line) >= 0 &&
           !gyre_fiber_sleep(GYRE_SECONDS(3)))
        ++*(int *)line_count;
    last_result = gyre_fiber_sleep(GYRE_HOURS(1));
    return_count++;
    return last_result;
}

static void reads_after_a_failure_postpone_the_cancellation(void **) {
    int line_count = 0;
    peer_socket peer = {};
    gyre_channel *channel = nullptr;
    service = (gyre_stream_service){.serve = process_lines_slowly, .arg = &line_count};
    return_count = 0;
    assert_ok(gyre_channel_adopt(
        gyre_loop_current(), peer_create_pair(&peer, true),
        &(gyre_channel_options){.setup = gyre_stream_serve, .arg = &service}, &channel));
    assert_int_equal(send(peer.fd, "1\n2\n3\n4\n5\n6\n7\n8\n", 16, 0), 16);
    while (!line_count) assert_ok(gyre_fiber_sleep(GYRE_MS(100)));
    gyre_channel_abort(channel, -ECONNRESET);
    while (!return_count) assert_ok(gyre_fiber_sleep(GYRE_SECONDS(1)));
    assert_int_equal(line_count, 8);
    assert_status(last_result, -ECANCELED);
    gyre_channel_release(channel);
    peer_close(&peer);
}

/* On another thread than the test's, so it must not assert. */
static int ping_during_shutdown(void *address, gyre_value *) {
    gyre_stream *stream = nullptr;
    int error = gyre_stream_connect(&(gyre_client_options){.address = address}, nullptr, &stream);
    if (!error) error = gyre_loop_shutdown(gyre_loop_current(), 0, GYRE_HOURS(1), nullptr);
    while (!error && !gyre_channel_is_draining(stream->channel)) error = gyre_fiber_yield();
    if (!error) error = gyre_fiber_sleep(GYRE_MS(1));
    if (!error) error = gyre_stream_write(stream, "x", 1);
    if (!error) error = gyre_stream_read_exactly(stream, (char[1]){}, 1);
    gyre_stream_free(stream);
    return error;
}

static int sleep_during_shutdown(void *address, gyre_value *) {
    gyre_stream *stream = nullptr;
    int error = gyre_stream_connect(&(gyre_client_options){.address = address}, nullptr, &stream);
    if (!error) error = gyre_loop_shutdown(gyre_loop_current(), 0, GYRE_HOURS(1), nullptr);
    if (!error) error = gyre_fiber_sleep(GYRE_FOREVER);
    gyre_stream_free(stream);
    return error;
}

static void a_shutdown_waits_only_for_the_stream_of_a_foreground_fiber(void **state) {
    gyre_server *server = start_stream_server(state, echo_stream);
    char address[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address_format(gyre_server_address(server), address);
    for (int is_background = 0; is_background < 2; is_background++) {
        gyre_loop *loop = nullptr;
        gyre_future *client = nullptr;
        assert_ok(gyre_loop_new(nullptr, &loop));
        assert_ok(gyre_fiber_spawn(
            loop, is_background ? sleep_during_shutdown : ping_during_shutdown, address,
            &(gyre_fiber_options){.is_background = is_background}, &client));
        assert_status(gyre_fiber_await_take(client, nullptr), is_background ? -ECANCELED : 0);
        assert_ok(gyre_fiber_await(gyre_loop_termination(loop)));
        gyre_loop_release(loop);
    }
    stop_server(server);
}

static int connect_to_address(void *address, gyre_value *) {
    gyre_stream *stream = nullptr;
    int error = gyre_stream_connect(&(gyre_client_options){.address = address}, nullptr, &stream);
    gyre_stream_free(stream);
    return error;
}

static int record_argument(int, void *arg) {
    ++*(int *)arg;
    return 0;
}

static int fail_setup(gyre_channel *, void *arg) {
    ++*(int *)arg;
    return -EPROTO;
}

static void connect_reports_each_failure(void **) {
    plain_socket listener = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    assert_status(connect_to_address(listener.text, nullptr), -ECONNREFUSED);
    assert_status(connect_to_address("no address", nullptr), GYRE_EADDRESS);
    assert_ok(listen(listener.fd, 1));
    int call_count = 0;
    gyre_stream *stream = nullptr;
    const gyre_channel_options options = {
        .setup = fail_setup, .prepare_socket = record_argument, .arg = &call_count};
    assert_status(
        gyre_stream_connect(&(gyre_client_options){.address = listener.text}, &options, &stream),
        -EPROTO);
    assert_null(stream);
    assert_int_equal(call_count, 2);
    close(listener.fd);
}

static gyre_tls *server_tls, *client_tls;

static int set_up_tls_server(gyre_channel *channel, void *) {
    int error = gyre_tls_add(channel, server_tls, nullptr);
    return error ? error : gyre_stream_serve(channel, &(gyre_stream_service){.serve = echo_stream});
}

static int set_up_tls_client(gyre_channel *channel, void *host) {
    return gyre_tls_add(channel, client_tls, host);
}

static int connect_with_tls(const char *address, char *host) {
    gyre_stream *stream = nullptr;
    int error = gyre_stream_connect(
        &(gyre_client_options){.address = address},
        &(gyre_channel_options){.setup = set_up_tls_client, .arg = host}, &stream);
    assert_null(stream);
    return error;
}

static int connect_to_silent_server(void *address, gyre_value *) {
    return connect_with_tls(address, "localhost");
}

static void streams_work_behind_tls(void **state) {
    test_certificate authority = create_certificate((certificate_request){.subject = "CA"});
    test_certificate leaf = create_certificate(
        (certificate_request){.subject = "leaf", .names = "DNS:localhost", .issuer = &authority});
    const gyre_tls_identity identity = {.certificate_pem = leaf.certificate, .key_pem = leaf.key};
    assert_ok(gyre_tls_server_new(&(gyre_tls_options){.identity = identity}, &server_tls));
    assert_ok(
        gyre_tls_client_new(&(gyre_tls_options){.ca_pem = authority.certificate}, &client_tls));
    gyre_server *server = start_server(*state, (gyre_server_options){},
                                       (gyre_channel_options){.setup = set_up_tls_server});
    assert_echoes_megabyte(connect_stream(
        server, &(gyre_channel_options){
                    .setup = set_up_tls_client, .arg = "localhost", .write_limit = 256 << 10}));

    char address[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address_format(gyre_server_address(server), address);
    assert_status(connect_with_tls(address, "other.example"), GYRE_ECERTNAME);
    stop_server(server);

    /* An interruption during the handshake closes the connection. */
    plain_socket listener = open_plain_socket("127.0.0.1:0", SOCK_STREAM);
    assert_ok(listen(listener.fd, 1));
    gyre_future *client = spawn_test_fiber(connect_to_silent_server, listener.text);
    peer_socket accepted = {};
    yield_until((accepted.fd = accept4(listener.fd, nullptr, nullptr, SOCK_NONBLOCK)) >= 0);
    yield_until(peer_is_readable(&accepted));
    assert_ok(gyre_future_cancel(client));
    gyre_future_release(client);
    yield_until(recv(accepted.fd, (char[512]){}, 512, 0) < 0 && errno == ECONNRESET);
    peer_close(&accepted);
    close(listener.fd);
    gyre_tls_release(server_tls);
    gyre_tls_release(client_tls);
}

static int serve_websocket(void *, gyre_http_exchange *exchange, const gyre_http_message *request,
                           gyre_stream *) {
    gyre_stream *stream = nullptr;
    int error = gyre_websocket_accept(exchange, request, nullptr);
    if (!error) error = gyre_stream_new(gyre_http_exchange_channel(exchange), &stream);
    if (!error) error = gyre_stream_write_format(stream, "greeting\n");
    if (!error) error = echo_stream(nullptr, stream);
    gyre_stream_free(stream);
    return_count++;
    return error;
}

static void spawn_websocket_fiber(void *, gyre_http_exchange *exchange,
                                  const gyre_http_message *request) {
    assert_ok(gyre_http_spawn_fiber(exchange, request, serve_websocket, nullptr, nullptr));
}

static void streams_carry_websocket_messages(void **state) {
    static gyre_http_service http_service = {.head = spawn_websocket_fiber};
    gyre_server *server =
        start_server(*state, (gyre_server_options){},
                     (gyre_channel_options){.setup = gyre_http_serve, .arg = &http_service});
    return_count = 0;
    char url[64];
    (void)snprintf(url, sizeof url, "ws://127.0.0.1:%d/",
                   gyre_address_port(gyre_server_address(server)));
    gyre_http_client *client = nullptr;
    gyre_future *connected = nullptr;
    void *channel = nullptr;
    gyre_stream *stream = nullptr;
    assert_ok(
        gyre_http_client_new(&(gyre_http_client_options){.loop = gyre_loop_current()}, &client));
    assert_ok(gyre_websocket_connect(
        client, url, &(gyre_websocket_options){.handler = &gyre_stream_placeholder}, &connected));
    assert_ok(gyre_fiber_await_take(connected, &channel));
    assert_ok(gyre_fiber_sleep(GYRE_MS(1))); /* The placeholder keeps the greeting meanwhile. */
    assert_ok(gyre_stream_new(channel, &stream));
    gyre_channel_release(channel);

    gyre_message message = {&gyre_websocket_text_type, gyre_buffer_format(nullptr, "text")};
    assert_ok(gyre_stream_write_message(stream, message));
    assert_read_status(gyre_stream_read(stream, url, 1), -ENOMSG);
    const gyre_message_type *expected_types[] = {&gyre_websocket_binary_type,
                                                 &gyre_websocket_text_type};
    for (size_t i = 0; i < COUNT_OF(expected_types); i++) {
        assert_ok(gyre_stream_read_message(stream, &message));
        assert_ptr_equal(message.type, expected_types[i]);
        assert_memory_equal(gyre_buffer_data(message.data), i ? "text" : "gree", 4);
        gyre_message_destroy(message);
    }
    assert_ok(gyre_stream_close(stream));
    gyre_stream_free(stream);
    yield_until(return_count);
    gyre_http_client_free(client);
    stop_server(server);
    assert_string_equal(((loop_fixture *)*state)->log.text, "");
}

int main() {
    const struct CMUnitTest tests[] = {
        fiber_test(many_connections_each_get_their_own_data),
        fiber_test(warm_reads_and_writes_allocate_nothing),
        fiber_test(a_failure_is_logged_and_its_output_is_sent),
        fiber_test(a_drain_closes_idle_connections_and_finishes_requests),
        fiber_test(the_timeout_of_a_drain_cancels_the_fiber),
        fiber_test(a_fiber_is_cancelled_some_time_after_a_reset),
        virtual_time_fiber_test(reads_after_a_failure_postpone_the_cancellation),
        fiber_test(a_shutdown_waits_only_for_the_stream_of_a_foreground_fiber),
        fiber_test(connect_reports_each_failure),
        fiber_test(streams_work_behind_tls),
        fiber_test(streams_carry_websocket_messages),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
