/* The memory of an idle connection, and allocation failures. */
#include "tls/pair.h"

#include <stdlib.h>

/* Counts OpenSSL's large allocations, which are its record and handshake buffers. */
enum { LARGE_BLOCK_SIZE = 16 << 10, HEADER_SIZE = 16 };
static long large_block_count;

static void openssl_free(void *memory, const char *, int) {
    if (!memory) return;
    size_t *block = (size_t *)((char *)memory - HEADER_SIZE);
    large_block_count -= *block >= LARGE_BLOCK_SIZE;
    free(block);
}

static void *openssl_realloc(void *memory, size_t size, const char *file, int line) {
    size_t *block = malloc(HEADER_SIZE + size);
    *block = size;
    large_block_count += size >= LARGE_BLOCK_SIZE;
    size_t old_size = memory ? *(size_t *)((char *)memory - HEADER_SIZE) : 0;
    if (old_size) memcpy((char *)block + HEADER_SIZE, memory, old_size < size ? old_size : size);
    openssl_free(memory, file, line);
    return (char *)block + HEADER_SIZE;
}

static void *openssl_malloc(size_t size, const char *file, int line) {
    return openssl_realloc(nullptr, size, file, line);
}

static void an_idle_connection_holds_no_record_buffer(void **state) {
    tls_pair *pair = *state;
    FOR_EACH_VERSION(pair) {
        tls_pair_establish(pair);
        tls_endpoint_close(&pair->client);
        tls_endpoint_close(&pair->server);
        long initial_count = large_block_count;
        pair->client.host = "127.0.0.1";
        for (int resumed = 0; resumed < 2; resumed++) {
            tls_pair_establish(pair);
            assert_int_equal(large_block_count, initial_count);
            tls_write_text(&pair->client, "ping");
            tls_write_text(&pair->server, "pong");
            tls_pair_exchange(pair);
            assert_int_equal(large_block_count, initial_count);
        }
        pair->client.host = "localhost";
    }
}

static void each_allocation_may_fail(void **state) {
    tls_pair *pair = *state;
    counting_allocator *heap = &pair->fixture->heap;
    static const char large[100000];
    pair->client_options.sessions = GYRE_OFF;
    for (long allocation_number = 1, failures = -1; failures != heap->failures;
         allocation_number++) {
        spy done = {};
        assert_ok(tls_endpoint_open(pair, &pair->server, nullptr));
        assert_ok(tls_endpoint_open(pair, &pair->client, nullptr));
        failures = heap->failures;
        heap->fail_in = allocation_number;
        int error = tls_add_handler(pair->server.channel, &pair->server);
        if (!error) error = tls_add_handler(pair->client.channel, &pair->client);
        if (!error) error = gyre_channel_write(pair->client.channel, large, sizeof large);
        if (!error) error = tls_write_text_with_completion(&pair->client, "end", &done);
        if (!error) tls_pair_exchange(pair);
        heap->fail_in = 0;
        bool is_accepted = !error;
        if (!error && tls_get_close_status(&pair->client) == -ENOMEM) error = -ENOMEM;
        if (!error && tls_get_close_status(&pair->server) == -ENOMEM) error = -ENOMEM;
        if (error)
            assert_status(error, -ENOMEM);
        else
            assert_non_null(strstr(gyre_test_channel_events(pair->server.test), "end\n"));
        tls_endpoint_close(&pair->client);
        assert_int_equal(done.calls, is_accepted);
    }
}

int main() {
    if (!CRYPTO_set_mem_functions(openssl_malloc, openssl_realloc, openssl_free)) return 1;
    const struct CMUnitTest tests[] = {
        tls_pair_test(an_idle_connection_holds_no_record_buffer),
        tls_pair_test(each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
