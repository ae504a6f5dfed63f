/* The cost of decoding, measured in calls, scanned bytes and allocations. */
#include "codec/framing_fixture.h"

typedef struct {
    size_t call_count, scanned_bytes, frames;
    const uint8_t *frame_starts[3];
    uint64_t need;
} decode_stats;

/* Frames end in a semicolon. */
static int decode_counting(gyre_context *context, gyre_decoder_input *input) {
    decode_stats *stats = ((framing_fixture *)gyre_context_arg(context))->arg;
    const uint8_t *end = memchr(input->bytes + input->seen, ';', input->size - input->seen);
    size_t scan_end = end ? (size_t)(end + 1 - input->bytes) : input->size;
    stats->call_count++;
    stats->scanned_bytes += scan_end - input->seen;
    input->need = stats->need;
    if (end) stats->frame_starts[stats->frames++ % 3] = input->bytes;
    return end ? (int)scan_end : 0;
}

static int configure_counting_decoder(gyre_context *context) {
    return gyre_decoder_configure(context, &(gyre_decoder_options){.decode = decode_counting});
}

static const gyre_handler counting_decoder = {.state_size = sizeof(gyre_decoder),
                                              .added = configure_counting_decoder,
                                              GYRE_DECODER_CALLBACKS};

static void feed_in_single_bytes(gyre_test_channel *test, size_t size) {
    for (size_t i = 1; i <= size; i++) gyre_test_channel_feed_text(test, i < size ? "x" : ";");
}

static void a_frame_fed_byte_by_byte_is_scanned_once_and_rarely_reallocated(void **) {
    decode_stats stats = {};
    framing_fixture fixture = {.handler = &counting_decoder, .arg = &stats};
    framing_fixture_open(&fixture);
    long initial_allocation_count = fixture.heap.allocations;
    feed_in_single_bytes(fixture.test, 150000);
    assert_int_equal(stats.frames, 1);
    assert_int_equal(stats.scanned_bytes, 150000);
    assert_in_range(fixture.heap.allocations - initial_allocation_count, 1, 20);
    framing_fixture_close(&fixture);
}

static void decode_is_not_called_until_the_required_size_has_arrived(void **) {
    decode_stats stats = {.need = 1000};
    framing_fixture fixture = {.handler = &counting_decoder, .arg = &stats};
    feed_in_single_bytes(framing_fixture_open(&fixture), 1000);
    assert_int_equal(stats.frames, 1);
    assert_int_equal(stats.call_count, 2);
    framing_fixture_close(&fixture);
}

static void whole_frames_after_a_split_one_are_not_copied(void **) {
    decode_stats stats = {};
    framing_fixture fixture = {.handler = &counting_decoder, .arg = &stats};
    static const char rest[] = "b;c;d;";
    gyre_test_channel_feed_text(framing_fixture_open(&fixture), "a");
    gyre_test_channel_feed_buffer(fixture.test,
                                  gyre_buffer_wrap(nullptr, BYTES(rest), nullptr, nullptr));
    assert_ptr_equal(stats.frame_starts[1], rest + 2);
    assert_ptr_equal(stats.frame_starts[2], rest + 4);
    framing_fixture_close(&fixture);
}

/* Feeds `input` in an oversized buffer, as a short read would. */
static long feed_and_get_live_bytes(framing_fixture *fixture, const char *input, size_t size) {
    gyre_buffer *read =
        gyre_buffer_new(gyre_loop_buffers(gyre_channel_loop(fixture->channel)), 1 << 20);
    assert_ok(gyre_buffer_append(read, input, size));
    gyre_test_channel_feed_buffer(fixture->test, read);
    return fixture->heap.live_bytes;
}

static void a_few_bytes_retain_no_large_buffer_whatever_the_declared_length(void **) {
    framing_fixture fixture = {.framing = FRAMING(LENGTH, )};
    framing_fixture_open(&fixture);
    long idle_bytes = fixture.heap.live_bytes;
    assert_in_range(feed_and_get_live_bytes(&fixture, BYTES("\0\0\0\1x")) - idle_bytes, 0, 1024);
    assert_in_range(feed_and_get_live_bytes(&fixture, BYTES("\0\x7f\0\0a")) - idle_bytes, 0, 1024);
    assert_in_range(feed_and_get_live_bytes(&fixture, BYTES("b")) - idle_bytes, 0, 1024);
    framing_fixture_close(&fixture);
}

static void the_cumulation_is_freed_after_a_large_frame(void **) {
    decode_stats stats = {};
    framing_fixture fixture = {.handler = &counting_decoder, .arg = &stats};
    static const char part[200000];
    framing_fixture_open(&fixture);
    long idle_bytes = fixture.heap.live_bytes;
    for (int i = 0; i < 5; i++) gyre_test_channel_feed(fixture.test, part, sizeof part);
    gyre_test_channel_feed_text(fixture.test, ";");
    assert_in_range(fixture.heap.live_bytes - idle_bytes, 0, 1024);
    framing_fixture_close(&fixture);
}

static void a_frame_of_unknown_size_reserves_at_most_four_times_the_received_bytes(void **) {
    static const char part[100000];
    framing_fixture fixture = {.framing = FRAMING(LINE, )};
    framing_fixture_open(&fixture);
    long idle_bytes = fixture.heap.live_bytes, held_bytes = 0, reallocation_count = 0;
    for (long fed_bytes = sizeof part; fed_bytes < 8000000; fed_bytes += (long)sizeof part) {
        gyre_test_channel_feed(fixture.test, part, sizeof part);
        reallocation_count += fixture.heap.live_bytes - idle_bytes > held_bytes + (long)sizeof part;
        held_bytes = fixture.heap.live_bytes - idle_bytes;
        assert_in_range(held_bytes, fed_bytes, 4 * fed_bytes + 1024);
    }
    assert_in_range(reallocation_count, 1, 4);
    framing_fixture_close(&fixture);
}

/* Retains each odd-numbered frame, and appends to the other frames. */
static void retain_or_modify(gyre_context *context, gyre_buffer *frame) {
    gyre_buffer **retained = ((framing_fixture *)gyre_context_arg(context))->arg;
    int number = *gyre_buffer_data(frame) - '0';
    if (number % 2)
        retained[number / 2] = gyre_buffer_retain(frame);
    else
        gyre_buffer_append(frame, "!!!", 3);
}

static void the_next_frame_does_not_modify_a_retained_frame(void **) {
    static const gyre_handler retaining_handler = {.read = retain_or_modify};
    gyre_buffer *retained[2] = {};
    framing_fixture fixture = {
        .framing = FRAMING(LINE, ), .handler = &retaining_handler, .arg = retained};
    gyre_test_channel_feed_text(framing_fixture_open(&fixture), "0\n1a\n2\n3b\n4\n");
    for (size_t i = 0; i < COUNT_OF(retained); i++) {
        assert_int_equal(gyre_buffer_size(retained[i]), 2);
        assert_memory_equal(gyre_buffer_data(retained[i]), i ? "3b" : "1a", 2);
        gyre_buffer_release(retained[i]);
    }
    framing_fixture_close(&fixture);
}

static void echo_frame(gyre_context *context, gyre_buffer *frame) {
    gyre_context_write_buffer(context, gyre_buffer_retain(frame));
}

static const gyre_handler echo_handler = {.read = echo_frame};

static void a_warm_codec_allocates_nothing(void **) {
    framing_fixture fixture = {.framing = FRAMING(VARINT, .timeout = 10), .handler = &echo_handler};
    framing_fixture_open(&fixture);
    long warm_allocation_count = 0;
    for (int i = 0; i < 20; i++) {
        if (i == 3) warm_allocation_count = fixture.heap.allocations;
        gyre_test_channel_feed_text(fixture.test, "\1x\2y");
        gyre_test_channel_feed_text(fixture.test, "z");
        assert_string_equal(gyre_test_channel_output(fixture.test, nullptr), "\1x\2yz");
    }
    assert_int_equal(fixture.heap.allocations, warm_allocation_count);
    framing_fixture_close(&fixture);
}

/* Returns true if the injected allocation failure occurred. */
static bool echo_with_failure(gyre_framing framing, const char *frame, long failing_allocation) {
    framing_fixture fixture = {
        .framing = framing, .handler = &echo_handler, .heap.fail_in = failing_allocation};
    int error = framing_fixture_try_open(&fixture);
    if (!error) {
        for (size_t offset = 0; offset < strlen(frame); offset += 40)
            gyre_test_channel_feed(fixture.test, frame + offset, strnlen(frame + offset, 40));
        gyre_test_channel_end_input(fixture.test);
        assert_true(gyre_test_channel_closed(fixture.test, nullptr, &error));
    }
    if (error)
        assert_status(error, -ENOMEM);
    else
        assert_string_equal(gyre_test_channel_output(fixture.test, nullptr), frame);
    framing_fixture_close(&fixture);
    return fixture.heap.failures;
}

static void each_allocation_can_fail(void **) {
    char frames[203] = {};
    for (size_t i = 0; i < 202; i++) frames[i] = (char)(i % 101 == 100 ? '\n' : 100);
    const gyre_framing framings[] = {FRAMING(LINE, .timeout = 10), FRAMING(LENGTH, .width = 1)};
    for (size_t i = 0; i < COUNT_OF(framings); i++) {
        long failing_allocation = 1;
        while (echo_with_failure(framings[i], frames, failing_allocation)) failing_allocation++;
        assert_true(failing_allocation > 8);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_frame_fed_byte_by_byte_is_scanned_once_and_rarely_reallocated),
        cmocka_unit_test(decode_is_not_called_until_the_required_size_has_arrived),
        cmocka_unit_test(whole_frames_after_a_split_one_are_not_copied),
        cmocka_unit_test(a_few_bytes_retain_no_large_buffer_whatever_the_declared_length),
        cmocka_unit_test(the_cumulation_is_freed_after_a_large_frame),
        cmocka_unit_test(a_frame_of_unknown_size_reserves_at_most_four_times_the_received_bytes),
        cmocka_unit_test(the_next_frame_does_not_modify_a_retained_frame),
        cmocka_unit_test(a_warm_codec_allocates_nothing),
        cmocka_unit_test(each_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
