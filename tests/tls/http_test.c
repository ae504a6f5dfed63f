/* The log lines of HTTP over TLS. */
#include "support/servers.h"
#include "tls/pair.h"

#include <gyre/http_client.h>
#include <gyre/http_server.h>

static void send_response(void *, gyre_http_exchange *exchange, const gyre_http_message *) {
    gyre_http_respond_text(exchange, 200, "hello");
}

static int add_https(gyre_channel *channel, void *arg) {
    static gyre_http_service service = {.request = send_response};
    int error = tls_add_handler(channel, arg);
    return error ? error : gyre_http_serve(channel, &service);
}

/* The client sends `request`, reads the response, and closes without close_notify. */
static void send_request(tls_pair *pair, const char *request) {
    assert_ok(tls_endpoint_open(pair, &pair->server, add_https));
    assert_ok(tls_endpoint_open(pair, &pair->client, tls_add_handler));
    tls_write_text(&pair->client, request);
    tls_pair_exchange(pair);
    gyre_test_channel_end_input(pair->server.test);
    assert_true(gyre_test_channel_closed(pair->server.test, nullptr, nullptr));
}

static void eof_without_close_notify_between_requests_is_not_logged(void **state) {
    tls_pair *pair = *state;
    pair->server.is_unrecorded = true;
    send_request(pair, "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n");
    assert_non_null(strstr(gyre_test_channel_events(pair->client.test), "200 OK"));
    assert_string_equal(pair->fixture->log.text, "");
}

static void an_alpn_protocol_without_a_handler_is_logged(void **state) {
    tls_pair *pair = *state;
    const char *cases[][3] = {{"h2", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "ALPN selected \"h2\""},
                              {"imap", "a1 CAPABILITY\r\n\r\n", "ALPN selected \"imap\""}};
    pair->server_options.protocols = "h2,imap,http/1.1";
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pair->client_options.protocols = cases[i][0];
        tls_pair_reset(pair);
        send_request(pair, cases[i][1]);
        assert_logged(pair, cases[i][2]);
    }
}

/* As an HTTP/2 server does on an invalid preface. */
static void send_settings_and_close(gyre_context *context, gyre_buffer *) {
    static const char empty_settings_frame[] = {0, 0, 0, 4, 0, 0, 0, 0, 0};
    gyre_context_write(context, empty_settings_frame, sizeof empty_settings_frame);
    gyre_channel_close(gyre_context_channel(context));
}

static int add_client_tls(gyre_channel *channel, const gyre_url *, void *arg) {
    return tls_add_handler(channel, arg);
}

static void an_alpn_protocol_that_the_http_client_lacks_is_logged(void **state) {
    static const gyre_handler http2 = {.name = "HTTP/2", .read = send_settings_and_close};
    tls_pair *pair = *state;
    pair->server_options.protocols = pair->client_options.protocols = "h2,http/1.1";
    tls_pair_open(pair);
    gyre_loop *loop = start_manual_loop(pair->fixture, (gyre_loop_options){});
    gyre_server *server = start_server(
        pair->fixture, (gyre_server_options){},
        (gyre_channel_options){.setup = tls_add_handler, .handler = &http2, .arg = &pair->server});
    gyre_http_client_options options = {
        .loop = loop, .setup = add_client_tls, .arg = &pair->client};
    gyre_http_client *client = nullptr;
    assert_ok(gyre_http_client_new(&options, &client));
    char url[64];
    (void)snprintf(url, sizeof url, "https://127.0.0.1:%d/",
                   gyre_address_port(gyre_server_address(server)));
    gyre_future *response = nullptr;
    assert_ok(gyre_http_fetch(client, &(gyre_http_request){.url = url}, &response));
    run_until(pair->fixture, gyre_future_status(response) != GYRE_EPENDING);
    run_until_idle(pair->fixture);
    gyre_future_release(response);
    gyre_http_client_free(client);
    gyre_server_free(server);
    assert_logged(pair, "ALPN selected \"h2\"");
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(eof_without_close_notify_between_requests_is_not_logged),
        tls_pair_test(an_alpn_protocol_without_a_handler_is_logged),
        tls_pair_test(an_alpn_protocol_that_the_http_client_lacks_is_logged),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
