/* A close delivers all output, and an error follows the input that was received before it. */
#include "tls/socket_fixture.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

enum { RESPONSE_SIZE = 1 << 20 };

static tls_socket_server server;
static const char response[RESPONSE_SIZE] = {};

static void count_read(gyre_context *context, gyre_buffer *data) {
    *(size_t *)gyre_context_arg(context) += gyre_buffer_size(data);
}

/* Otherwise the fake clock could outrun a byte that the kernel holds back for a delayed ACK. */
static void send_acknowledged_byte(tls_pair *pair) {
    int is_enabled = 1, unacknowledged_bytes = 0;
    assert_ok(setsockopt(gyre_channel_fd(server.channel), IPPROTO_TCP, TCP_QUICKACK, &is_enabled,
                         sizeof is_enabled));
    tls_write_text(&pair->client, "x");
    tls_send_client_output(&server);
    run_until(pair->fixture,
              !ioctl(server.remote.fd, SIOCOUTQ, &unacknowledged_bytes) && !unacknowledged_bytes);
    run_until_idle(pair->fixture);
}

static void a_close_delivers_every_byte_to_a_slow_reader_that_keeps_sending(void **state) {
    static const gyre_handler counter = {.name = "counter", .read = count_read};
    static size_t received_bytes;
    tls_pair *pair = *state;
    tls_socket_server_connect(&server, pair, true);
    assert_ok(gyre_pipeline_add(pair->client.channel, &counter, &received_bytes));
    assert_ok(gyre_channel_write(server.channel, response, sizeof response));
    gyre_channel_close(server.channel);
    while (received_bytes < sizeof response) {
        advance_clock(pair->fixture, GYRE_SECONDS(1));
        assert_false(server.is_closed);
        send_acknowledged_byte(pair);
        run_until(pair->fixture, tls_receive_server_output(&server) || server.remote.end);
        assert_int_equal(server.remote.end, 0);
    }
    run_until(pair->fixture, (tls_receive_server_output(&server), server.remote.end));
    assert_int_equal(server.remote.end, PEER_EOF);
    assert_events(pair->client, "input ended\n");
    tls_socket_server_close(&server);
}

static void received_input_precedes_a_write_error(void **state) {
    tls_pair *pair = *state;
    for (int is_paused = 0; is_paused < 2; is_paused++) {
        tls_socket_server_connect(&server, pair, false);
        if (is_paused) gyre_channel_pause(server.channel);
        assert_ok(gyre_channel_write(server.channel, response, sizeof response));
        run_until_idle(pair->fixture);
        tls_write_text(&pair->client, "too large");
        tls_send_client_output(&server);
        peer_close(&server.remote);
        run_until_idle(pair->fixture);
        gyre_channel_resume(server.channel);
        run_until(pair->fixture, server.is_closed);
        assert_int_equal(server.received_bytes, strlen("too large"));
        assert_status(server.error, -ECONNRESET);
        tls_socket_server_close(&server);
    }
}

static void input_in_the_handshake_queue_precedes_a_reset(void **state) {
    tls_pair *pair = *state;
    enum { OTHER_COUNT = 50 };
    static tls_socket_server others[OTHER_COUNT];
    tls_pair_open(pair);
    for (int i = 0; i < OTHER_COUNT; i++) tls_socket_server_open(&others[i], pair, false);
    tls_socket_server_open(&server, pair, true);
    tls_send_client_output(&server);
    tls_receive_server_flight(&server);
    for (int i = 0; i < OTHER_COUNT; i++) peer_send_text(&others[i].remote, "\x16");
    run_turns(pair->fixture->loop, 1, 0);
    tls_write_text(&pair->client, "request");
    tls_send_client_output(&server);
    peer_reset(&server.remote);
    run_until(pair->fixture, server.is_closed);
    assert_int_equal(server.received_bytes, strlen("request"));
    tls_socket_server_close(&server);
    for (int i = 0; i < OTHER_COUNT; i++) tls_socket_server_close(&others[i]);
}

static void input_buffered_during_a_pause_precedes_a_tls_error(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    tls_add_pausing_line_reader(&pair->server);
    tls_write_text(&pair->client, "one\ntwo\n");
    gyre_test_channel_run(pair->client.test);
    char bytes[256];
    size_t size = 0;
    const char *record = gyre_test_channel_output(pair->client.test, &size);
    memcpy(mempcpy(bytes, record, size), record, size); /* The copy fails authentication. */
    gyre_test_channel_feed(pair->server.test, bytes, 2 * size);
    const char *expected[] = {"read one\n", "read two\n", "error GYRE_ETLS\n"};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_events(pair->server, expected[i]);
        gyre_channel_resume(pair->server.channel);
        gyre_test_channel_run(pair->server.test);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_close_delivers_every_byte_to_a_slow_reader_that_keeps_sending),
        tls_pair_test(received_input_precedes_a_write_error),
        tls_pair_test(input_in_the_handshake_queue_precedes_a_reset),
        tls_pair_test(input_buffered_during_a_pause_precedes_a_tls_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
