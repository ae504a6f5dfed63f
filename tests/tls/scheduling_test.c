/* TLS shares a loop fairly, and does not depend on the loop's task queues. */
#include "tls/socket_fixture.h"

enum { KEY_UPDATE_COUNT = 200, TASK_COUNT = 1000 };

static tls_socket_server server;
static spy key_updates;

static void count_key_update(int is_sent, int, int content_type, const void *, size_t, SSL *,
                             void *) {
    if (!is_sent && content_type == SSL3_RT_HANDSHAKE) spy_task(&key_updates, 0);
}

/* These records yield no plaintext, so no later handler could end the time slice. */
static void decryption_yields_between_records(void **state) {
    tls_pair *pair = *state;
    tls_socket_server_connect(&server, pair, false);
    key_updates = (spy){.clock = &pair->fixture->clock, .cost = GYRE_MS(1)};
    SSL_set_msg_callback(gyre_tls_native(server.channel), count_key_update);
    SSL *client = gyre_tls_native(pair->client.channel);
    tls_write_text(&pair->client, "first");
    gyre_test_channel_run(pair->client.test);
    for (int i = 0; i < KEY_UPDATE_COUNT; i++)
        assert_true(SSL_key_update(client, SSL_KEY_UPDATE_NOT_REQUESTED) &&
                    SSL_do_handshake(client));
    tls_write_text(&pair->client, "last");
    gyre_channel_close(pair->client.channel);
    tls_send_client_output(&server);
    peer_shutdown_output(&server.remote);
    for (long turn_count = 0; !server.is_closed; turn_count++) {
        long previous_count = key_updates.calls;
        run_turns(pair->fixture->loop, 1, 0);
        assert_in_range(key_updates.calls - previous_count, 0, 32);
        assert_in_range(turn_count, 0, 100 * KEY_UPDATE_COUNT);
    }
    assert_int_equal(server.received_bytes, strlen("firstlast"));
    assert_ok(server.error);
    tls_socket_server_close(&server);
}

static void a_flush_does_not_wait_for_end_of_turn_tasks(void **state) {
    tls_pair *pair = *state;
    static spy tasks;
    tls_socket_server_connect(&server, pair, false);
    tasks = (spy){.clock = &pair->fixture->clock, .cost = GYRE_MS(1)};
    for (int i = 0; i < TASK_COUNT; i++)
        assert_ok(gyre_loop_submit_end_of_turn(pair->fixture->loop, spy_task, &tasks));
    assert_ok(gyre_channel_write(server.channel, "reply", strlen("reply")));
    run_turns(pair->fixture->loop, 1, 0);
    tls_receive_server_output(&server);
    assert_events(pair->client, "read reply\n");
    tls_socket_server_close(&server);
}

static void an_empty_write_encrypts_at_once(void **state) {
    tls_pair *pair = *state;
    tls_socket_server_connect(&server, pair, false);
    assert_ok(gyre_channel_write(server.channel, "reply", strlen("reply")));
    assert_ok(gyre_channel_write(server.channel, "", 0));
    assert_true(gyre_channel_queued(server.channel) > strlen("reply"));
    run_until(pair->fixture, tls_receive_server_output(&server));
    assert_events(pair->client, "read reply\n");
    tls_socket_server_close(&server);
}

/* Encryption copies a buffer that many channels may share, as in a broadcast. */
static void writes_to_a_blocked_peer_stay_unencrypted(void **state) {
    enum { WRITE_SIZE = 16 << 10, WRITE_COUNT = 64, MAX_ENCRYPTED_BYTES = 128 << 10 };
    static const uint8_t bytes[WRITE_SIZE];
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    BIO *records = SSL_get_wbio(gyre_tls_native(pair->server.channel));
    uint64_t handshake_bytes = BIO_number_written(records);
    gyre_test_channel_accept(pair->server.test, 0);
    for (int i = 0; i < WRITE_COUNT; i++) {
        assert_ok(gyre_channel_write(pair->server.channel, bytes, sizeof bytes));
        gyre_test_channel_run(pair->server.test);
    }
    assert_in_range(BIO_number_written(records) - handshake_bytes, 1, MAX_ENCRYPTED_BYTES);
    gyre_test_channel_accept(pair->server.test, SIZE_MAX);
    assert_int_equal(gyre_channel_queued(pair->server.channel), 0);
    assert_true(BIO_number_written(records) - handshake_bytes > WRITE_COUNT * sizeof bytes);
}

static void resubmit_task(void *loop, int status) {
    if (!status) gyre_loop_submit_end_of_turn(loop, resubmit_task, loop);
}

static void a_handshake_proceeds_while_the_task_queue_is_full(void **state) {
    tls_pair *pair = *state;
    gyre_loop *loop = start_manual_loop(pair->fixture, (gyre_loop_options){.task_limit = 16});
    tls_pair_open(pair);
    tls_socket_server_open(&server, pair, false);
    while (!gyre_loop_submit_end_of_turn(loop, resubmit_task, loop)) continue;
    tls_send_client_output(&server);
    run_until(pair->fixture, server.is_closed || peer_is_readable(&server.remote));
    assert_ok(server.error);
    tls_socket_server_close(&server);
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(decryption_yields_between_records),
        tls_pair_test(a_flush_does_not_wait_for_end_of_turn_tasks),
        tls_pair_test(an_empty_write_encrypts_at_once),
        tls_pair_test(writes_to_a_blocked_peer_stay_unencrypted),
        tls_pair_test(a_handshake_proceeds_while_the_task_queue_is_full),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
