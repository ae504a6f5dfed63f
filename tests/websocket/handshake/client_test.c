/* The client's side of the opening handshake, against a server on loopback. */
#include "support/futures.h"
#include "support/plain_socket.h"
#include "support/servers.h"
#include "websocket/endpoint.h"
#include "websocket/handshake/handshake.h"

static loop_fixture *fixture;
static gyre_server *server;
static gyre_http_client *client;
static gyre_http_service service;
static gyre_http_exchange *pending_exchange;
static gyre_http_field extra_field;

static int send_greeting(gyre_context *context) {
    return gyre_websocket_send(gyre_context_channel(context), GYRE_WEBSOCKET_TEXT, "hi", 2);
}

/* `/custom` upgrades with `extra_field` added, and `/silent` never responds. */
static void on_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    static const gyre_handler echo = {.added = send_greeting, .message = ws_echo_message};
    if (gyre_http_is(request->path, "/silent")) {
        pending_exchange = gyre_http_exchange_retain(exchange);
    } else if (gyre_http_is(request->path, "/custom")) {
        char accept_key[GYRE__WS_ACCEPT_KEY_SIZE + 1] = "";
        assert_ok(gyre__ws_compute_accept_key(gyre_http_find(request->fields, GYRE__WS_KEY).data,
                                              accept_key));
        const gyre_http_field fields[] = {GYRE_HTTP_FIELD("Upgrade", "websocket"),
                                          GYRE_HTTP_FIELD(GYRE__WS_ACCEPT, accept_key),
                                          extra_field};
        gyre_http_upgrade(exchange, &(gyre_http_response){.fields = GYRE_HTTP_FIELDS(fields)});
    } else {
        gyre_websocket_accept(
            exchange, request,
            &(gyre_websocket_options){.handler = &echo,
                                      .subprotocols = (const char *[]){"b", nullptr},
                                      .compress = true});
    }
}

static int set_up_test(void **state) {
    setup_loop_fixture(state);
    fixture = *state;
    endpoint = (struct ws_endpoint){.is_echo_disabled = true};
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    service.request = on_request;
    server = start_server(fixture, (gyre_server_options){},
                          (gyre_channel_options){.setup = gyre_http_serve, .arg = &service});
    return gyre_http_client_new(&(gyre_http_client_options){.loop = loop}, &client);
}

static int tear_down_test(void **state) {
    gyre_http_exchange_release(pending_exchange);
    pending_exchange = nullptr;
    gyre_http_client_free(client);
    gyre_server_free(server);
    return teardown_loop_fixture(state);
}

#define client_test(function) cmocka_unit_test_setup_teardown(function, set_up_test, tear_down_test)

static gyre_future *open_url(const char *scheme, const char *path, gyre_websocket_options options) {
    char address[GYRE_ADDRESS_TEXT_SIZE], url[GYRE_ADDRESS_TEXT_SIZE + 32];
    gyre_address_format(gyre_server_address(server), address);
    (void)snprintf(url, sizeof url, "%s://%s%s", scheme, address, path);
    options.handler = &ws_application_handler;
    gyre_future *future = nullptr;
    assert_ok(gyre_websocket_connect(client, url, &options, &future));
    return future;
}

static gyre_future *open_path(const char *path, gyre_websocket_options options) {
    return open_url("ws", path, options);
}

static int run_and_get_status(gyre_future *future) {
    run_until_complete(fixture, future);
    return get_status_and_release(future);
}

#define LONG_TEXT "long enough for compression to be worth it"

static void a_client_and_a_server_exchange_messages_and_close(void **) {
    gyre_websocket_options options = {.subprotocols = (const char *[]){"a", "b", nullptr},
                                      .compress = true,
                                      .peer_window_bits = 8};
    assert_ok(run_and_get_status(open_path("/", options)));
    gyre_channel *channel = gyre_context_channel(endpoint.application_context);
    assert_string_equal(gyre_websocket_subprotocol(channel), "b");
    for (int i = 0; i < 2; i++)
        assert_ok(gyre_websocket_send(channel, GYRE_WEBSOCKET_TEXT, LONG_TEXT, strlen(LONG_TEXT)));
    assert_ok(gyre_websocket_ping(channel, "p", 1));
    run_until(fixture, strstr(endpoint.received_events, "pong"));
    assert_string_equal(endpoint.received_events,
                        "text hi|text " LONG_TEXT "|text " LONG_TEXT "|pong p|");
    assert_ok(gyre_websocket_close(channel, 4000, "bye"));
    run_until(fixture, endpoint.close_code);
    assert_int_equal(endpoint.close_code, 4000);
}

static void a_rejection_is_logged_with_its_status(void **) {
    const gyre_http_field origin[] = {GYRE_HTTP_FIELD("Origin", "null")};
    assert_status(run_and_get_status(
                      open_path("/", (gyre_websocket_options){.fields = GYRE_HTTP_FIELDS(origin)})),
                  GYRE_EUPGRADEREFUSED);
    assert_true(log_contains(&fixture->log, "403"));
}

static void a_response_that_does_not_match_the_request_is_rejected(void **) {
    const gyre_http_field invalid_fields[] = {
        GYRE_HTTP_FIELD(GYRE__WS_ACCEPT, "again"),
        GYRE_HTTP_FIELD(GYRE__WS_PROTOCOL, "a"),
        GYRE_HTTP_FIELD(GYRE__WS_EXTENSIONS, "x"),
        GYRE_HTTP_FIELD(GYRE__WS_EXTENSIONS, "permessage-deflate, permessage-deflate"),
        GYRE_HTTP_FIELD(GYRE__WS_EXTENSIONS, "permessage-deflate; client_max_window_bits"),
        GYRE_HTTP_FIELD(GYRE__WS_EXTENSIONS, "permessage-deflate; server_max_window_bits=11"),
    };
    const gyre_websocket_options options = {.compress = true, .peer_window_bits = 10};
    for (size_t i = 0; i < COUNT_OF(invalid_fields); i++) {
        extra_field = invalid_fields[i];
        assert_status(run_and_get_status(open_path("/custom", options)), GYRE_EUPGRADEREFUSED);
    }
    extra_field = (gyre_http_field)GYRE_HTTP_FIELD(GYRE__WS_EXTENSIONS,
                                                   "permessage-deflate; server_max_window_bits=10");
    assert_status(run_and_get_status(open_path("/custom", (gyre_websocket_options){})),
                  GYRE_EUPGRADEREFUSED);
    assert_null(endpoint.application_context);
    assert_ok(run_and_get_status(open_path("/custom", options)));
}

static void a_handshake_has_a_deadline(void **) {
    gyre_future *future = open_path("/silent", (gyre_websocket_options){});
    run_until(fixture, pending_exchange);
    advance_clock(fixture, GYRE_SECONDS(31));
    assert_status(run_and_get_status(future), GYRE_EHANDSHAKETIMEOUT);
}

static void a_cancelled_attempt_never_adds_its_handler(void **) {
    gyre_future *future = open_path("/", (gyre_websocket_options){});
    gyre_future_cancel(future);
    assert_status(run_and_get_status(future), -ECANCELED);
    assert_ok(run_and_get_status(open_path("/", (gyre_websocket_options){})));
    run_until(fixture, *endpoint.received_events);
    run_until_idle(fixture);
    assert_string_equal(endpoint.received_events, "text hi|");
}

static void a_cancel_closes_the_connection_at_once(void **) {
    gyre_future *future = open_path("/silent", (gyre_websocket_options){});
    run_until(fixture, pending_exchange);
    assert_ok(gyre_future_cancel(future));
    assert_status(run_and_get_status(future), -ECANCELED);
    run_until(fixture, get_server_stats(server).open == 0);
}

static void an_invalid_url_or_option_fails_synchronously(void **) {
    gyre_future *future = nullptr;
    assert_status(gyre_websocket_connect(client, "wss:/127.0.0.1/", nullptr, &future),
                  GYRE_EADDRESS);
    assert_status(gyre_websocket_connect(client, "wss//127.0.0.1/", nullptr, &future),
                  GYRE_EADDRESS);
    const gyre_websocket_options options = {.handshake_timeout = GYRE_OFF};
    assert_status(gyre_websocket_connect(client, "ws://127.0.0.1/", &options, &future), -EINVAL);
    assert_true(log_contains(&fixture->log, "gyre_websocket_connect: handshake_timeout is -1"));
}

static int add_no_tls(gyre_channel *, const gyre_url *, void *) {
    return 0;
}

static void wss_without_tls_sends_nothing(void **) {
    gyre_http_client_free(client);
    assert_ok(gyre_http_client_new(
        &(gyre_http_client_options){.loop = fixture->loop, .setup = add_no_tls}, &client));
    assert_status(run_and_get_status(open_url("wss", "/", (gyre_websocket_options){})),
                  GYRE_ETLSREQUIRED);
    run_until_idle(fixture);
    assert_int_equal(get_loop_stats(fixture->loop).bytes_sent, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        client_test(a_client_and_a_server_exchange_messages_and_close),
        client_test(a_rejection_is_logged_with_its_status),
        client_test(a_response_that_does_not_match_the_request_is_rejected),
        client_test(a_handshake_has_a_deadline),
        client_test(a_cancelled_attempt_never_adds_its_handler),
        client_test(a_cancel_closes_the_connection_at_once),
        client_test(an_invalid_url_or_option_fails_synchronously),
        client_test(wss_without_tls_sends_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
