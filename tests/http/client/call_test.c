/* The bytes that the HTTP/1.1 client exchanges with a listener that the test serves directly. */
#include "support/futures.h"
#include "support/peer_socket.h"
#include <gyre/http.h>
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define OK "HTTP/1.1 200 OK\r\n"
#define HI OK "Content-Length: 2\r\n\r\nhi"
#define HEAD(start, fields) start " HTTP/1.1\r\n" fields "Host: h\r\n\r\n"

static loop_fixture *fixture;
static gyre_http_client *client;
static int listener;
static peer_socket server_socket;
static char url[64];
static struct {
    char body[64];
    int done_count, error;
    bool writable;
} recorded;

static int set_up(void **state) {
    setup_loop_fixture(state);
    fixture = *state;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 8) ||
        getsockname(listener, (struct sockaddr *)&address, &size))
        return -1;
    snprintf(url, sizeof url, "127.0.0.1:%d/a b#c", ntohs(address.sin_port));
    server_socket.fd = -1;
    memset(&recorded, 0, sizeof recorded);
    return gyre_http_client_new(
        &(gyre_http_client_options){.loop = start_manual_loop(fixture, (gyre_loop_options){}),
                                    .max_connections = 1,
                                    .max_waiting = 2,
                                    .limits.body = 8},
        &client);
}

static int tear_down(void **state) {
    gyre_http_client_free(client);
    if (server_socket.fd >= 0) peer_close(&server_socket);
    close(listener);
    return teardown_loop_fixture(state);
}

static void accept_next_connection() {
    if (server_socket.fd >= 0) peer_close(&server_socket);
    server_socket = (peer_socket){};
    run_until(fixture, (server_socket.fd = accept4(listener, nullptr, nullptr,
                                                   SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0);
}

static gyre_http_request address_to_listener(gyre_http_request request) {
    static const gyre_http_field host[] = {GYRE_HTTP_FIELD("Host", "h")};
    request.url = url;
    if (!request.fields.count) request.fields = (gyre_http_fields)GYRE_HTTP_FIELDS(host);
    return request;
}

static gyre_future *start_fetch(const char *method) {
    gyre_future *future = nullptr;
    const gyre_http_request request = address_to_listener((gyre_http_request){.method = method});
    assert_ok(gyre_http_fetch(client, &request, &future));
    return future;
}

static void answer_get(const char *response) {
    peer_expect_text(fixture, &server_socket, HEAD("GET /a%20b", ""));
    peer_send_text(&server_socket, response);
}

static int wait_for_status(gyre_future *future) {
    run_until(fixture, gyre_future_status(future) != GYRE_EPENDING);
    return gyre_future_status(future);
}

static void assert_body(gyre_future *future, const char *body) {
    assert_ok(wait_for_status(future));
    assert_string_equal(((gyre_http_message *)gyre_future_value(future))->body.data, body);
    gyre_future_release(future);
}

static void assert_fails(gyre_future *future, int error) {
    wait_for_status(future);
    assert_status(get_status_and_release(future), error);
}

static void calls_run_in_order_on_one_connection(void **) {
    gyre_future *first = start_fetch(nullptr), *second = start_fetch("HEAD"),
                *third = start_fetch(nullptr);
    assert_fails(start_fetch(nullptr), GYRE_EQUEUEFULL);
    accept_next_connection();
    answer_get("HTTP/1.1 103 Early Hints\r\n\r\n" HI);
    peer_expect_text(fixture, &server_socket, HEAD("HEAD /a%20b", ""));
    peer_send_text(&server_socket, OK "Content-Length: 99\r\n\r\n");
    answer_get(OK "A: b\r\n c\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\nT: u\r\n\r\n");
    assert_ok(wait_for_status(third));
    const gyre_http_message *response = gyre_future_value(third);
    assert_true(gyre_http_is(gyre_http_find(response->fields, "a"), "b   c"));
    assert_true(gyre_http_is(gyre_http_find(response->trailers, "t"), "u"));
    assert_body(first, "hi");
    assert_body(second, "");
    assert_body(third, "x");
}

static void a_close_ends_only_a_body_without_a_length(void **) {
    static const struct {
        const char *response;
        int error;
    } cases[] = {{OK "\r\nall", 0},
                 {"", GYRE_ETRUNCATED},
                 {OK "Content-Length: 4\r\n\r\nall", GYRE_ETRUNCATED},
                 {OK "\r\n123456789", GYRE_EBODYTOOLARGE},
                 {OK "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", GYRE_EMALFORMED},
                 {"HTTP/1.1 101 \r\n\r\n", GYRE_EMALFORMED}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_future *future = start_fetch(nullptr);
        accept_next_connection();
        answer_get(cases[i].response);
        peer_close(&server_socket);
        cases[i].error ? assert_fails(future, cases[i].error) : assert_body(future, "all");
    }
}

static int add_limiter(gyre_channel *channel, const gyre_url *, void *added) {
    static const gyre_handler limiter = {.name = "limiter"};
    return gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, &limiter, nullptr, added);
}

static void the_pause_of_an_earlier_handler_is_no_stall(void **) {
    static gyre_context *earlier;
    gyre_http_client_free(client);
    assert_ok(gyre_http_client_new(
        &(gyre_http_client_options){.loop = fixture->loop, .setup = add_limiter, .arg = &earlier},
        &client));
    gyre_future *future = start_fetch(nullptr);
    accept_next_connection();
    peer_expect_text(fixture, &server_socket, HEAD("GET /a%20b", ""));
    gyre_context_pause(earlier);
    advance_clock(fixture, GYRE_SECONDS(61));
    advance_clock(fixture, GYRE_SECONDS(50));
    assert_status(gyre_future_status(future), GYRE_EPENDING);
    gyre_context_resume(earlier);
    run_until_idle(fixture);
    advance_clock(fixture, GYRE_SECONDS(59));
    assert_status(gyre_future_status(future), GYRE_EPENDING);
    advance_clock(fixture, GYRE_SECONDS(2));
    assert_fails(future, GYRE_EREADTIMEOUT);
}

static void a_cancellation_aborts_the_connection(void **) {
    gyre_future *future = start_fetch(nullptr);
    accept_next_connection();
    answer_get("");
    assert_ok(gyre_future_cancel(future));
    run_until(fixture, peer_read_to_eof(&server_socket));
    assert_fails(future, -ECANCELED);
}

static void bad_requests_are_refused_at_once(void **) {
    const gyre_http_request requests[] = {{.url = url, .method = "GET /\r\n"},
                                          {.url = url, .target = "/\r\nA: b"},
                                          {.url = url, .size = 1}};
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_status(gyre_http_fetch(client, &requests[i], nullptr), -EINVAL);
    char secure[80];
    snprintf(secure, sizeof secure, "https://%s", url);
    assert_status(gyre_http_fetch(client, &(gyre_http_request){.url = secure}, nullptr),
                  -EPROTONOSUPPORT);
}

static void record_bytes(gyre_context *, gyre_buffer *data) {
    strncat(recorded.body, (const char *)gyre_buffer_data(data), gyre_buffer_size(data));
}

static void record_and_pause(void *arg, gyre_http_call *call, gyre_buffer *data) {
    record_bytes(arg, data);
    gyre_http_call_pause(call);
}

static void record_writability(void *, gyre_http_call *, bool writable) {
    recorded.writable = writable;
}

static int accept_upgrade(void *arg, gyre_channel *channel, const gyre_http_message *response) {
    static const gyre_handler handler = {.read = record_bytes};
    return gyre_http_is(response->upgrade, "x") ? gyre_pipeline_add(channel, &handler, arg)
                                                : -EPROTO;
}

static void record_done(void *, int error) {
    recorded.done_count++;
    recorded.error = error;
}

static gyre_http_call *send_to_listener(gyre_http_request request) {
    static const gyre_http_receiver receiver = {.body = record_and_pause,
                                                .writability = record_writability,
                                                .upgrade = accept_upgrade,
                                                .done = record_done};
    gyre_http_call *call = nullptr;
    request = address_to_listener(request);
    assert_ok(gyre_http_send(client, &request, &receiver, nullptr, &call));
    accept_next_connection();
    return call;
}

static void bodies_stream_both_ways(void **) {
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Expect", "100-continue"),
                                             GYRE_HTTP_FIELD("Host", "h")};
    gyre_http_call *call = send_to_listener(
        (gyre_http_request){.method = "PUT", .streamed = true, .fields = GYRE_HTTP_FIELDS(fields)});
    peer_expect_text(fixture, &server_socket,
                     HEAD("PUT /a%20b", "Transfer-Encoding: chunked\r\nExpect: 100-continue\r\n"));
    assert_status(gyre_http_call_write(call, "up", 2), -EAGAIN);
    peer_send_text(&server_socket, "HTTP/1.1 100 Continue\r\n\r\n");
    run_until(fixture, recorded.writable);
    assert_ok(gyre_http_call_write(call, "up", 2));
    assert_ok(gyre_http_call_end(call, nullptr));
    peer_expect_text(fixture, &server_socket, "2\r\nup\r\n0\r\n\r\n");
    peer_send_text(&server_socket, OK "Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n");
    for (size_t size = 1; size <= 2; size++) {
        run_until(fixture, strlen(recorded.body) >= size);
        if (size == 1) peer_send_text(&server_socket, "1\r\nb\r\n0\r\n\r\n");
        advance_clock(fixture, GYRE_MINUTES(2));
        assert_int_equal(strlen(recorded.body), size);
        assert_int_equal(recorded.done_count, 0);
        gyre_http_call_resume(call);
    }
    run_until(fixture, recorded.done_count);
    assert_ok(recorded.error);
}

static void a_resume_does_not_prolong_the_wait_for_continue(void **) {
    static const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Expect", "100-continue"),
                                             GYRE_HTTP_FIELD("Host", "h")};
    gyre_http_call *call = send_to_listener((gyre_http_request){
        .method = "PUT", .streamed = true, .size = 1, .fields = GYRE_HTTP_FIELDS(fields)});
    peer_expect_text(fixture, &server_socket,
                     HEAD("PUT /a%20b", "Content-Length: 1\r\nExpect: 100-continue\r\n"));
    gyre_http_call_pause(call);
    gyre_http_call_resume(call);
    advance_clock(fixture, GYRE_SECONDS(1));
    assert_true(recorded.writable);
}

static int accept_tunnel(void *arg, gyre_channel *channel, const gyre_http_message *) {
    static const gyre_handler handler = {.read = record_bytes};
    return gyre_pipeline_add(channel, &handler, arg);
}

static void connect_names_its_target_as_the_host_and_opens_a_tunnel(void **) {
    static const gyre_http_receiver receiver = {.upgrade = accept_tunnel, .done = record_done};
    gyre_http_request request = {.url = url, .method = "CONNECT"};
    assert_status(gyre_http_send(client, &request, &receiver, nullptr, nullptr), -EINVAL);
    request.target = "far:1";
    assert_status(gyre_http_fetch(client, &request, nullptr), -EINVAL);
    assert_ok(gyre_http_send(client, &request, &receiver, nullptr, nullptr));
    accept_next_connection();
    peer_expect_text(fixture, &server_socket, "CONNECT far:1 HTTP/1.1\r\nHost: far:1\r\n\r\n");
    peer_send_text(&server_socket, OK "Content-Length: 2\r\n\r\nrest");
    run_until(fixture, recorded.done_count && strcmp(recorded.body, "rest") == 0);
    assert_ok(recorded.error);
}

static int fail_first_setup(gyre_channel *, const gyre_url *origin, void *arg) {
    return ++*(int *)arg == 1 && origin->port ? -EPERM : 0;
}

static void a_failed_setup_fails_one_call(void **) {
    static int setup_count;
    gyre_http_client_free(client);
    assert_ok(gyre_http_client_new(&(gyre_http_client_options){.loop = fixture->loop,
                                                               .setup = fail_first_setup,
                                                               .arg = &setup_count,
                                                               .max_connections = 1},
                                   &client));
    gyre_future *first = start_fetch(nullptr), *second = start_fetch(nullptr);
    accept_next_connection();
    assert_fails(first, -EPERM);
    accept_next_connection();
    answer_get(HI);
    assert_body(second, "hi");
    assert_int_equal(setup_count, 2);
}

static void an_upgrade_passes_on_the_bytes_after_the_response(void **) {
    send_to_listener((gyre_http_request){.upgrade = "x"});
    peer_expect_text(fixture, &server_socket,
                     HEAD("GET /a%20b", "Connection: Upgrade\r\nUpgrade: x\r\n"));
    peer_send_text(&server_socket,
                   "HTTP/1.1 101 \r\nConnection: upgrade\r\nUpgrade: x\r\n\r\nrest");
    run_until(fixture, recorded.done_count && strcmp(recorded.body, "rest") == 0);
    assert_ok(recorded.error);
}

/* Responds to any input on the newest connection. Returns true once `future` is complete. */
static bool serve_until_done(gyre_future *future) {
    char bytes[256];
    int fd = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0 && server_socket.fd >= 0) peer_close(&server_socket);
    if (fd >= 0) server_socket.fd = fd;
    if (server_socket.fd >= 0 && read(server_socket.fd, bytes, sizeof bytes) > 0)
        send(server_socket.fd, HI, strlen(HI), MSG_NOSIGNAL);
    return gyre_future_status(future) != GYRE_EPENDING;
}

static void any_allocation_may_fail(void **state) {
    for (long failing_allocation = 1;; failing_allocation++) {
        gyre_future *future = nullptr;
        fixture->heap.fail_in = failing_allocation;
        int error = gyre_http_fetch(client, &(gyre_http_request){.url = url}, &future);
        if (!error) {
            run_until(fixture, serve_until_done(future));
            error = get_status_and_release(future);
        }
        fixture->heap.fail_in = 0;
        if (error) assert_status(error, -ENOMEM);
        if (!fixture->heap.failures) return;
        assert_int_equal(tear_down(state), 0);
        assert_ok(set_up(state));
    }
}

#define client_test(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main() {
    const struct CMUnitTest tests[] = {
        client_test(calls_run_in_order_on_one_connection),
        client_test(a_close_ends_only_a_body_without_a_length),
        client_test(the_pause_of_an_earlier_handler_is_no_stall),
        client_test(a_cancellation_aborts_the_connection),
        client_test(bad_requests_are_refused_at_once),
        client_test(bodies_stream_both_ways),
        client_test(a_resume_does_not_prolong_the_wait_for_continue),
        client_test(connect_names_its_target_as_the_host_and_opens_a_tunnel),
        client_test(a_failed_setup_fails_one_call),
        client_test(an_upgrade_passes_on_the_bytes_after_the_response),
        client_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
