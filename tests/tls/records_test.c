/* Reads and writes on an open connection. */
#include "tls/pair.h"

#include <gyre/file_region.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RECORD_OVERHEAD = 22, LARGE_SIZE = 1 << 20 };

static void a_record_is_delivered_once_it_is_complete(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    tls_write_text(&pair->client, "whole");
    gyre_test_channel_run(pair->client.test);
    size_t size = 0;
    const char *bytes = gyre_test_channel_output(pair->client.test, &size);
    for (size_t i = 0; i < size; i++) {
        assert_events(pair->server, "");
        gyre_test_channel_feed(pair->server.test, bytes + i, 1);
    }
    assert_events(pair->server, "read whole\n");
}

static void a_pause_within_a_record_loses_nothing(void **state) {
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    tls_add_pausing_line_reader(&pair->server);
    tls_write_text(&pair->client, "one\ntwo\n");
    tls_pair_exchange(pair);
    gyre_test_channel_end_input(pair->server.test);
    const char *expected[] = {"read one\n", "read two\n", "error GYRE_ETRUNCATED\n"};
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        assert_events(pair->server, expected[i]);
        gyre_channel_resume(pair->server.channel);
        gyre_test_channel_run(pair->server.test);
    }
}

static void small_writes_of_a_turn_share_a_record(void **state) {
    tls_pair *pair = *state;
    spy done = {};
    tls_pair_establish(pair);
    for (int i = 0; i < 100; i++) {
        tls_write_text(&pair->client, "ab");
        assert_ok(tls_write_text_with_completion(&pair->client, "c", &done));
    }
    assert_int_equal(tls_transfer_output(&pair->client, &pair->server, SIZE_MAX),
                     300 + RECORD_OVERHEAD);
    assert_int_equal(done.calls, 100);
}

static void a_write_completes_when_its_last_byte_is_sent(void **state) {
    tls_pair *pair = *state;
    spy sent = {}, failed = {};
    tls_pair_establish(pair);
    gyre_test_channel_accept(pair->client.test, 4 + RECORD_OVERHEAD - 1);
    assert_ok(tls_write_text_with_completion(&pair->client, "sent", &sent));
    gyre_test_channel_run(pair->client.test);
    assert_int_equal(sent.calls, 0);
    gyre_test_channel_accept(pair->client.test, 1);
    assert_int_equal(sent.calls, 1);
    assert_ok(sent.status);

    assert_ok(tls_write_text_with_completion(&pair->client, "lost", &failed));
    gyre_test_channel_reset(pair->client.test);
    assert_int_equal(failed.calls, 1);
    assert_status(failed.status, -ECONNRESET);
}

static char *generate_letters(size_t size, uint64_t *seed) {
    char *letters = calloc(1, size + 1);
    for (size_t i = 0; i < size; i++) letters[i] = (char)('a' + next_random(seed) % 26);
    return letters;
}

static int create_memory_file(const char *bytes, size_t size) {
    int fd = memfd_create("region", MFD_CLOEXEC);
    assert_int_equal(write(fd, bytes, size), size);
    return fd;
}

static void assert_read(const tls_endpoint *self, const char *letters,
                        const char *expected_suffix) {
    const char *events = gyre_test_channel_events(self->test);
    size_t start = strlen("read "), size = strlen(letters);
    assert_int_equal(strlen(events), start + size + strlen(expected_suffix));
    assert_true(!memcmp(events + start, letters, size));
    assert_string_equal(events + start + size, expected_suffix);
}

static void any_mix_of_writes_arrives_in_order_before_the_end(void **state) {
    tls_pair *pair = *state;
    for (uint64_t iteration = 1; iteration <= 8; iteration++) {
        uint64_t seed = iteration;
        char *letters = generate_letters(LARGE_SIZE / 2, &seed);
        spy done = {};
        long file_count = 0;
        tls_pair_establish(pair);
        gyre_channel *channel = pair->client.channel;
        for (size_t offset = 0, size = 0; offset < LARGE_SIZE / 2; offset += size) {
            size = next_random(&seed) % (1U << next_random(&seed) % 18);
            if (size > LARGE_SIZE / 2 - offset) size = LARGE_SIZE / 2 - offset;
            bool is_file = next_random(&seed) % 4 == 0;
            file_count += is_file;
            assert_ok(is_file ? gyre_channel_write_file(channel,
                                                        create_memory_file(letters + offset, size),
                                                        0, size, spy_task, &done)
                              : gyre_channel_write(channel, letters + offset, size));
            if (next_random(&seed) % 8 == 0) gyre_test_channel_run(pair->client.test);
        }
        gyre_channel_end_output(channel);
        tls_pair_exchange_in_chunks(pair, 1000 + next_random(&seed) % 100000);
        assert_read(&pair->server, letters, "\ninput ended\n");
        assert_int_equal(done.calls, file_count);
        assert_int_equal(gyre_channel_queued(channel), 0);
        free(letters);
    }
}

static void a_file_is_read_only_as_fast_as_the_peer_receives(void **state) {
    tls_pair *pair = *state;
    spy done = {};
    char *letters = generate_letters(LARGE_SIZE, &(uint64_t){1});
    tls_pair_establish(pair);
    gyre_test_channel_accept(pair->server.test, 0);
    long initial_bytes = pair->fixture->heap.live_bytes;
    assert_ok(gyre_channel_write_file(pair->server.channel, create_memory_file(letters, LARGE_SIZE),
                                      0, LARGE_SIZE, spy_task, &done));
    gyre_test_channel_run(pair->server.test);
    assert_in_range(pair->fixture->heap.live_bytes - initial_bytes, 0, LARGE_SIZE / 4);
    assert_false(gyre_channel_is_writable(pair->server.channel));
    assert_int_equal(done.calls, 0);

    gyre_test_channel_accept(pair->server.test, SIZE_MAX);
    tls_pair_exchange(pair);
    assert_read(&pair->client, letters, "\n");
    assert_int_equal(done.calls, 1);
    assert_true(gyre_channel_is_writable(pair->server.channel));
    free(letters);
}

static void a_file_that_shrinks_fails_the_channel(void **state) {
    tls_pair *pair = *state;
    spy done = {};
    tls_pair_establish(pair);
    int fd = create_memory_file("12345", 5);
    assert_ok(gyre_channel_write_file(pair->server.channel, fd, 0, 5, spy_task, &done));
    assert_ok(ftruncate(fd, 2));
    gyre_test_channel_run(pair->server.test);
    assert_status(tls_get_close_status(&pair->server), GYRE_ETRUNCATED);
    assert_status(done.status, GYRE_ETRUNCATED);
}

static void nothing_is_sent_unencrypted(void **state) {
    static const gyre_message_type unknown_type = {.name = "unknown"};
    tls_pair *pair = *state;
    tls_pair_establish(pair);
    gyre_message message = gyre_message_of(&unknown_type, pair);
    assert_status(gyre_channel_write_message(pair->client.channel, message, nullptr, nullptr),
                  GYRE_EUNHANDLED);
    tls_write_text(&pair->server, "waiting");
    gyre_context_remove(gyre_pipeline_next(pair->server.channel, nullptr));
    assert_status(gyre_channel_write(pair->server.channel, "secret", 6), GYRE_ECLOSED);
    assert_int_equal(tls_transfer_output(&pair->server, &pair->client, SIZE_MAX), 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        tls_pair_test(a_record_is_delivered_once_it_is_complete),
        tls_pair_test(a_pause_within_a_record_loses_nothing),
        tls_pair_test(small_writes_of_a_turn_share_a_record),
        tls_pair_test(a_write_completes_when_its_last_byte_is_sent),
        tls_pair_test(any_mix_of_writes_arrives_in_order_before_the_end),
        tls_pair_test(a_file_is_read_only_as_fast_as_the_peer_receives),
        tls_pair_test(a_file_that_shrinks_fails_the_channel),
        tls_pair_test(nothing_is_sent_unencrypted),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
