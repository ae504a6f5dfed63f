/* TLS timeouts count the peer's delays, but not loop stalls or time in the handshake queue. */
#include "tls/socket_fixture.h"

enum { CLIENT_COUNT = 40 };

static void a_flight_that_arrived_during_a_stall_completes_the_handshake(void **state) {
    tls_pair *pair = *state;
    static tls_socket_server server;
    tls_pair_open(pair);
    tls_socket_server_open(&server, pair, false);
    tls_send_client_output(&server);
    tls_receive_server_flight(&server);
    tls_send_client_output(&server);
    pair->fixture->clock.now += GYRE_SECONDS(11);
    run_until(pair->fixture, server.is_active || server.is_closed);
    assert_ok(server.error);
    tls_socket_server_close(&server);
}

static void waiting_in_the_handshake_queue_does_not_time_out(void **state) {
    tls_pair *pair = *state;
    static tls_socket_server servers[CLIENT_COUNT];
    tls_pair_open(pair);
    size_t size = 0;
    const char *hello = gyre_test_channel_output(pair->client.test, &size);
    for (int i = 0; i < CLIENT_COUNT; i++) tls_socket_server_open(&servers[i], pair, false);
    for (int i = 0; i < CLIENT_COUNT; i++)
        assert_int_equal(peer_send_bytes(&servers[i].remote, hello, size), size);
    run_turns(pair->fixture->loop, 1, 0);
    tls_socket_server *last = &servers[CLIENT_COUNT - 1];
    assert_true(SSL_in_before(gyre_tls_native(last->channel)));

    advance_clock(pair->fixture, GYRE_SECONDS(11));
    assert_ok(last->error);
    tls_receive_server_flight(last);
    tls_send_client_output(last);
    run_until(pair->fixture, last->is_active);
    for (int i = 0; i < CLIENT_COUNT; i++) tls_socket_server_close(&servers[i]);
}

static void a_paused_handshake_does_not_time_out(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    gyre_channel_pause(pair->server.channel);
    tls_transfer_output(&pair->client, &pair->server, SIZE_MAX);
    gyre_test_channel_advance(pair->server.test, GYRE_MINUTES(1));
    gyre_channel_resume(pair->server.channel);
    tls_pair_exchange(pair);
    assert_events(pair->server, HANDSHAKE_EVENTS);
}

static void single_bytes_do_not_extend_a_handshake(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    const char *hello = gyre_test_channel_output(pair->client.test, nullptr);
    for (int i = 0; i < 10; i++) {
        gyre_test_channel_feed(pair->server.test, hello + i, 1);
        gyre_test_channel_advance(pair->server.test, GYRE_SECONDS(1));
    }
    assert_status(tls_get_close_status(&pair->server), GYRE_EHANDSHAKETIMEOUT);
}

/* Sends an encrypted request to the server, one byte per `interval`, except for the last
 * `omitted_bytes`. */
static void send_record_slowly(tls_pair *pair, int64_t interval, size_t omitted_bytes) {
    size_t size = 0;
    tls_write_text(&pair->client, "request");
    gyre_test_channel_run(pair->client.test);
    const char *record = gyre_test_channel_output(pair->client.test, &size);
    for (size_t i = 0; i < size - omitted_bytes; i++) {
        gyre_test_channel_advance(pair->server.test, interval);
        gyre_test_channel_feed(pair->server.test, record + i, 1);
    }
}

static void a_partial_record_times_out_only_without_progress(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    send_record_slowly(pair, GYRE_SECONDS(59), 0);
    gyre_test_channel_advance(pair->server.test, GYRE_HOURS(1));
    assert_events(pair->server, "read request\n");
    send_record_slowly(pair, 0, 1);
    gyre_test_channel_advance(pair->server.test, GYRE_SECONDS(60) - 1);
    assert_events(pair->server, "");
    gyre_test_channel_advance(pair->server.test, 1);
    assert_events(pair->server, "error GYRE_EFRAMETIMEOUT\n");
}

static void a_partial_record_does_not_end_a_close(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    send_record_slowly(pair, 0, 1);
    gyre_test_channel_accept(pair->server.test, 0);
    tls_write_text(&pair->server, "response");
    gyre_channel_close(pair->server.channel);
    for (int i = 0; i < 3; i++) {
        gyre_test_channel_advance(pair->server.test, GYRE_SECONDS(50));
        gyre_test_channel_accept(pair->server.test, 1);
    }
    gyre_test_channel_accept(pair->server.test, SIZE_MAX);
    tls_transfer_output(&pair->server, &pair->client, SIZE_MAX);
    assert_events(pair->client, "read response\ninput ended\n");
    gyre_test_channel_end_input(pair->server.test);
    assert_ok(tls_get_close_status(&pair->server));
}

static void a_drain_waits_for_a_record_that_makes_progress(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    gyre_test_channel_drain(pair->server.test);
    send_record_slowly(pair, GYRE_MS(900), 0);
    assert_events(pair->server, "read request\n");
    assert_false(gyre_channel_is_open(pair->server.channel));
}

static void a_drain_gives_a_stalled_record_one_second(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    gyre_test_channel_advance(pair->server.test, GYRE_HOURS(1));
    send_record_slowly(pair, 0, 1);
    gyre_test_channel_drain(pair->server.test);
    gyre_test_channel_advance(pair->server.test, GYRE_MS(999));
    assert_true(gyre_channel_is_open(pair->server.channel));
    gyre_test_channel_advance(pair->server.test, GYRE_MS(1));
    assert_false(gyre_channel_is_open(pair->server.channel));
    assert_events(pair->server, "");
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_flight_that_arrived_during_a_stall_completes_the_handshake),
        tls_pair_test(waiting_in_the_handshake_queue_does_not_time_out),
        tls_pair_test(a_paused_handshake_does_not_time_out),
        tls_pair_test(single_bytes_do_not_extend_a_handshake),
        tls_pair_test(a_partial_record_times_out_only_without_progress),
        tls_pair_test(a_partial_record_does_not_end_a_close),
        tls_pair_test(a_drain_waits_for_a_record_that_makes_progress),
        tls_pair_test(a_drain_gives_a_stalled_record_one_second),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
