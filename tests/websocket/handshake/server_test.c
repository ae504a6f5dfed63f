/* The server's side of the opening handshake. */
#include "websocket/endpoint.h"
#include <stdlib.h>

#define GET "GET / HTTP/1.1\r\nHost: a.test\r\n"
#define UPGRADE "Connection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n"
#define VERSION "Sec-WebSocket-Version: 13\r\n"
#define KEY "Sec-WebSocket-Key: c2l4dGVlbiBieXRlcyBvaw==\r\n"
#define REQUEST GET UPGRADE VERSION KEY

static int accept_result;
static char response_head[1024];

static void on_request(void *, gyre_http_exchange *exchange, const gyre_http_message *request) {
    accept_result = gyre_websocket_accept(exchange, request, &endpoint.options);
}

static void open_http_server(gyre_websocket_options options) {
    static gyre_http_service service = {.request = on_request};
    ws_endpoint_teardown(nullptr);
    endpoint.options = options;
    if (!options.handler) endpoint.options.handler = &ws_application_handler;
    ws_endpoint_open_with_setup(gyre_http_serve, &service);
}

/* Sends a request head, followed by a message. Returns the response status, or 0 without a
 * response. */
static long send_request(const char *request) {
    gyre_buffer *input = gyre_buffer_copy(nullptr, request, strlen(request));
    gyre_buffer_append(input, "\r\n", 2);
    ws_append_frame(input, (ws_frame)FRAME(FIN | TEXT, "early"), true);
    gyre_test_channel_feed_buffer(endpoint.test, input);
    size_t size = 0;
    const char *output = gyre_test_channel_output(endpoint.test, &size),
               *end = strstr(output, "\r\n\r\n");
    if (!end) return 0;
    endpoint.unread_output = gyre_cursor_on(end + 4, size - (size_t)(end + 4 - output));
    (void)snprintf(response_head, sizeof response_head, "%.*s", (int)(end + 2 - output), output);
    return strtol(response_head + strlen("HTTP/1.1 "), nullptr, 10);
}

#define get_response_status(request, ...)                                                          \
    (open_http_server((gyre_websocket_options){__VA_ARGS__}), send_request(request))

/* Returns an empty string if the response has no field called `name`. */
static const char *get_response_field(const char *name) {
    static char value[256];
    const char *found = strstr(response_head, name);
    *value = '\0';
    if (found) (void)sscanf(found + strlen(name), ": %255[^\r]", value);
    return value;
}

static void an_upgrade_sends_the_accept_key_and_delivers_early_frames(void **) {
    const gyre_http_field extra_fields[] = {GYRE_HTTP_FIELD("Set-Cookie", "a=b")};
    assert_int_equal(get_response_status(REQUEST, .fields = GYRE_HTTP_FIELDS(extra_fields)), 101);
    assert_ok(accept_result);
    assert_string_equal(get_response_field("Sec-WebSocket-Accept"), "sS6+hkHLNmx272H8MGJ53hjxnOA=");
    assert_string_equal(get_response_field("Connection"), "Upgrade");
    assert_string_equal(get_response_field("\nUpgrade"), "websocket");
    assert_string_equal(get_response_field("Set-Cookie"), "a=b");
    assert_sent("text early|");
    gyre_test_channel_advance(endpoint.test, GYRE_SECONDS(3600));
    assert_output_open();
}

static void an_invalid_request_is_rejected(void **) {
    static const struct {
        const char *request;
        long status;
    } cases[] = {
        {"POST / HTTP/1.1\r\nHost: a\r\n" UPGRADE VERSION KEY, 405},
        {"GET / HTTP/1.0\r\nHost: a\r\n" UPGRADE VERSION KEY, 426},
        {GET "Upgrade: websocket\r\n" VERSION KEY, 426},
        {GET "Connection: Upgrade\r\nUpgrade: h2c\r\n" VERSION KEY, 426},
        {GET UPGRADE VERSION, 400},
        {REQUEST KEY, 400},
        {GET UPGRADE VERSION "Sec-WebSocket-Key: AAAA\r\n", 400},
        {GET UPGRADE VERSION "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAA!==\r\n", 400},
        {REQUEST "Content-Length: 1\r\n", 400},
        {GET UPGRADE KEY "Sec-WebSocket-Version: 8\r\n", 426},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(get_response_status(cases[i].request, 0), cases[i].status);
        assert_status(accept_result, GYRE_EUPGRADEREFUSED);
        assert_null(endpoint.application_context);
    }
    assert_string_equal(get_response_field("Sec-WebSocket-Version"), "13");
}

#define REQUEST_WITH_ORIGIN(origin) REQUEST "Origin: " origin "\r\n"

static void another_origin_must_be_allowed(void **) {
    static const char *const allowed_origins[] = {"https://b.test", nullptr}, *const any_origin[] =
                                                                                  {"*", nullptr};
    assert_int_equal(get_response_status(REQUEST_WITH_ORIGIN("https://A.test"), 0), 101);
    assert_int_equal(get_response_status(REQUEST_WITH_ORIGIN("http://a.test:80"), 0), 101);
    assert_int_equal(get_response_status(REQUEST_WITH_ORIGIN("http://a.test:81"), 0), 403);
    assert_int_equal(get_response_status(REQUEST_WITH_ORIGIN("http://a.test.b.test"), 0), 403);
    assert_int_equal(get_response_status(REQUEST_WITH_ORIGIN("null"), 0), 403);
    assert_int_equal(get_response_status(REQUEST_WITH_ORIGIN(""), 0), 403);
    assert_int_equal(
        get_response_status(REQUEST_WITH_ORIGIN("http://a.test") "Origin: http://b.test\r\n", 0),
        403);
    assert_int_equal(
        get_response_status(REQUEST_WITH_ORIGIN("https://b.test"), .origins = allowed_origins),
        101);
    assert_int_equal(
        get_response_status(REQUEST_WITH_ORIGIN("http://b.test"), .origins = allowed_origins), 403);
    assert_int_equal(get_response_status(REQUEST_WITH_ORIGIN("null"), .origins = any_origin), 101);
}

#define PROTOCOL_FIELD(names) "Sec-WebSocket-Protocol: " names "\r\n"

static void the_servers_preferred_subprotocol_is_selected(void **) {
    static const char *const subprotocols[] = {"a", "b", "c", nullptr};
    get_response_status(REQUEST PROTOCOL_FIELD("c, A") PROTOCOL_FIELD("x,b"),
                        .subprotocols = subprotocols);
    assert_string_equal(get_response_field("Sec-WebSocket-Protocol"), "b");
    assert_string_equal(gyre_websocket_subprotocol(endpoint.channel), "b");
    assert_int_equal(get_response_status(REQUEST PROTOCOL_FIELD("x"), .subprotocols = subprotocols),
                     101);
    assert_null(strstr(response_head, "Sec-WebSocket-Protocol"));
    assert_null(gyre_websocket_subprotocol(endpoint.channel));
}

#define DEFLATE "permessage-deflate"
#define OFFER(text) REQUEST "Sec-WebSocket-Extensions: " text "\r\n"

static void the_first_valid_compression_offer_is_accepted(void **) {
    static const char *const cases[][2] = {
        {OFFER(DEFLATE "; client_max_window_bits"), DEFLATE},
        {OFFER("x; y=\"a,b\", " DEFLATE "; z, " DEFLATE ";server_no_context_takeover"),
         DEFLATE "; server_no_context_takeover"},
        {OFFER(DEFLATE "; server_max_window_bits=\"8\""), DEFLATE "; server_max_window_bits=8"},
        {OFFER(DEFLATE "; server_max_window_bits=15"), DEFLATE "; server_max_window_bits=15"},
        {OFFER(DEFLATE "; server_max_window_bits"), ""},
        {OFFER(DEFLATE "; server_max_window_bits=7"), ""},
        {OFFER(DEFLATE "; client_max_window_bits=16"), ""},
        {OFFER(DEFLATE "; client_max_window_bits=09"), ""},
        {OFFER(DEFLATE "; client_max_window_bits="), ""},
        {OFFER(DEFLATE "; client_no_context_takeover=1"), ""},
        {OFFER(DEFLATE "; client_no_context_takeover; client_no_context_takeover"), ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(get_response_status(cases[i][0], .compress = true), 101);
        assert_string_equal(get_response_field("Sec-WebSocket-Extensions"), cases[i][1]);
    }
    get_response_status(OFFER(DEFLATE), 0);
    assert_string_equal(get_response_field("Sec-WebSocket-Extensions"), "");
}

static void client_max_window_bits_is_sent_only_if_offered(void **) {
    get_response_status(OFFER(DEFLATE), .compress = true, .peer_window_bits = 10);
    assert_string_equal(get_response_field("Sec-WebSocket-Extensions"), DEFLATE);
    get_response_status(OFFER(DEFLATE "; client_max_window_bits"), .compress = true,
                        .peer_window_bits = 10);
    assert_string_equal(get_response_field("Sec-WebSocket-Extensions"),
                        DEFLATE "; client_max_window_bits=10");
}

static void invalid_server_options_yield_status_500(void **) {
    const gyre_http_field invalid_fields[] = {GYRE_HTTP_FIELD("X", "a\r\nb")};
    assert_int_equal(get_response_status(REQUEST, .fields = GYRE_HTTP_FIELDS(invalid_fields)), 500);
    assert_int_equal(get_response_status(REQUEST, .window_bits = 7), 500);
    assert_status(accept_result, -EINVAL);
    assert_true(log_contains(&endpoint.log, "gyre_websocket_accept: window_bits is 7; expected"));
    assert_int_equal(get_response_status(REQUEST, .message_timeout = GYRE_OFF), 500);
    assert_true(log_contains(&endpoint.log, "message_timeout is -1; expected"));
}

static void the_handlers_arg_is_not_a_stack_address(void **) {
    assert_int_equal(get_response_status(REQUEST, 0), 101);
    gyre_context *context = nullptr;
    do context = gyre_pipeline_next(endpoint.channel, context);
    while (strcmp(gyre_context_handler(context)->name, "WebSocket") != 0);
    assert_null(gyre_context_arg(context));
}

static int send_and_fail(gyre_context *context) {
    gyre_websocket_send(gyre_context_channel(context), GYRE_WEBSOCKET_TEXT, "hi", 2);
    return -EPERM;
}

static void a_handler_may_send_when_added_and_its_error_closes(void **) {
    static const gyre_handler failing_handler = {.added = send_and_fail};
    assert_int_equal(get_response_status(REQUEST, .handler = &failing_handler), 101);
    assert_status(accept_result, -EPERM);
    assert_sent("text hi|close 1011|");
    assert_status(ws_end_input_and_get_status(), -EPERM);
}

static void a_handshake_without_memory_fails_cleanly(void **) {
    static const char *const subprotocols[] = {"a", nullptr};
    for (long allocation_number = 1; allocation_number == 1 || endpoint.heap.failures;
         allocation_number++) {
        open_http_server(
            (gyre_websocket_options){.subprotocols = subprotocols, .ping_interval = 1});
        endpoint.heap.fail_in = allocation_number;
        long status = send_request(REQUEST PROTOCOL_FIELD("a"));
        if (status == 101 && strcmp(ws_describe_sent_frames(), "text early|") != 0)
            assert_status(ws_end_input_and_get_status(), -ENOMEM);
        assert_true(status == 101 || endpoint.heap.failures);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        endpoint_test(an_upgrade_sends_the_accept_key_and_delivers_early_frames),
        endpoint_test(an_invalid_request_is_rejected),
        endpoint_test(another_origin_must_be_allowed),
        endpoint_test(the_servers_preferred_subprotocol_is_selected),
        endpoint_test(the_first_valid_compression_offer_is_accepted),
        endpoint_test(client_max_window_bits_is_sent_only_if_offered),
        endpoint_test(invalid_server_options_yield_status_500),
        endpoint_test(a_handler_may_send_when_added_and_its_error_closes),
        endpoint_test(a_handshake_without_memory_fails_cleanly),
        endpoint_test(the_handlers_arg_is_not_a_stack_address),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
