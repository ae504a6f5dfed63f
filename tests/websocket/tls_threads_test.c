/* A WebSocket over TLS between two threaded loops, used from other threads. */
#include "support/certificates.h"
#include "support/futures.h"
#include "support/servers.h"
#include <gyre/tls.h>
#include <gyre/websocket.h>
#include <stdio.h>
#include <string.h>

enum { SENDER_COUNT = 3, MESSAGE_COUNT = 200 };

static struct {
    gyre_group *group; /* the server's loop, and then the client's */
    gyre_server *server;
    gyre_http_client *client;
    gyre_tls *server_tls, *client_tls;
    gyre_channel *channel;
    atomic_int request_count, aborted_request_count, echo_count, pong_count, error_count,
        close_code;
    int next_numbers[SENDER_COUNT];
} test_state;

/* Long enough to be compressed. */
static size_t format_message(char text[static 64], int sender, int number) {
    return (size_t)snprintf(text, 64, "%d sends its message with the number %020d", sender, number);
}

static void echo_message(gyre_context *context, gyre_message *message) {
    gyre_context_write_message(context,
                               gyre_message_of(message->type, gyre_buffer_retain(message->data)),
                               nullptr, nullptr);
}

static void record_close_code(gyre_context *context, gyre_close_cause, int error) {
    test_state.close_code =
        error ? error : gyre_websocket_close_code(gyre_context_channel(context));
}

static void count_aborted_request(void *, gyre_http_exchange *, int) {
    test_state.aborted_request_count++;
}

static void on_request(void *arg, gyre_http_exchange *exchange, const gyre_http_message *request) {
    static const gyre_handler echo = {.message = echo_message, .closed = record_close_code};
    if (gyre_http_is(request->path, "/silent"))
        gyre_http_watch(exchange, &(gyre_http_watcher){.finished = count_aborted_request}, arg);
    else
        gyre_websocket_accept(exchange, request,
                              &(gyre_websocket_options){.handler = &echo, .compress = true});
    test_state.request_count++;
}

static int set_up_server_channel(gyre_channel *channel, void *service) {
    int error = gyre_tls_add(channel, test_state.server_tls, nullptr);
    return error ? error : gyre_http_serve(channel, service);
}

static int add_tls(gyre_channel *channel, const gyre_url *url, void *) {
    return url->secure ? gyre_tls_add(channel, test_state.client_tls, url->host) : -EINVAL;
}

static void check_echo(gyre_context *, gyre_message *message) {
    char expected[64];
    int sender = (*gyre_buffer_data(message->data) - '0') % SENDER_COUNT;
    size_t size = format_message(expected, sender, test_state.next_numbers[sender]++);
    test_state.error_count += message->type != &gyre_websocket_text_type ||
                              gyre_buffer_size(message->data) != size ||
                              memcmp(gyre_buffer_data(message->data), expected, size) != 0;
    test_state.echo_count++;
}

static void count_pongs(gyre_context *, gyre_message *event) {
    test_state.pong_count += event->type == &gyre_websocket_pong_type;
}

/* The certificate is for `names`. */
static gyre_future *open_wss(loop_fixture *fixture, const char *names, const char *path) {
    static const gyre_handler checker = {.message = check_echo, .event = count_pongs};
    static gyre_http_service service = {.request = on_request};
    test_certificate certificate =
        create_certificate((certificate_request){"server", .names = names});
    gyre_tls_identity identity = {.certificate_pem = certificate.certificate,
                                  .key_pem = certificate.key};
    assert_ok(
        gyre_tls_server_new(&(gyre_tls_options){.identity = identity}, &test_state.server_tls));
    assert_ok(gyre_tls_client_new(&(gyre_tls_options){.ca_pem = certificate.certificate},
                                  &test_state.client_tls));
    test_state.group = start_group(fixture, 2);
    assert_ok(
        gyre_server_new(&(gyre_server_options){.loop = gyre_group_loop(test_state.group, 0),
                                               .address = "127.0.0.1:0"},
                        &(gyre_channel_options){.setup = set_up_server_channel, .arg = &service},
                        &test_state.server));
    assert_ok(gyre_http_client_new(
        &(gyre_http_client_options){gyre_group_loop(test_state.group, 1), .setup = add_tls},
        &test_state.client));

    char url[64];
    snprintf(url, sizeof url, "wss://127.0.0.1:%u%s",
             gyre_address_port(gyre_server_address(test_state.server)), path);
    gyre_websocket_options options = {&checker, .handshake_timeout = GYRE_FOREVER,
                                      .compress = true};
    gyre_future *connected = nullptr;
    assert_ok(gyre_websocket_connect(test_state.client, url, &options, &connected));
    return connected;
}

static int tear_down_test(void **state) {
    gyre_channel_release(test_state.channel);
    gyre_http_client_free(test_state.client);
    gyre_server_free(test_state.server);
    gyre_group_shutdown_now(test_state.group);
    gyre_group_free(test_state.group);
    gyre_tls_release(test_state.client_tls);
    gyre_tls_release(test_state.server_tls);
    memset(&test_state, 0, sizeof test_state);
    return teardown_loop_fixture(state);
}

static void *send_messages(void *sender) {
    for (int i = 0; i < MESSAGE_COUNT; i++) {
        char text[64];
        size_t size = format_message(text, (int)(intptr_t)sender, i);
        int error = i % 2 ? gyre_websocket_send(test_state.channel, GYRE_WEBSOCKET_TEXT, text, size)
                          : gyre_websocket_send_buffer(test_state.channel, GYRE_WEBSOCKET_TEXT,
                                                       gyre_buffer_copy(nullptr, text, size));
        test_state.error_count += error != 0;
    }
    return nullptr;
}

static void other_threads_send_in_order_ping_and_close(void **state) {
    gyre_future *connected = open_wss(*state, "IP:127.0.0.1", "/");
    assert_ok(gyre_future_wait(connected, TEST_TIMEOUT));
    test_state.channel = gyre_future_take(connected);
    gyre_future_release(connected);

    pthread_t senders[SENDER_COUNT];
    for (intptr_t i = 0; i < SENDER_COUNT; i++)
        assert_ok(pthread_create(&senders[i], nullptr, send_messages, (void *)i));
    for (int i = 0; i < SENDER_COUNT; i++) pthread_join(senders[i], nullptr);
    assert_status(gyre_websocket_send(test_state.channel, GYRE_WEBSOCKET_TEXT, "\xff", 1),
                  GYRE_EMALFORMED);
    assert_ok(gyre_websocket_ping(test_state.channel, "p", 1));
    wait_until(test_state.pong_count && test_state.echo_count == SENDER_COUNT * MESSAGE_COUNT);
    assert_int_equal(test_state.error_count, 0);

    assert_ok(gyre_websocket_close(test_state.channel, 4001, "done"));
    wait_until(test_state.close_code);
    assert_int_equal(test_state.close_code, 4001);
    assert_status(gyre_websocket_send(test_state.channel, GYRE_WEBSOCKET_TEXT, "late", 4),
                  GYRE_ECLOSED);
}

static void a_certificate_for_another_name_fails_before_the_request(void **state) {
    assert_status(wait_and_release(open_wss(*state, "DNS:other.test", "/")), GYRE_ECERTNAME);
    assert_int_equal(test_state.request_count, 0);
}

static void a_cancel_on_another_thread_closes_the_connection(void **state) {
    gyre_future *connected = open_wss(*state, "IP:127.0.0.1", "/silent");
    wait_until(test_state.request_count);
    assert_ok(gyre_future_cancel(connected));
    assert_status(wait_and_release(connected), -ECANCELED);
    wait_until(test_state.aborted_request_count);
}

#define wss_test(function)                                                                         \
    cmocka_unit_test_setup_teardown(function, setup_loop_fixture, tear_down_test)

int main() {
    const struct CMUnitTest tests[] = {
        wss_test(other_threads_send_in_order_ping_and_close),
        wss_test(a_certificate_for_another_name_fails_before_the_request),
        wss_test(a_cancel_on_another_thread_closes_the_connection),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
