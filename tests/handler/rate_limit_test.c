#include "handler/handler_fixture.h"
#include "handler/rate_limit/token_bucket.h"
#include "support/peer_socket.h"
#include "support/spy.h"

/* After a burst of four bytes, two pass in each step. */
#define STEP GYRE_MS(20)
static const gyre_rate_limit_options low_rate = {.rate = 100, .burst = 4};

static uint8_t large_payload[1 << 20];

static size_t take_output_size(gyre_test_channel *test) {
    size_t size = 0;
    gyre_test_channel_output(test, &size);
    return size;
}

static void input_comes_in_steps_after_the_burst_and_its_end_comes_last(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_read_rate_limit_add(self->channel, &low_rate, nullptr));
    gyre_test_channel_feed_text(self->test, "abcdefgh");
    gyre_test_channel_feed_text(self->test, "ij");
    gyre_test_channel_end_input(self->test);
    assert_events_after(self, STEP - GYRE_US(1), "read abcd\n");
    assert_int_equal(gyre_test_channel_unread(self->test), 2);
    assert_events_after(self, GYRE_US(1), "read ef\n");
    assert_events_after(self, STEP, "read gh\n");
    assert_events_after(self, STEP, "read ij\ninput ended\n");
}

static void a_pause_accumulates_no_more_tokens_than_the_burst(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_read_rate_limit_add(self->channel, &low_rate, nullptr));
    gyre_test_channel_feed_text(self->test, "abcdefghijklmnop");
    gyre_channel_pause(self->channel);
    assert_events_after(self, GYRE_MINUTES(1), "read abcd\n");
    gyre_channel_resume(self->channel);
    assert_events_after(self, 0, "read ef\nread ghij\n");
}

static void a_drain_waits_for_the_input_that_has_arrived(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_read_rate_limit_add(self->channel, &low_rate, nullptr));
    gyre_test_channel_feed_text(self->test, "abcdef");
    gyre_test_channel_feed_text(self->test, "unread");
    gyre_test_channel_drain(self->test);
    assert_events_after(self, STEP, "read abcd\nread ef\n");
    assert_events_after(self, 3 * STEP, "read un\nread re\nread ad\n");
    assert_false(gyre_channel_is_open(self->channel));
}

static void output_completions_and_the_close_keep_their_order(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_write_rate_limit_add(self->channel, &low_rate, nullptr));
    assert_ok(write_text(self, "a", trace_task, "1"));
    assert_ok(write_text(self, "bcdef", trace_task, "2"));
    assert_ok(write_text(self, "", trace_task, "3"));
    assert_ok(write_as_file(self, "ghijk", 5, trace_task, "4"));
    gyre_channel_close(self->channel);
    assert_output_after(self, 0, "abcd");
    assert_trace("1");
    assert_output_after(self, STEP, "ef");
    assert_trace("23");
    assert_output_after(self, 2 * STEP, "ghij");
    assert_false(gyre_test_channel_output_ended(self->test));
    assert_output_after(self, STEP, "k");
    assert_trace("4");
    assert_true(gyre_test_channel_output_ended(self->test));
}

static void delayed_output_counts_as_queued_and_fails_with_the_channel(void **state) {
    handler_fixture *self = *state;
    spy done = {};
    assert_ok(gyre_write_rate_limit_add(self->channel, &low_rate, nullptr));
    assert_ok(gyre_channel_write(self->channel, large_payload, sizeof large_payload));
    assert_ok(write_text(self, "x", spy_task, &done));
    gyre_test_channel_advance(self->test, STEP);
    assert_int_equal(gyre_channel_queued(self->channel), sizeof large_payload + 1 - 6);
    assert_false(gyre_channel_is_writable(self->channel));
    gyre_test_channel_reset(self->test);
    assert_int_equal(done.calls, 1);
    assert_status(done.status, -ECONNRESET);
}

static void small_delayed_writes_are_coalesced(void **state) {
    enum { WRITE_COUNT = 100000 };
    handler_fixture *self = *state;
    assert_ok(gyre_write_rate_limit_add(self->channel, &low_rate, nullptr));
    long initial_bytes = self->fixture->heap.live_bytes;
    for (int i = 0; i < WRITE_COUNT; i++) assert_ok(write_text(self, "x", nullptr, nullptr));
    assert_true(self->fixture->heap.live_bytes - initial_bytes < 4 * WRITE_COUNT);
}

static void a_queued_slice_does_not_retain_its_block(void **state) {
    enum { WRITE_COUNT = 100, BLOCK_SIZE = 64 << 10 };
    handler_fixture *self = *state;
    gyre_buffer_pool *pool = gyre_loop_buffers(gyre_channel_loop(self->channel));
    assert_ok(gyre_write_rate_limit_add(self->channel, &low_rate, nullptr));
    long initial_bytes = self->fixture->heap.live_bytes;
    for (int i = 0; i < WRITE_COUNT; i++) {
        gyre_buffer *block = gyre_buffer_copy(pool, large_payload, BLOCK_SIZE);
        assert_ok(gyre_channel_write_buffer(self->channel, gyre_buffer_slice(block, 0, 2000)));
        gyre_buffer_release(block);
    }
    assert_true(self->fixture->heap.live_bytes - initial_bytes < WRITE_COUNT * BLOCK_SIZE / 4);
}

static void a_file_is_read_no_faster_than_the_peer_takes_it(void **state) {
    handler_fixture *self = *state;
    fill_pattern(large_payload, 0, sizeof large_payload);
    assert_ok(
        gyre_write_rate_limit_add(self->channel, &(gyre_rate_limit_options){.rate = 1e6}, nullptr));
    gyre_test_channel_accept(self->test, 0);
    assert_ok(write_as_file(self, large_payload, sizeof large_payload, nullptr, nullptr));
    gyre_test_channel_advance(self->test, GYRE_SECONDS(10));
    assert_in_range(gyre_channel_queued(self->channel), 1, 128 << 10);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(1));
    size_t size = 0;
    const char *output = gyre_test_channel_output(self->test, &size);
    assert_int_equal(size, sizeof large_payload);
    assert_true(matches_pattern((const uint8_t *)output, 0, size));
    assert_int_equal(gyre_channel_queued(self->channel), 0);
}

static void removing_a_limit_passes_on_all_buffered_data(void **state) {
    handler_fixture *self = *state;
    gyre_context *reads = nullptr, *writes = nullptr;
    assert_ok(gyre_read_rate_limit_add(self->channel, &low_rate, &reads));
    assert_ok(gyre_write_rate_limit_add(self->channel, &low_rate, &writes));
    gyre_test_channel_accept(self->test, 0);
    assert_ok(write_as_file(self, "0123456789", 10, trace_task, "done"));
    gyre_channel_end_output(self->channel);
    gyre_test_channel_feed_text(self->test, "abcdefgh");
    gyre_context_remove(reads);
    gyre_context_remove(writes);
    gyre_test_channel_accept(self->test, SIZE_MAX);
    assert_events_after(self, 0, "read abcd\nread efgh\n");
    assert_output_after(self, 0, "0123456789");
    assert_trace("done");
    assert_true(gyre_test_channel_output_ended(self->test));
}

static size_t get_text_size(const void *text) {
    return strlen(text);
}

static int encode_text(gyre_context *context, gyre_message text, gyre_task_fn, void *) {
    return gyre_context_write(context, text.data, get_text_size(text.data));
}

static void a_typed_message_stays_whole_and_counts_as_its_size(void **state) {
    static const gyre_message_type text = {.name = "text", .size = get_text_size};
    static const gyre_handler codec = {.name = "codec", .write = encode_text};
    handler_fixture *self = *state;
    gyre_context *first = nullptr;
    gyre_message message = {&text, "12345678"};
    assert_ok(
        gyre_pipeline_insert(self->channel, GYRE_PLACE_FIRST, nullptr, &codec, nullptr, &first));
    assert_ok(gyre_read_rate_limit_add(self->channel, &low_rate, nullptr));
    assert_ok(gyre_write_rate_limit_add(self->channel, &low_rate, nullptr));
    assert_ok(gyre_channel_write_message(self->channel, message, nullptr, nullptr));
    gyre_context_emit(first, message);
    gyre_context_emit(first, message);
    assert_events_after(self, STEP, "message text\n");
    assert_output_after(self, 0, "");
    assert_events_after(self, STEP, "message text\n");
    assert_output_after(self, 0, "12345678");
}

static void any_mix_of_writes_arrives_whole_and_at_the_rate(void **state) {
    enum { RATE = 100000, BURST = 3000 };
    handler_fixture *self = *state;
    gyre_rate_limit_options options = {.rate = RATE, .burst = BURST};
    assert_ok(gyre_write_rate_limit_add(self->channel, &options, nullptr));
    uint64_t seed = 1, written = 0, received = 0;
    for (uint64_t ms = 0; ms < 1000; ms++) {
        size_t size = next_random(&seed) % (ms % 10 ? 100 : 5000);
        fill_pattern(large_payload, written, size);
        written += size;
        assert_ok(ms % 7 ? gyre_channel_write(self->channel, large_payload, size)
                         : write_as_file(self, large_payload, size, nullptr, nullptr));
        gyre_test_channel_advance(self->test, GYRE_MS(1));
        const char *output = gyre_test_channel_output(self->test, &size);
        assert_true(matches_pattern((const uint8_t *)output, received, size));
        received += size;
        assert_in_range(received, 0, BURST + RATE * (ms + 1) / 1000);
    }
    assert_in_range(received, RATE - BURST, written);
}

static void channels_that_share_a_bucket_get_equal_shares(void **state) {
    handler_fixture *self = *state;
    gyre_rate_limit_options options = {};
    gyre_test_channel *other = nullptr;
    assert_ok(gyre_test_channel_new(&(gyre_test_options){.peer = self->test}, &other));
    gyre_channel *channels[] = {self->channel, gyre_test_channel_get(other)};
    assert_ok(gyre_token_bucket_new(gyre_channel_loop(self->channel), 1000, 20, &options.shared));
    for (size_t i = 0; i < 2; i++) {
        assert_ok(gyre_write_rate_limit_add(channels[i], &options, nullptr));
        assert_ok(gyre_channel_write(channels[i], large_payload, 10000));
    }
    gyre_token_bucket_release(options.shared);
    gyre_test_channel_advance(self->test, GYRE_SECONDS(10));
    for (size_t i = 0; i < 2; i++) assert_in_range(gyre_channel_queued(channels[i]), 4960, 5020);
    gyre_test_channel_free(other);
}

enum { RESERVATION_COUNT = 100000 };

static void *reserve_bytes(void *bucket) {
    for (int i = 0; i < RESERVATION_COUNT; i++) gyre__token_bucket_reserve(bucket, 1, 0);
    return nullptr;
}

static void concurrent_reservations_lose_no_token(void **state) {
    handler_fixture *self = *state;
    gyre_token_bucket *bucket = nullptr;
    pthread_t other_thread;
    assert_ok(gyre_token_bucket_new(gyre_channel_loop(self->channel), 1000, 1, &bucket));
    assert_ok(pthread_create(&other_thread, nullptr, reserve_bytes, bucket));
    reserve_bytes(bucket);
    pthread_join(other_thread, nullptr);
    assert_int_equal(gyre__token_bucket_reserve(bucket, 1, 0).available_time + 1,
                     GYRE_MS(2 * RESERVATION_COUNT));
    gyre_token_bucket_release(bucket);
}

static void extreme_rates_work_and_an_invalid_rate_is_logged(void **state) {
    handler_fixture *self = *state;
    assert_status(gyre_read_rate_limit_add(self->channel, nullptr, nullptr), -EINVAL);
    assert_true(log_contains(&self->fixture->log, "rate is 0; expected a value >= 1"));
    static const gyre_rate_limit_options extremes[] = {
        {.rate = 1, .burst = INT64_MAX}, {.rate = INT64_MAX}, {.rate = INT64_MAX, .burst = 1}};
    gyre_test_channel_advance(self->test, GYRE_HOURS(1));
    for (size_t i = 0; i < COUNT_OF(extremes); i++)
        assert_ok(gyre_write_rate_limit_add(self->channel, &extremes[i], nullptr));
    assert_ok(gyre_channel_write(self->channel, large_payload, sizeof large_payload));
    gyre_test_channel_run(self->test);
    assert_int_equal(take_output_size(self->test), sizeof large_payload);
}

int main() {
    const struct CMUnitTest tests[] = {
        handler_test(input_comes_in_steps_after_the_burst_and_its_end_comes_last),
        handler_test(a_pause_accumulates_no_more_tokens_than_the_burst),
        handler_test(a_drain_waits_for_the_input_that_has_arrived),
        handler_test(output_completions_and_the_close_keep_their_order),
        handler_test(delayed_output_counts_as_queued_and_fails_with_the_channel),
        handler_test(small_delayed_writes_are_coalesced),
        handler_test(a_queued_slice_does_not_retain_its_block),
        handler_test(a_file_is_read_no_faster_than_the_peer_takes_it),
        handler_test(removing_a_limit_passes_on_all_buffered_data),
        handler_test(a_typed_message_stays_whole_and_counts_as_its_size),
        handler_test(any_mix_of_writes_arrives_whole_and_at_the_rate),
        handler_test(channels_that_share_a_bucket_get_equal_shares),
        handler_test(concurrent_reservations_lose_no_token),
        handler_test(extreme_rates_work_and_an_invalid_rate_is_logged),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
