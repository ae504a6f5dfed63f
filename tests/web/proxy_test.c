/* The reverse proxy between a raw HTTP/1.1 client and a raw upstream, on a fake clock. */
#include "web/proxy/balancer.h"
#include "web/proxy/event_scanner.h"
#include "web/proxy/rewrite.h"
#include "web/proxy/tunnel.h"
#include "web/proxy_fixture.h"
#include <gyre/fiber.h>

#define GET "GET / HTTP/1.1\r\nHost: a\r\n\r\n"
#define POST_HEAD "POST / HTTP/1.1\r\nHost: a\r\n"
#define CHUNKED "Transfer-Encoding: chunked\r\n"
#define FORWARDED "X-Forwarded-For: 127.0.0.1\r\nX-Forwarded-Host: a\r\nX-Forwarded-Proto: http\r\n"
#define UPGRADE "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n"
#define SWITCHING "HTTP/1.1 101 Switching Protocols\r\n"

static void hop_by_hop_and_forged_fields_are_removed(void **) {
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client,
              "GET /a/../%2F? HTTP/1.1\r\nHost: a\r\nConnection: X-A, Host, X-Forwarded-For\r\n"
              "x-a: 1\r\nKeep-Alive: 1\r\nTE: gzip\r\nProxy: b\r\nProxy-Authorization: c\r\n"
              "Forwarded: for=b\r\nX-Forwarded-For: b\r\nX_Forwarded_Proto: b\r\nX-Real-IP: b\r\n"
              "X-Forwarded-Port: 1\r\nConnection: upgrade\r\nUpgrade: h2c\r\nHTTP2-Settings: A\r\n"
              "Transfer_Encoding: chunked\r\nKept: 1\r\n\r\n");
    server_connection *upstream = accept_connection();
    expect_text(upstream, "GET /a/../%2F? HTTP/1.1\r\nHost: a\r\nKept: 1\r\n" FORWARDED "\r\n");
    send_text(upstream, STATUS_OK "Date: d\r\nConnection: B\r\nb: 1\r\nKeep-Alive: 1\r\n"
                                  "Upgrade: h2\r\nSet-Cookie: 1\r\nSet-Cookie: 2\r\n"
                                  "Content-Length: 2\r\n\r\nok");
    expect_text(gateway.client, STATUS_OK "Content-Length: 2\r\nDate: d\r\nSet-Cookie: 1\r\n"
                                          "Set-Cookie: 2\r\n\r\nok");
}

static void more_than_32_connection_options_are_refused(void **) {
#define OPTIONS_32 "Connection: a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s,t,u,v,w,x,y,z,0,1,2,3,4,5\r\n"
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, POST_HEAD OPTIONS_32 "\r\n");
    send_text(accept_request(), STATUS_OK OPTIONS_32 UPGRADE);
    assert_int_equal(receive_status(gateway.client), 502);
    expect_text(gateway.client, "Bad Gateway\n");
    send_text(gateway.client, POST_HEAD OPTIONS_32 UPGRADE);
    assert_int_equal(receive_status(gateway.client), 431);
}

static void trusted_forwarding_fields_are_extended(void **) {
    start_gateway((gyre_web_proxy_options){.trust_forwarded = true});
    send_text(gateway.client, "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: b\r\n"
                              "X-Forwarded-Proto: https\r\nX_Forwarded_For: forged\r\n"
                              "X-Forwarded-For: c\r\n\r\n");
    expect_text(accept_connection(),
                "GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-Proto: https\r\n"
                "X-Forwarded-For: b, c, 127.0.0.1\r\nX-Forwarded-Host: a\r\n\r\n");
}

static void a_route_maps_paths_and_locations(void **) {
    char text[512];
    (void)snprintf(text, sizeof text, "%s/v1/", fixture.url);
    assert_ok(gyre_web_router_new(nullptr, &gateway.router));
    gyre_web_add_proxy(gateway.router, "/api/{...}",
                       &(gyre_web_proxy_options){.upstream = text,
                                                 .strip_prefix = "/api/",
                                                 .host = GYRE_WEB_PROXY_HOST_UPSTREAM});
    assert_ok(gyre_web_router_build(gateway.router, &gateway.service));
    start_service();
    send_text(gateway.client, "GET http://a/api/b?c HTTP/1.1\r\nHost: other\r\n\r\n");
    server_connection *upstream = accept_connection();
    (void)snprintf(text, sizeof text, "GET /v1/b?c HTTP/1.1\r\nHost: %s\r\n" FORWARDED "\r\n",
                   fixture.listener.text);
    expect_text(upstream, text);
    (void)snprintf(text, sizeof text,
                   "HTTP/1.1 302 Found\r\nContent-Length: 0\r\nLocation: %s/v1/d?e\r\n\r\n",
                   fixture.url);
    send_text(upstream, text);
    assert_non_null(strstr(receive_head(gateway.client), "\r\nLocation: /api/d?e\r\n"));
    send_text(gateway.client, "GET /api/..;/admin HTTP/1.1\r\nHost: a\r\n\r\n");
    assert_int_equal(receive_status(gateway.client), 400);
}

static void parent_segments_are_found_in_any_spelling(void **) {
    const char *parents[] = {"/..", "/a/../b", "/%2e%2E/", "/.%2e%2fb", "/a\\..\\b", "/..;a/b"};
    const char *others[] = {"/", "/./a", "/...", "/a..", "/..a/", "/%2e%2", "/%00.."};
    for (size_t i = 0; i < COUNT_OF(parents); i++)
        assert_true(gyre__web_has_parent_segment((gyre_http_text)GYRE_HTTP_TEXT(parents[i])));
    for (size_t i = 0; i < COUNT_OF(others); i++)
        assert_false(gyre__web_has_parent_segment((gyre_http_text)GYRE_HTTP_TEXT(others[i])));
}

static void forward_as_user(void *proxy, gyre_http_exchange *exchange,
                            const gyre_http_message *request) {
    const gyre_http_field items[] = {GYRE_HTTP_FIELD("X-User", "alice"),
                                     GYRE_HTTP_FIELD("Cookie", "")};
    gyre_web_proxy_forward(proxy, exchange, request, &(gyre_http_fields)GYRE_HTTP_FIELDS(items));
}

static void a_complete_request_is_forwarded_with_replaced_fields(void **) {
    gateway.service.request = forward_as_user;
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, POST_HEAD CHUNKED "Connection: X-User\r\nx_user: root\r\n"
                                                "Cookie: a\r\n\r\n1\r\nb\r\n0\r\n\r\n");
    server_connection *upstream = accept_connection();
    expect_text(upstream, "POST / HTTP/1.1\r\nContent-Length: 1\r\nHost: a\r\n" FORWARDED
                          "X-User: alice\r\n\r\nb");
    answer_request(upstream, gateway.client);
    send_text(gateway.client, POST_HEAD CHUNKED "\r\n1\r\nb\r\n0\r\nX-User: root\r\nC: d\r\n\r\n");
    receive_head(upstream);
    expect_text(upstream, "1\r\nb\r\n0\r\nC: d\r\n\r\n");
    answer_request(upstream, gateway.client);
}

static void both_bodies_stream_at_once_with_trailers(void **) {
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, POST_HEAD CHUNKED "\r\n1\r\na\r\n");
    server_connection *upstream = accept_request();
    expect_text(upstream, "1\r\na\r\n");
    send_text(upstream, "HTTP/1.1 103 Early Hints\r\nLink: b\r\n\r\n");
    expect_text(gateway.client, "HTTP/1.1 103 Early Hints\r\nLink: b\r\n\r\n");
    send_text(upstream, STATUS_OK CHUNKED "\r\n1\r\nc\r\n");
    assert_int_equal(receive_status(gateway.client), 200);
    expect_text(gateway.client, "1\r\nc\r\n");
    send_text(gateway.client, "1\r\nd\r\n0\r\nX-Forwarded-For: e\r\nF: g\r\n\r\n");
    expect_text(upstream, "1\r\nd\r\n0\r\nF: g\r\n\r\n");
    send_text(upstream, "0\r\nH: i\r\n\r\n");
    expect_text(gateway.client, "0\r\nH: i\r\n\r\n");
}

static void the_upstream_decides_on_an_expectation(void **) {
    const char *request = POST_HEAD "Expect: 100-continue\r\nContent-Length: 1\r\n\r\n";
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, request);
    server_connection *upstream = accept_connection();
    assert_non_null(strstr(receive_head(upstream), "Expect: 100-continue"));
    run_until_idle(fixture.base);
    assert_false(wait_for_events(gateway.client->fd, POLLIN, 0));
    send_text(upstream, "HTTP/1.1 100 Continue\r\n\r\n");
    assert_int_equal(receive_status(gateway.client), 100);
    send_text(gateway.client, "a");
    expect_text(upstream, "a");
    answer_request(upstream, gateway.client);
    send_text(gateway.client, request);
    receive_head(upstream);
    send_text(upstream, "HTTP/1.1 401 Unauthorized\r\nContent-Length: 2\r\n\r\nno");
    assert_int_equal(receive_status(gateway.client), 401);
    expect_text(gateway.client, "no");
}

static void bodiless_responses_keep_both_connections(void **) {
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n"
                              "HEAD / HTTP/1.1\r\nHost: a\r\n\r\n" GET GET);
    server_connection *upstream = accept_request();
    send_text(upstream, STATUS_OK "Content-Length: 7\r\n\r\n");
    assert_non_null(strstr(receive_head(gateway.client), "Content-Length: 7\r\n"));
    receive_head(upstream);
    send_text(upstream, STATUS_OK CHUNKED "\r\n");
    assert_null(strstr(receive_head(gateway.client), "Content-Length"));
    receive_head(upstream);
    send_text(upstream, "HTTP/1.1 304 Not Modified\r\nContent-Length: 7\r\n\r\n");
    assert_int_equal(receive_status(gateway.client), 304);
    receive_head(upstream);
    answer_request(upstream, gateway.client);
}

static void invalid_responses_become_502(void **) {
    const char *responses[] = {"", "garbage\r\n\r\n", STATUS_OK CHUNKED "Content-Length: 1\r\n\r\n",
                               "HTTP/1.1 999 A\r\nContent-Length: 0\r\n\r\n", SWITCHING UPGRADE};
    start_gateway((gyre_web_proxy_options){.idle_timeout = GYRE_OFF});
    for (size_t i = 0; i < COUNT_OF(responses); i++) {
        send_text(gateway.client, GET);
        server_connection *upstream = accept_request();
        send_text(upstream, responses[i]);
        close_connection(upstream);
        assert_int_equal(receive_status(gateway.client), 502);
        expect_text(gateway.client, "Bad Gateway\n");
    }
    assert_true(log_contains(&fixture.base->log, "proxy: a request to http://127.0.0.1:"));
}

static void a_truncated_response_stays_incomplete(void **) {
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, GET);
    server_connection *upstream = accept_request();
    send_text(upstream, STATUS_OK "\r\na");
    receive_head(gateway.client);
    expect_text(gateway.client, "1\r\na\r\n");
    peer_reset(&(peer_socket){.fd = upstream->fd});
    upstream->fd = -1;
    expect_end(gateway.client);
}

static void a_truncated_request_stays_incomplete(void **) {
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, POST_HEAD CHUNKED "\r\n1\r\na\r\n");
    server_connection *upstream = accept_request();
    expect_text(upstream, "1\r\na\r\n");
    send_text(gateway.client, "invalid\r\n" GET);
    assert_int_equal(receive_status(gateway.client), 400);
    expect_end(upstream);
    assert_no_connection(fixture.listener.fd);
}

static void run_until_readable(server_connection *connection) {
    for (int i = 0; i < 100 && !wait_for_events(connection->fd, POLLIN, 0); i++) {
        advance_clock(fixture.base, GYRE_MS(500));
        run_until_idle(fixture.base);
    }
}

static void a_stalled_upstream_gives_504(void **) {
    start_gateway((gyre_web_proxy_options){.stall_timeout = GYRE_SECONDS(2)});
    send_text(gateway.client, GET);
    server_connection *upstream = accept_request();
    run_until_readable(gateway.client);
    assert_int_equal(receive_status(gateway.client), 504);
    expect_end(upstream);
}

static void an_unsent_post_moves_to_the_next_upstream_until_the_first_recovers(void **) {
    start_with_other_upstream_first();
    send_text(gateway.client, POST_HEAD "Content-Length: 1\r\n\r\na");
    server_connection *upstream = accept_request();
    expect_text(upstream, "a");
    answer_request(upstream, gateway.client);
    assert_ok(listen(gateway.other.fd, 1));
    for (int i = 0; i < 2; i++) {
        send_text(gateway.client, GET);
        receive_head(upstream);
        answer_request(upstream, gateway.client);
    }
    advance_clock(fixture.base, GYRE_SECONDS(6));
    send_text(gateway.client, GET);
    answer_request(accept_other_request(), gateway.client);
}

static void a_sent_post_is_not_retried(void **) {
    assert_ok(listen(gateway.other.fd, 1));
    start_with_other_upstream_first();
    send_text(gateway.client, POST_HEAD "\r\n");
    close_connection(accept_other_request());
    assert_int_equal(receive_status(gateway.client), 502);
    assert_no_connection(fixture.listener.fd);
}

static void a_sent_put_is_retried_once_with_its_body(void **) {
    assert_ok(listen(gateway.other.fd, 1));
    start_with_other_upstream_first();
    send_text(gateway.client, "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na");
    server_connection *upstream = accept_other_request();
    expect_text(upstream, "a");
    close_connection(upstream);
    upstream = accept_request();
    send_text(gateway.client, "b");
    expect_text(upstream, "ab");
    close_connection(upstream);
    assert_int_equal(receive_status(gateway.client), 502);
    assert_no_connection(gateway.other.fd);
}

static void a_body_that_arrives_with_its_head_is_retried(void **) {
    assert_ok(listen(gateway.other.fd, 1));
    start_with_other_upstream_first();
    send_text(gateway.client, "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\nab" GET);
    server_connection *upstream = accept_other_request();
    expect_text(upstream, "ab");
    close_connection(upstream);
    upstream = accept_request();
    expect_text(upstream, "ab");
    answer_request(upstream, gateway.client);
    assert_non_null(strstr(receive_head(upstream), "GET / "));
}

static void a_request_in_progress_outlives_the_handle(void **) {
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, GET);
    server_connection *upstream = accept_request();
    gyre_web_proxy_free(gateway.proxy);
    gateway.proxy = nullptr;
    gyre_server_drain(gateway.server, GYRE_SECONDS(10));
    run_until_idle(fixture.base);
    answer_request(upstream, gateway.client);
    expect_end(gateway.client);
    expect_end(upstream);
}

static void a_drain_closes_a_websocket_between_frames(void **) {
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, "GET / HTTP/1.1\r\nHost: a\r\n" UPGRADE "early");
    server_connection *upstream = accept_connection();
    assert_non_null(strstr(receive_head(upstream), "Upgrade: websocket\r\n"));
    send_text(upstream, SWITCHING UPGRADE "\x81\2a");
    assert_int_equal(receive_status(gateway.client), 101);
    expect_text(upstream, "early");
    expect_text(gateway.client, "\x81\2a");
    gyre_server_drain(gateway.server, GYRE_SECONDS(10));
    run_until_idle(fixture.base);
    send_text(upstream, "b\x81\1c");
    expect_text(gateway.client, "b\x88\2\3\xe9");
    send_text(gateway.client, "reply");
    expect_text(upstream, "reply");
    close_connection(upstream);
    expect_end(gateway.client);
}

static void frame_boundaries_are_found_at_every_split(void **) {
    static uint8_t stream[2 + 4 + 256 + 14 + 3] = {0x89, 0, 0x82, 126, 1, 0};
    memcpy(stream + 262, (uint8_t[]){0x88, 0x80 | 127, 0, 0, 0, 0, 0, 0, 0, 3}, 10);
    for (size_t split = 0; split <= sizeof stream; split++) {
        gyre__web_frame_scanner scanner = {};
        for (size_t offset = 0; offset < split;)
            offset += gyre__web_scan_frame(&scanner, stream + offset, split - offset);
        assert_int_equal(gyre__web_is_between_frames(&scanner),
                         !split || split == 2 || split == 262 || split == sizeof stream);
        for (size_t offset = split; offset < sizeof stream;)
            offset += gyre__web_scan_frame(&scanner, stream + offset, sizeof stream - offset);
        assert_true(gyre__web_is_between_frames(&scanner) && scanner.has_close_frame);
    }
}

static void respond_locally(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_respond_text(exchange, 404, "local");
}

static void a_request_forwarded_in_head_does_not_reach_the_request_callback(void **) {
    gateway.service =
        (gyre_http_service){.head = gyre_web_proxy_handle, .request = respond_locally};
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, GET);
    answer_request(accept_request(), gateway.client);
}

static void retain_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    gateway.exchange = gyre_http_exchange_retain(exchange);
    gateway.request = gyre_http_message_copy(request);
}

static void forward_retained_request(void *, int) {
    gyre_web_proxy_forward(gateway.proxy, gateway.exchange, gateway.request, nullptr);
    gyre_http_message_free(gateway.request);
    gyre_http_exchange_release(gateway.exchange);
}

static void a_discarded_body_is_not_forwarded_as_empty(void **) {
    gateway.service.head = retain_request;
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, POST_HEAD CHUNKED "\r\n1\r\na\r\n0\r\n\r\n");
    run_until(fixture.base, gateway.exchange);
    assert_ok(gyre_loop_submit(fixture.base->loop, forward_retained_request, nullptr));
    assert_no_connection(fixture.listener.fd);
    assert_int_equal(receive_status(gateway.client), 500);
    assert_true(log_contains(&fixture.base->log, "the request lacks its body"));
}

/* The path selects what the fiber does first. */
static int forward_in_fiber(void *proxy, gyre_http_exchange *exchange,
                            const gyre_http_message *request, gyre_stream *body) {
    char byte;
    gyre_http_message copy = *request;
    int error = gyre_http_is(request->path, "/sleep") ? gyre_fiber_sleep(GYRE_SECONDS(1)) : 0;
    if (gyre_http_is(request->path, "/read") || gyre_http_is(request->path, "/replace"))
        error = gyre_stream_read_exactly(body, &byte, 1);
    if (gyre_http_is(request->path, "/replace")) copy.body = (gyre_http_text){&byte, 1};
    if (gyre_http_is(request->path, "/refuse")) error = gyre_http_respond_text(exchange, 403, "");
    if (error) return error;
    gyre_web_proxy_forward(proxy, exchange, &copy, nullptr);
    return gyre_http_is(request->path, "/stay") ? gyre_fiber_sleep(GYRE_SECONDS(1)) : 0;
}

static void spawn_forwarder(void *proxy, gyre_http_exchange *exchange,
                            const gyre_http_message *request) {
    gyre_http_spawn_fiber(exchange, request, forward_in_fiber, proxy, nullptr);
}

static void send_and_wake_fiber(const char *text) {
    send_text(gateway.client, text);
    run_until_idle(fixture.base);
    advance_clock(fixture.base, GYRE_SECONDS(1));
}

#define SLEEP_HEAD "POST /sleep HTTP/1.1\r\nHost: a\r\n"

static void a_fiber_forwards_the_body_that_arrives_before_and_after_its_wait(void **) {
    gateway.service = (gyre_http_service){.head = spawn_forwarder, .request = respond_locally};
    start_gateway((gyre_web_proxy_options){.idle_timeout = GYRE_SECONDS(60)});
    send_text(gateway.client, GET);
    server_connection *upstream = accept_request();
    answer_request(upstream, gateway.client);

    send_and_wake_fiber(SLEEP_HEAD "Content-Length: 2\r\n\r\na");
    receive_head(upstream);
    expect_text(upstream, "a");
    send_text(gateway.client, "b");
    expect_text(upstream, "b");
    answer_request(upstream, gateway.client);

    send_and_wake_fiber(SLEEP_HEAD CHUNKED "\r\n1\r\nc\r\n0\r\nD: e\r\n\r\n");
    receive_head(upstream);
    expect_text(upstream, "1\r\nc\r\n0\r\nD: e\r\n\r\n");
    answer_request(upstream, gateway.client);

    send_and_wake_fiber(SLEEP_HEAD "Expect: 100-continue\r\nContent-Length: 1\r\n\r\n");
    receive_head(upstream);
    send_text(upstream, "HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n");
    assert_int_equal(receive_status(gateway.client), 401);
}

static void a_fiber_may_outlast_the_request_that_it_forwards(void **) {
    gateway.service.head = spawn_forwarder;
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, "PUT /stay HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\na");
    server_connection *upstream = accept_request();
    expect_text(upstream, "a");
    answer_request(upstream, gateway.client);
}

static void a_fiber_that_has_read_the_body_must_supply_it(void **) {
    gateway.service.head = spawn_forwarder;
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client,
              "POST /read HTTP/1.1\r\nHost: a\r\n" CHUNKED "\r\n2\r\nab\r\n0\r\n\r\n");
    assert_no_connection(fixture.listener.fd);
    assert_int_equal(receive_status(gateway.client), 500);
    server_connection *client = connect_client();
    send_text(client, "POST /replace HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\nc");
    server_connection *upstream = accept_request();
    expect_text(upstream, "c");
    answer_request(upstream, client);
}

static void a_request_that_a_fiber_has_answered_is_not_forwarded(void **) {
    gateway.service.head = spawn_forwarder;
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, "POST /refuse HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\n\r\n");
    assert_int_equal(receive_status(gateway.client), 403);
    assert_no_connection(fixture.listener.fd);
}

static void a_long_upload_from_a_fiber_moves_to_the_next_upstream(void **) {
    gateway.service.head = spawn_forwarder;
    start_with_other_upstream_first();
    send_and_wake_fiber(SLEEP_HEAD "Content-Length: 100000\r\n\r\na");
    expect_text(accept_request(), "a");
}

#define EVENT_HEAD STATUS_OK "Content-Type: text/event-stream; charset=utf-8\r\n" CHUNKED

/* Returns the upstream's connection, once `client` has the head and the chunk. */
static server_connection *open_event_stream(server_connection *client, const char *request,
                                            const char *head, const char *chunk) {
    send_text(client, request);
    server_connection *upstream = accept_request();
    send_text(upstream, head);
    send_text(upstream, chunk);
    assert_int_equal(receive_status(client), 200);
    expect_text(client, chunk);
    return upstream;
}

static void a_drain_ends_an_event_stream_between_events(void **) {
    gateway.service.head = spawn_forwarder;
    start_gateway((gyre_web_proxy_options){});
    server_connection *idle_client = connect_client();
    server_connection *idle_upstream =
        open_event_stream(idle_client, GET, EVENT_HEAD "\r\n", "6\r\ndata\n\n\r\n");
    server_connection *upstream =
        open_event_stream(gateway.client, GET, EVENT_HEAD "\r\n", "5\r\ndata\n\r\n");
    gyre_server_drain(gateway.server, GYRE_SECONDS(10));
    expect_text(idle_client, "0\r\n\r\n");
    expect_end(idle_upstream);
    send_text(upstream, "9\r\n\ndata\n\nid\r\n");
    expect_text(gateway.client, "7\r\n\ndata\n\n\r\n0\r\n\r\n");
    expect_end(upstream);
}

static void a_drain_that_begins_while_a_fiber_waits_ends_its_event_stream(void **) {
    gateway.service.head = spawn_forwarder;
    start_gateway((gyre_web_proxy_options){});
    send_text(gateway.client, "GET /sleep HTTP/1.1\r\nHost: a\r\n\r\n");
    run_until_idle(fixture.base);
    gyre_server_drain(gateway.server, GYRE_SECONDS(10));
    run_until_idle(fixture.base);
    advance_clock(fixture.base, GYRE_SECONDS(1));
    send_text(accept_request(), EVENT_HEAD "\r\n");
    assert_int_equal(receive_status(gateway.client), 200);
    expect_text(gateway.client, "0\r\n\r\n");
}

static void a_drain_does_not_shorten_a_posted_or_compressed_event_stream(void **) {
    const char *chunk = "6\r\ndata\n\n\r\n";
    start_gateway((gyre_web_proxy_options){});
    server_connection *clients[] = {gateway.client, connect_client()}, *upstreams[2];
    upstreams[0] = open_event_stream(clients[0], POST_HEAD "\r\n", EVENT_HEAD "\r\n", chunk);
    upstreams[1] =
        open_event_stream(clients[1], GET, EVENT_HEAD "Content-Encoding: br\r\n\r\n", chunk);
    gyre_server_drain(gateway.server, GYRE_SECONDS(10));
    run_until_idle(fixture.base);
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        send_text(upstreams[i], chunk);
        expect_text(clients[i], chunk);
    }
}

static void event_boundaries_are_found_at_every_split(void **) {
    const char stream[] = ":\nretry\nid\r\n:\r\n\r\nid\r\rid\n\n";
    const char expected[] = "b-b-----b-------bb---b---b";
    static_assert(sizeof expected == sizeof stream + 1);
    for (size_t split = 0; split < sizeof stream; split++) {
        gyre__web_event_scanner scanner = {};
        const uint8_t *bytes = (const uint8_t *)stream;
        size_t offset = gyre__web_scan_events(&scanner, bytes, split);
        assert_ptr_equal(expected + offset, memrchr(expected, 'b', split + 1));
        assert_int_equal(gyre__web_is_between_events(&scanner), expected[split] == 'b');
        size_t remaining_size = strlen(stream) - split;
        assert_int_equal(gyre__web_scan_events(&scanner, bytes + split, remaining_size),
                         remaining_size);
    }
}

static int use_balancer(void *proxy, gyre_value *) {
    gyre__web_balancer *balancer = gyre__web_acquire_balancer(proxy, gyre_loop_current());
    int error = gyre__web_balancer_create_client(balancer, &balancer->backends[0]);
    gyre__web_balancer_release(balancer);
    return error;
}

static void a_proxy_does_not_accumulate_terminated_loops(void **) {
    counting_allocator heap = {};
    gyre_web_proxy *proxy = nullptr;
    assert_ok(
        gyre_web_proxy_new(&(gyre_web_proxy_options){.upstream = "http://127.0.0.1:1"}, &proxy));
    long first_live_bytes = 0;
    for (int i = 0; i < 8; i++) {
        gyre_loop *loop = nullptr;
        gyre_future *done = nullptr;
        assert_ok(gyre_loop_new(&(gyre_loop_options){.allocator = get_allocator_interface(&heap)},
                                &loop));
        assert_ok(gyre_loop_call(loop, use_balancer, proxy, &done));
        assert_ok(gyre_future_wait(done, TEST_TIMEOUT));
        gyre_future_release(done);
        assert_ok(gyre_loop_free(loop));
        if (!i) first_live_bytes = heap.live_bytes;
    }
    assert_in_range(heap.live_bytes, 0, 2 * first_live_bytes);
    gyre_web_proxy_free(proxy);
    assert_int_equal(heap.live_bytes, 0);
}

static void invalid_options_are_named(void **) {
    const struct {
        gyre_web_proxy_options options;
        const char *message;
    } cases[] = {{{}, "exactly one of upstream and upstreams"},
                 {{.upstream = "ftp://a"}, "`ftp://a` is invalid"},
                 {{.upstream = "h2c://https://a"}, "two schemes"},
                 {{.upstream = "h2c+a"}, "Unix socket"},
                 {{.upstream = "a/b?c"}, "has a query"},
                 {{.upstream = "a", .strip_prefix = "b"}, "strip_prefix is invalid"},
                 {{.upstream = "a", .stall_timeout = -2}, "stall_timeout is -2"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_web_proxy_options options = cases[i].options;
        options.logger = get_logger_interface(&fixture.base->log);
        assert_status(gyre_web_proxy_new(&options, &gateway.proxy), -EINVAL);
        assert_true(log_contains(&fixture.base->log, cases[i].message));
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        gateway_test(hop_by_hop_and_forged_fields_are_removed),
        gateway_test(more_than_32_connection_options_are_refused),
        gateway_test(trusted_forwarding_fields_are_extended),
        gateway_test(a_route_maps_paths_and_locations),
        cmocka_unit_test(parent_segments_are_found_in_any_spelling),
        gateway_test(a_complete_request_is_forwarded_with_replaced_fields),
        gateway_test(both_bodies_stream_at_once_with_trailers),
        gateway_test(the_upstream_decides_on_an_expectation),
        gateway_test(bodiless_responses_keep_both_connections),
        gateway_test(invalid_responses_become_502),
        gateway_test(a_truncated_response_stays_incomplete),
        gateway_test(a_truncated_request_stays_incomplete),
        gateway_test(a_stalled_upstream_gives_504),
        gateway_test(an_unsent_post_moves_to_the_next_upstream_until_the_first_recovers),
        gateway_test(a_sent_post_is_not_retried),
        gateway_test(a_sent_put_is_retried_once_with_its_body),
        gateway_test(a_body_that_arrives_with_its_head_is_retried),
        gateway_test(a_request_in_progress_outlives_the_handle),
        gateway_test(a_drain_closes_a_websocket_between_frames),
        cmocka_unit_test(frame_boundaries_are_found_at_every_split),
        gateway_test(a_request_forwarded_in_head_does_not_reach_the_request_callback),
        gateway_test(a_discarded_body_is_not_forwarded_as_empty),
        gateway_test(a_fiber_forwards_the_body_that_arrives_before_and_after_its_wait),
        gateway_test(a_fiber_may_outlast_the_request_that_it_forwards),
        gateway_test(a_fiber_that_has_read_the_body_must_supply_it),
        gateway_test(a_request_that_a_fiber_has_answered_is_not_forwarded),
        gateway_test(a_long_upload_from_a_fiber_moves_to_the_next_upstream),
        gateway_test(a_drain_ends_an_event_stream_between_events),
        gateway_test(a_drain_that_begins_while_a_fiber_waits_ends_its_event_stream),
        gateway_test(a_drain_does_not_shorten_a_posted_or_compressed_event_stream),
        cmocka_unit_test(event_boundaries_are_found_at_every_split),
        cmocka_unit_test(a_proxy_does_not_accumulate_terminated_loops),
        gateway_test(invalid_options_are_named)};
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
