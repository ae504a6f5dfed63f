/* Output while a post-handshake message, here a session ticket, is partly received. */
#include "tls/pair.h"

enum { RECORD_HEADER_SIZE = 5, MIN_FRAGMENT_SIZE = 512 };

typedef struct {
    uint8_t bytes[4096];
    size_t size;
} remaining_records;

/* Gives the client the first record of a ticket that spans several. */
static remaining_records send_partial_ticket(tls_pair *pair) {
    /* A ticket contains the client's certificate, which makes it larger than one fragment. */
    test_certificate alice =
        tls_issue_certificate(pair, "alice", "DNS:a.long.name.example.test,DNS:alice.test");
    pair->client_options.identity = tls_get_identity(&alice);
    pair->server_options.ca_pem = pair->ca.certificate;
    tls_pair_open(pair);
    assert_true(
        SSL_set_max_send_fragment(gyre_tls_native(pair->server.channel), MIN_FRAGMENT_SIZE));
    tls_transfer_output(&pair->client, &pair->server, SIZE_MAX);
    tls_transfer_output(&pair->server, &pair->client, SIZE_MAX);
    tls_transfer_output(&pair->client, &pair->server, SIZE_MAX);
    assert_events(pair->client, HANDSHAKE_EVENTS);
    assert_events(pair->server, HANDSHAKE_EVENTS);

    size_t size = 0;
    const uint8_t *bytes = (const uint8_t *)gyre_test_channel_output(pair->server.test, &size);
    size_t first_size = RECORD_HEADER_SIZE + (size_t)(bytes[3] << 8 | bytes[4]);
    remaining_records remaining = {.size = size - first_size};
    assert_in_range(remaining.size, 1, sizeof remaining.bytes);
    memcpy(remaining.bytes, bytes + first_size, remaining.size);
    gyre_test_channel_feed(pair->client.test, bytes, first_size);
    return remaining;
}

static void a_write_waits_for_the_rest_of_the_message(void **state) {
    tls_pair *pair = *state;
    spy done = {};
    remaining_records remaining = send_partial_ticket(pair);
    assert_ok(tls_write_text_with_completion(&pair->client, "request", &done));
    tls_pair_exchange(pair);
    assert_status(tls_get_close_status(&pair->client), GYRE_EPENDING);
    gyre_test_channel_feed(pair->client.test, remaining.bytes, remaining.size);
    tls_pair_exchange(pair);
    assert_events(pair->server, "read request\n");
    assert_int_equal(done.calls, 1);
    assert_ok(done.status);
}

static void a_close_waits_for_the_rest_of_the_message(void **state) {
    tls_pair *pair = *state;
    remaining_records remaining = send_partial_ticket(pair);
    gyre_channel_close(pair->client.channel);
    tls_pair_exchange(pair);
    gyre_test_channel_feed(pair->client.test, remaining.bytes, remaining.size);
    tls_pair_exchange(pair);
    assert_events(pair->server, "input ended\n");
}

static void a_waiting_write_fails_if_the_input_ends(void **state) {
    tls_pair *pair = *state;
    static spy done;
    pair->client_options.allow_truncation = true;
    send_partial_ticket(pair);
    assert_ok(tls_write_text_with_completion(&pair->client, "request", &done));
    gyre_test_channel_run(pair->client.test);
    gyre_test_channel_end_input(pair->client.test);
    assert_status(tls_get_close_status(&pair->client), GYRE_ETRUNCATED);
    assert_status(done.status, GYRE_ETRUNCATED);
}

static void a_key_update_precedes_the_next_write_or_close(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    assert_true(SSL_key_update(gyre_tls_native(pair->client.channel), SSL_KEY_UPDATE_REQUESTED));
    tls_write_text(&pair->client, "request");
    tls_pair_exchange(pair);
    assert_events(pair->server, "read request\n");
    assert_true(SSL_key_update(gyre_tls_native(pair->server.channel), SSL_KEY_UPDATE_REQUESTED));
    gyre_channel_close(pair->server.channel);
    tls_pair_exchange(pair);
    assert_events(pair->client, "input ended\n");
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_write_waits_for_the_rest_of_the_message),
        tls_pair_test(a_close_waits_for_the_rest_of_the_message),
        tls_pair_test(a_waiting_write_fails_if_the_input_ends),
        tls_pair_test(a_key_update_precedes_the_next_write_or_close),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
