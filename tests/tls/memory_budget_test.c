/* The memory that TLS buffers for a peer counts in the memory budget. */
#include "tls/pair.h"

#include <gyre/memory_budget.h>

static uint64_t get_used_bytes() {
    gyre_memory_budget_stats stats;
    gyre_memory_budget_get_stats(&stats);
    return stats.used_bytes;
}

static int reset_limit_and_tear_down(void **state) {
    gyre_memory_budget_set_limit(0);
    return tls_pair_teardown(state);
}

#define budget_test(function)                                                                      \
    cmocka_unit_test_setup_teardown(function, tls_pair_setup, reset_limit_and_tear_down)

/* Sends all but the last byte of a record, and returns that byte. */
static char send_partial_record(tls_pair *pair) {
    size_t size = 0;
    tls_write_text(&pair->client, "request");
    gyre_test_channel_run(pair->client.test);
    const char *record = gyre_test_channel_output(pair->client.test, &size);
    gyre_test_channel_feed(pair->server.test, record, size - 1);
    return record[size - 1];
}

static void a_handshake_counts_until_it_ends(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    uint64_t client_bytes = get_used_bytes();
    assert_true(client_bytes >= SSL3_RT_MAX_PLAIN_LENGTH);
    tls_transfer_output(&pair->client, &pair->server, SIZE_MAX);
    assert_true(get_used_bytes() >= client_bytes + SSL3_RT_MAX_PLAIN_LENGTH);
    tls_pair_exchange(pair);
    assert_int_equal(get_used_bytes(), 0);
}

/* OpenSSL allocates for the size that a message's header declares. */
static void a_client_hello_that_declares_a_large_size_counts_in_full(void **state) {
    static const uint8_t record_start[] = {22, 3, 1, 0, 5, SSL3_MT_CLIENT_HELLO, 2, 0, 0, 3};
    tls_pair *pair = *state;
    tls_pair_open(pair);
    tls_endpoint_close(&pair->client);
    gyre_test_channel_feed(pair->server.test, record_start, sizeof record_start);
    assert_true(get_used_bytes() >= 128 << 10);
}

static void a_partial_record_counts_until_it_is_complete(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    char last_byte = send_partial_record(pair);
    assert_true(get_used_bytes() >= SSL3_RT_MAX_PLAIN_LENGTH);
    gyre_test_channel_feed(pair->server.test, &last_byte, 1);
    assert_int_equal(get_used_bytes(), 0);
}

static void a_partial_record_past_the_budget_fails_and_is_freed(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    assert_ok(gyre_memory_budget_set_limit(8 << 10));
    send_partial_record(pair);
    assert_events(pair->server, "error GYRE_EMEMORYBUDGET\n");
    assert_status(tls_get_close_status(&pair->server), GYRE_EMEMORYBUDGET);
    assert_int_equal(get_used_bytes(), 0);
}

static void a_handshake_past_the_budget_fails_and_is_freed(void **state) {
    tls_pair *pair = *state;
    tls_pair_open(pair);
    char hello[64];
    memcpy(hello, gyre_test_channel_output(pair->client.test, nullptr), sizeof hello);
    tls_endpoint_close(&pair->client);
    assert_ok(gyre_memory_budget_set_limit(8 << 10));
    gyre_test_channel_feed(pair->server.test, hello, sizeof hello);
    assert_status(tls_get_close_status(&pair->server), GYRE_EMEMORYBUDGET);
    assert_int_equal(get_used_bytes(), 0);
}

static void count_buffered_input(gyre_context *context, gyre_buffer *) {
    gyre_context_count_buffered(context, 1 << 20);
}

static void reply_to_error(gyre_context *context, int error) {
    gyre_context_count_buffered(context, -(1 << 20));
    gyre_context_write(context, gyre_errname(error), strlen(gyre_errname(error)));
}

static void a_later_handler_can_answer_the_error(void **state) {
    static const gyre_handler buffering_handler = {
        .name = "holder", .read = count_buffered_input, .error = reply_to_error};
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    assert_ok(gyre_pipeline_add(pair->server.channel, &buffering_handler, nullptr));
    assert_ok(gyre_memory_budget_set_limit(512 << 10));
    tls_write_text(&pair->client, "request");
    tls_pair_exchange(pair);
    assert_events(pair->client, "read GYRE_EMEMORYBUDGET\ninput ended\n");
}

int main() {
    const struct CMUnitTest tests[] = {
        budget_test(a_handshake_counts_until_it_ends),
        budget_test(a_client_hello_that_declares_a_large_size_counts_in_full),
        budget_test(a_partial_record_counts_until_it_is_complete),
        budget_test(a_partial_record_past_the_budget_fails_and_is_freed),
        budget_test(a_handshake_past_the_budget_fails_and_is_freed),
        budget_test(a_later_handler_can_answer_the_error),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
