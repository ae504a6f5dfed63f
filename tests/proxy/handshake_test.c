/* Connects through a mock proxy, which is a raw socket that the test reads and writes. */
#include "proxy/tunnel.h"
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/socket_pair.h"
#include "support/test_connection.h"
#include <gyre/fiber_stream.h>
#include <gyre/testing.h>
#include <stdio.h>
#include <string.h>

#define BYTES(literal) ((gyre_http_text){literal, sizeof(literal) - 1})
#define SOCKS5_SUCCESS "\5\0\0\1\0\0\0\0\0\0"
#define HTTP_SUCCESS "HTTP/1.1 200 OK\r\n\r\n"
#define HTTP_REQUEST "CONNECT target.test:80 HTTP/1.1\r\nHost: target.test:80\r\n\r\n"

typedef struct {
    loop_fixture *fixture;
    plain_socket listener;
    test_connection connection; /* its `peer` is the mock proxy's end */
    gyre_future *connected;
} mock_proxy;

static mock_proxy mock;

static void close_connection() {
    if (mock.connected && !gyre_future_status(mock.connected))
        gyre_channel_abort(gyre_future_value(mock.connected), 0);
    gyre_future_release(mock.connected);
    mock.connected = nullptr;
    if (gyre_loop_state(mock.fixture->loop) != GYRE_TERMINATED) run_until_idle(mock.fixture);
    if (mock.connection.peer.fd >= 0) peer_close(&mock.connection.peer);
    mock.connection = (test_connection){.fixture = mock.fixture, .peer.fd = -1};
    advance_clock(mock.fixture, GYRE_SECONDS(11)); /* past the log's rate limit */
    mock.fixture->log.text[0] = '\0';
}

static int set_up_mock(void **state) {
    setup_loop_fixture(state);
    mock = (mock_proxy){.fixture = *state,
                        .listener = open_plain_socket("127.0.0.1:0", SOCK_STREAM),
                        .connection = {.fixture = *state, .peer.fd = -1}};
    start_manual_loop(mock.fixture, (gyre_loop_options){});
    return listen(mock.listener.fd, 1);
}

static int tear_down_mock(void **state) {
    close_connection();
    close(mock.listener.fd);
    return teardown_loop_fixture(state);
}

/* `url_prefix` precedes the mock's address. The proxy is freed while the connect is in progress. */
static int start_connect(const char *url_prefix, const char *target,
                         const gyre_channel_options *channel_options) {
    char url[512];
    gyre_proxy *proxy = nullptr;
    (void)snprintf(url, sizeof url, "%s%s", url_prefix, mock.listener.text);
    assert_ok(gyre_proxy_new(&(gyre_proxy_options){.url = url}, &proxy));
    const gyre_channel_options recorded = {.handler = &recording_handler, .arg = &mock.connection};
    int error = gyre_proxy_connect(
        proxy, &(gyre_client_options){.loop = mock.fixture->loop, .address = target},
        channel_options ? channel_options : &recorded, &mock.connected);
    gyre_proxy_free(proxy);
    return error;
}

static bool accept_connection() {
    peer_socket *peer = &mock.connection.peer;
    if (peer->fd < 0)
        peer->fd = accept4(mock.listener.fd, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    return peer->fd >= 0;
}

static void expect_request(gyre_http_text expected) {
    char request[1024];
    const peer_socket *peer = &mock.connection.peer;
    run_until(mock.fixture, accept_connection() && peer_is_readable(peer));
    ssize_t size = recv(peer->fd, request, sizeof request, 0);
    if (!expected.data) return;
    assert_int_equal(size, expected.size);
    assert_memory_equal(request, expected.data, expected.size);
}

static void send_reply(gyre_http_text reply) {
    assert_int_equal(peer_send_bytes(&mock.connection.peer, reply.data, reply.size), reply.size);
}

static void start_http_handshake(const gyre_channel_options *channel_options) {
    assert_ok(start_connect("", "target.test:80", channel_options));
    expect_request(BYTES(HTTP_REQUEST));
}

static bool has_client_closed() {
    ssize_t size = recv(mock.connection.peer.fd, (char[256]){}, 256, 0);
    return size == 0 || (size < 0 && errno == ECONNRESET);
}

static void assert_connect_fails(int error, const char *reason) {
    assert_status(run_until_complete(mock.fixture, mock.connected), error);
    if (!log_contains(&mock.fixture->log, reason)) fail_msg("%s", mock.fixture->log.text);
    run_until_idle(mock.fixture);
    if (accept_connection()) run_until(mock.fixture, has_client_closed());
    assert_false(mock.connection.closed); /* The recorder was never added. */
    close_connection();
}

static void socks5_sends_each_kind_of_target(void **) {
    const struct {
        const char *target;
        gyre_http_text request;
    } cases[] = {{"target.test:443", BYTES("\5\1\0\3\13target.test\1\xbb")},
                 {"192.0.2.1:80", BYTES("\5\1\0\1\xc0\0\2\1\0\x50")},
                 {"[100::2]:1", BYTES("\5\1\0\4\1\0\0\0\0\0\0\0\0\0\0\0\0\0\0\2\0\1")}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(start_connect("socks5://", cases[i].target, nullptr));
        expect_request(BYTES("\5\1\0"));
        send_reply(BYTES("\5\0"));
        expect_request(cases[i].request);
        assert_status(gyre_future_status(mock.connected), GYRE_EPENDING);
        send_reply(BYTES(SOCKS5_SUCCESS));
        assert_ok(run_until_complete(mock.fixture, mock.connected));
        assert_ok(gyre_channel_write(gyre_future_value(mock.connected), "ping", 4));
        expect_request(BYTES("ping"));
        close_connection();
    }
}

static void credentials_are_decoded_from_the_url_and_encoded_for_the_proxy(void **) {
    assert_ok(start_connect(" SOCKS5H://a%3Ab:p@%0D%0A@", "target.test:80", nullptr));
    expect_request(BYTES("\5\2\0\2"));
    send_reply(BYTES("\5\2"));
    expect_request(BYTES("\1\3a:b\4p@\r\n"));
    send_reply(BYTES("\1\1"));
    assert_connect_fails(-EACCES, "it rejected the username and password");
    static const char *const cases[][2] = {
        {"http://Aladdin:open%20sesame@", "QWxhZGRpbjpvcGVuIHNlc2FtZQ=="},
        {"test:123%C2%A3@", "dGVzdDoxMjPCow=="},
        {"a:%FF@", "YTr/"},
        {"a@", "YTo="}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char request[256];
        (void)snprintf(request, sizeof request,
                       "CONNECT [::1]:80 HTTP/1.1\r\nHost: [::1]:80\r\n"
                       "Proxy-Authorization: Basic %s\r\n\r\n",
                       cases[i][1]);
        assert_ok(start_connect(cases[i][0], "[::1]:80\r\n", nullptr));
        expect_request((gyre_http_text)GYRE_HTTP_TEXT(request));
        assert_ok(gyre_future_cancel(mock.connected));
        close_connection();
    }
}

static void each_failure_has_an_error_and_a_log_line_with_the_reply(void **) {
    const struct {
        const char *url_prefix;
        gyre_http_text reply;
        int error;
        const char *reason;
    } cases[] = {
        {"socks5://", BYTES("\5\xff"), -EACCES, "it requires authentication"},
        {"socks5://a:b@", BYTES("\5\xff"), -EACCES, "another authentication method"},
        {"socks5://", BYTES("\5\1"), GYRE_EMALFORMED, "method 1, which was not offered"},
        {"socks5://", BYTES(HTTP_SUCCESS), GYRE_EMALFORMED, "is not SOCKS5"},
        {"socks5://", BYTES("\5\0\5\2"), -EPERM, "replied 2 (connection not allowed by ruleset)"},
        {"socks5://", BYTES("\5\0\5\5"), -ECONNREFUSED, "replied 5 (connection refused)"},
        {"socks5://", BYTES("\5\0\5\x08"), -EAFNOSUPPORT, "replied 8"},
        {"socks5://", BYTES("\5\0\5\x09"), -ECONNABORTED, "replied 9 (unassigned)"},
        {"socks5://", BYTES("\5\0\5\0\0\2"), GYRE_EMALFORMED, "address type 2"},
        {"socks5://", BYTES("\5\0\5\0\0\1\0"), GYRE_ETRUNCATED, "closed the connection"},
        {"", BYTES("HTTP/1.1 407 Log in\r\nContent-Length: 9\r\n\r\n"), -EACCES, "407 Log in"},
        {"", BYTES("HTTP/1.1 403\r\n\r\n"), -EPERM, "target.test:80 through the proxy 127.0.0.1:"},
        {"", BYTES("HTTP/1.1 502 Bad Gateway\r\n\r\n"), -EHOSTUNREACH, "502 Bad Gateway"},
        {"", BYTES("HTTP/1.1 101 Switching\r\n\r\n"), -ECONNABORTED, "101 Switching"},
        {"", BYTES("HTTP/1.1 302 Found\r\n\r\n"), -ECONNABORTED, "302 Found"},
        {"", BYTES("\5\xff"), GYRE_EMALFORMED, "its response is invalid"},
        {"", BYTES("HTTP/1.1 200 OK\r\n"), GYRE_ETRUNCATED, "closed the connection"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_ok(start_connect(cases[i].url_prefix, "target.test:80", nullptr));
        expect_request((gyre_http_text){});
        send_reply(cases[i].reply);
        peer_shutdown_output(&mock.connection.peer);
        assert_connect_fails(cases[i].error, cases[i].reason);
    }
}

static void an_endless_response_reaches_a_limit(void **) {
    start_http_handshake(nullptr);
    for (int i = 0; i < 9; i++) send_reply(BYTES("HTTP/1.1 100 Continue\r\n\r\n"));
    assert_connect_fails(GYRE_EMALFORMED, "more than 8 interim responses");
    static char value[16 << 10];
    start_http_handshake(nullptr);
    send_reply(BYTES("HTTP/1.1 200 OK\r\nName: "));
    send_reply((gyre_http_text){memset(value, 'x', sizeof value), sizeof value});
    assert_connect_fails(GYRE_EMALFORMED, "the fields exceed");
}

static int add_tunnel(gyre_channel *channel, void *proxy) {
    gyre__tunnel_request request = {.proxy = proxy,
                                    .promise = new_promise(gyre_channel_loop(channel))};
    assert_ok(gyre_address_parse(&request.target, "target.test:80", nullptr));
    int error = gyre__tunnel_add_handler(channel, &request);
    gyre_promise_release(request.promise);
    return error;
}

static void early_bytes_arrive_however_the_replies_are_split(void **) {
    const struct {
        const char *url;
        gyre_http_text input;
    } cases[] = {
        {"socks5://proxy", BYTES("\5\0" SOCKS5_SUCCESS "early")},
        {"socks5://a:b@proxy", BYTES("\5\2\1\0\5\0\0\3\4name\0\1early")},
        {"socks5://a:b@proxy", BYTES("\5\2\5\0\5\0\0\4ghijklmnopqrstuv\0\1early")},
        {"proxy",
         BYTES("\r\nHTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200\nContent-Length: 3\n\nearly")},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_proxy *proxy = nullptr;
        gyre_split_report report;
        assert_ok(gyre_proxy_new(&(gyre_proxy_options){.url = cases[i].url}, &proxy));
        const gyre_test_options options = {.setup = add_tunnel, .arg = proxy, .join_reads = true};
        assert_true(gyre_test_splits(&options, cases[i].input.data, cases[i].input.size, &report) >=
                    0);
        assert_string_equal(report.difference, "");
        assert_string_equal(report.events, "active\nread early\ninput ended\n");
        gyre_proxy_free(proxy);
    }
}

static void add_recorder(void *arg, gyre_future *connected) {
    assert_ok(gyre_pipeline_insert(gyre_future_value(connected), GYRE_PLACE_LAST, nullptr,
                                   &recording_handler, arg, nullptr));
}

static int insert_recorder(gyre_channel *channel, void *arg) {
    return gyre_pipeline_insert(channel, GYRE_PLACE_FIRST, nullptr, &recording_handler, arg,
                                nullptr);
}

static void early_bytes_reach_a_handler_that_is_first_or_that_a_listener_adds(void **) {
    start_http_handshake(
        &(gyre_channel_options){.setup = insert_recorder, .arg = &mock.connection});
    send_reply(BYTES(HTTP_SUCCESS "early"));
    run_until(mock.fixture, mock.connection.reads);
    assert_string_equal(mock.connection.input, "early|");
    close_connection();
    start_http_handshake(&(gyre_channel_options){});
    assert_ok(gyre_future_listen(mock.connected, add_recorder, &mock.connection));
    send_reply(BYTES(HTTP_SUCCESS "early"));
    peer_reset(&mock.connection.peer);
    run_until(mock.fixture, mock.connection.closed);
    assert_string_equal(mock.connection.input, "early|");
}

static int pause_channel(gyre_channel *channel, void *) {
    gyre_channel_pause(channel);
    return 0;
}

static void a_pause_in_setup_delays_early_bytes(void **) {
    start_http_handshake(&(gyre_channel_options){
        .setup = pause_channel, .handler = &recording_handler, .arg = &mock.connection});
    send_reply(BYTES(HTTP_SUCCESS "early"));
    assert_ok(run_until_complete(mock.fixture, mock.connected));
    send_reply(BYTES("late"));
    run_until_idle(mock.fixture);
    assert_int_equal(mock.connection.reads, 0);
    gyre_channel_resume(gyre_future_value(mock.connected));
    run_until(mock.fixture, mock.connection.reads == 2);
    assert_string_equal(mock.connection.input, "early|late|");
}

static int read_greeting(void *greeting, gyre_value *) {
    gyre_stream *stream = nullptr;
    int error = gyre_fiber_await(mock.connected);
    if (!error) error = gyre_stream_new(gyre_future_value(mock.connected), &stream);
    if (!error) error = gyre_stream_read_exactly(stream, greeting, strlen("early"));
    gyre_stream_free(stream);
    return error;
}

static void early_bytes_reach_the_stream_of_a_fiber(void **) {
    char greeting[sizeof "early"] = {};
    gyre_future *fiber = nullptr;
    start_http_handshake(&(gyre_channel_options){.handler = &gyre_stream_placeholder});
    assert_ok(gyre_fiber_spawn(mock.fixture->loop, read_greeting, greeting, nullptr, &fiber));
    run_until_idle(mock.fixture);
    send_reply(BYTES(HTTP_SUCCESS "early"));
    peer_shutdown_output(&mock.connection.peer);
    assert_ok(run_until_complete(mock.fixture, fiber));
    assert_string_equal(greeting, "early");
    gyre_future_release(fiber);
}

static int return_argument_error(gyre_channel *, void *arg) {
    return *(int *)arg;
}

static int return_socket_error(int, void *arg) {
    return *(int *)arg;
}

static void errors_of_the_callbacks_and_of_the_socket_fail_the_connect(void **) {
    int error = -EDOM;
    start_http_handshake(&(gyre_channel_options){.setup = return_argument_error, .arg = &error});
    send_reply(BYTES(HTTP_SUCCESS));
    assert_connect_fails(error, "could not connect to target.test:80");
    start_http_handshake(nullptr);
    peer_reset(&mock.connection.peer);
    assert_connect_fails(-ECONNRESET, "Connection reset");
    assert_ok(start_connect(
        "", "target.test:80",
        &(gyre_channel_options){.prepare_socket = return_socket_error, .arg = &error}));
    assert_connect_fails(error, "it was not reached");
    assert_ok(shutdown(mock.listener.fd, SHUT_RDWR));
    assert_ok(start_connect("", "target.test:80", nullptr));
    assert_connect_fails(-ECONNREFUSED, "it was not reached: Connection refused");
}

static void a_slow_reply_does_not_extend_the_timeout(void **) {
    start_http_handshake(nullptr);
    advance_clock(mock.fixture, GYRE_MS(29999));
    send_reply(BYTES("HTTP/1.1 200"));
    run_until_idle(mock.fixture);
    assert_status(gyre_future_status(mock.connected), GYRE_EPENDING);
    advance_clock(mock.fixture, GYRE_MS(2));
    assert_connect_fails(-ETIMEDOUT, "it did not reply within the timeout");
}

static void a_reply_that_waits_for_a_stalled_loop_is_in_time(void **) {
    start_http_handshake(nullptr);
    send_reply(BYTES(HTTP_SUCCESS));
    mock.fixture->clock.now += GYRE_SECONDS(60);
    assert_ok(run_until_complete(mock.fixture, mock.connected));
}

static void a_cancel_closes_the_connection_without_setup(void **) {
    start_http_handshake(nullptr);
    send_reply(BYTES(HTTP_SUCCESS));
    assert_ok(gyre_future_cancel(mock.connected));
    assert_connect_fails(-ECANCELED, "");
    assert_ok(start_connect("", "target.test:80", nullptr));
    assert_ok(gyre_future_cancel(mock.connected));
    assert_connect_fails(-ECANCELED, "");
}

static void cancel_connect(void *, int, unsigned) {
    gyre_future_cancel(mock.connected);
}

/* The cancellation's listeners run after the turn's I/O, which includes the reply. Only epoll
 * dispatches watchers and channels in the order in which they became ready. */
static void a_cancel_in_the_same_turn_as_the_reply_prevents_setup(void **) {
    socket_pair pair;
    assert_ok(gyre_loop_switch_backend(mock.fixture->loop, GYRE_BACKEND_EPOLL, nullptr));
    start_http_handshake(nullptr);
    pair_watch(&pair, mock.fixture->loop, GYRE_READABLE, cancel_connect);
    run_until_idle(mock.fixture);
    pair_send(&pair);
    send_reply(BYTES(HTTP_SUCCESS));
    run_until_complete(mock.fixture, mock.connected);
    pair_close(&pair);
    assert_connect_fails(-ECANCELED, "");
}

static void a_drain_waits_for_the_handshake(void **) {
    start_http_handshake(nullptr);
    assert_ok(gyre_loop_shutdown(mock.fixture->loop, 0, GYRE_SECONDS(5), nullptr));
    advance_clock(mock.fixture, GYRE_SECONDS(4));
    send_reply(BYTES(HTTP_SUCCESS));
    assert_ok(run_until_complete(mock.fixture, mock.connected));
}

static void the_end_of_the_loop_cancels_the_handshake(void **) {
    start_http_handshake(nullptr);
    assert_ok(gyre_loop_shutdown(mock.fixture->loop, 0, GYRE_SECONDS(5), nullptr));
    advance_clock(mock.fixture, GYRE_SECONDS(6));
    assert_status(get_status_and_release(mock.connected), -ECANCELED);
    mock.connected = nullptr;
    assert_status(start_connect("", "target.test:80", nullptr), GYRE_ESHUTDOWN);
}

/* Returns true once the connect has failed, or the early bytes have arrived or cannot. */
static bool serve_handshake() {
    char request[256];
    if (accept_connection() && recv(mock.connection.peer.fd, request, sizeof request, 0) > 0)
        peer_send_bytes(&mock.connection.peer, "\5\2\1\0" SOCKS5_SUCCESS "early", 19);
    int status = gyre_future_status(mock.connected);
    return status ? status != GYRE_EPENDING : mock.connection.reads || mock.connection.closed;
}

static void each_allocation_can_fail(void **) {
    counting_allocator *heap = &mock.fixture->heap;
    for (long allocation_index = 1, failures = -1; failures != heap->failures; allocation_index++) {
        failures = heap->failures;
        assert_ok(gyre_loop_free(mock.fixture->loop));
        gyre_loop_run_once(start_manual_loop(mock.fixture, (gyre_loop_options){}), 0);
        heap->fail_in = allocation_index;
        int error = start_connect("socks5://a:b@", "target.test:80", nullptr);
        run_until(mock.fixture, error || serve_handshake());
        heap->fail_in = 0;
        if (!error) error = gyre_future_status(mock.connected);
        if (!error && !mock.connection.reads) error = mock.connection.error;
        assert_status(error, error && failures != heap->failures ? -ENOMEM : 0);
        accept_connection();
        close_connection();
    }
}

static void a_target_cannot_inject_anything(void **) {
    static const char *const targets[] = {"a\r\nInjected: 1\r\nb:80",
                                          "a b:80",
                                          "user@a:80",
                                          "a/b:80",
                                          "a",
                                          "a:0",
                                          ":80",
                                          "unix:/socket",
                                          "[fe80::1%1]:80",
                                          nullptr};
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        assert_status(start_connect("", targets[i], nullptr), GYRE_EADDRESS);
    assert_true(log_contains(&mock.fixture->log, "gyre_proxy_connect: address is \"a b:80\""));
    assert_status(start_connect("", "a:80", &(gyre_channel_options){.linger = -5}), -EINVAL);
    run_until_idle(mock.fixture);
    assert_false(accept_connection());
}

static void options_are_parsed_or_rejected(void **) {
    static const char *const valid[][2] = {{"socks5://host", "host:1080"},
                                           {"http://[::1]/\n", "[::1]:80"},
                                           {"a:b/c@host:3128/", "host:3128"}};
    gyre_proxy *proxy = nullptr;
    for (size_t i = 0; i < COUNT_OF(valid); i++) {
        const gyre_proxy_options options = {.url = valid[i][0], .username = "%zz"};
        assert_ok(gyre_proxy_new(&options, &proxy));
        assert_string_equal(proxy->address, valid[i][1]);
        assert_string_equal(proxy->username, "%zz");
        assert_string_equal(proxy->password, "");
        gyre_proxy_free(proxy);
    }
    static char long_text[1026];
    memset(long_text, 'x', sizeof long_text - 1);
    const gyre_proxy_options invalid[] = {
        {},
        {.url = ""},
        {.url = long_text},
        {.url = "https://host"},
        {.url = "socks4://host"},
        {.url = "http://host:1/path"},
        {.url = "http://host:0"},
        {.url = "http://a:%00@host"},
        {.url = "http://a:b%0D%0AInjected@host"},
        {.url = "http://host", .username = "a:b"},
        {.url = "http://host", .password = "b"},
        {.url = "http://host", .username = long_text},
        {.url = "socks5://host", .username = "a", .password = long_text + 1025 - 256},
    };
    for (size_t i = 0; i < COUNT_OF(invalid); i++)
        assert_status(gyre_proxy_new(&invalid[i], &proxy), -EINVAL);
}

#define mock_test(function) cmocka_unit_test_setup_teardown(function, set_up_mock, tear_down_mock)

int main() {
    const struct CMUnitTest tests[] = {
        mock_test(socks5_sends_each_kind_of_target),
        mock_test(credentials_are_decoded_from_the_url_and_encoded_for_the_proxy),
        mock_test(each_failure_has_an_error_and_a_log_line_with_the_reply),
        mock_test(an_endless_response_reaches_a_limit),
        mock_test(early_bytes_arrive_however_the_replies_are_split),
        mock_test(early_bytes_reach_a_handler_that_is_first_or_that_a_listener_adds),
        mock_test(a_pause_in_setup_delays_early_bytes),
        mock_test(early_bytes_reach_the_stream_of_a_fiber),
        mock_test(errors_of_the_callbacks_and_of_the_socket_fail_the_connect),
        mock_test(a_slow_reply_does_not_extend_the_timeout),
        mock_test(a_reply_that_waits_for_a_stalled_loop_is_in_time),
        mock_test(a_cancel_closes_the_connection_without_setup),
        mock_test(a_cancel_in_the_same_turn_as_the_reply_prevents_setup),
        mock_test(a_drain_waits_for_the_handshake),
        mock_test(the_end_of_the_loop_cancels_the_handshake),
        mock_test(each_allocation_can_fail),
        mock_test(a_target_cannot_inject_anything),
        mock_test(options_are_parsed_or_rejected),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
