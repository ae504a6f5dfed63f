/* The time to decode one frame of SIZE bytes. The decoder is on a test channel, on the calling
 * thread, so that the result includes no socket I/O. */
#include "harness.h"
#include "workloads.h"

#include <gyre/framing.h>
#include <gyre/services.h>
#include <gyre/testing.h>

static constexpr int DEFAULT_FRAME_SIZE = 32;
static constexpr int STREAM_PAYLOAD_BYTES = 1 << 20;
static constexpr size_t READ_SIZE = 64 << 10;
static constexpr double DURATION_NS = 200e6;

static void count_frame(gyre_context *context, gyre_buffer *) {
    ++*(long *)gyre_context_arg(context);
}

/* Uses the channel's own encoder. The result is valid until `test` is freed. */
static const char *encode_frames(gyre_test_channel *test, int frame_count, int frame_size,
                                 size_t *stream_size) {
    char *payload = allocate_array(frame_size, 1);
    for (int i = 0; i < frame_count; i++)
        exit_on_error(gyre_channel_write(gyre_test_channel_get(test), payload, (size_t)frame_size),
                      "write a frame");
    free(payload);
    return gyre_test_channel_output(test, stream_size);
}

static void feed_stream(gyre_test_channel *test, const char *stream, size_t stream_size) {
    gyre_buffer_pool *pool = gyre_loop_buffers(gyre_channel_loop(gyre_test_channel_get(test)));
    for (size_t offset = 0; offset < stream_size; offset += READ_SIZE) {
        size_t size = stream_size - offset < READ_SIZE ? stream_size - offset : READ_SIZE;
        gyre_test_channel_feed_buffer(
            test, gyre_buffer_wrap(pool, stream + offset, size, nullptr, nullptr));
    }
}

static double measure_decoding(gyre_framing_kind kind) {
    static const gyre_handler frame_counter = {.name = "frame counter", .read = count_frame};
    int frame_size = get_size(DEFAULT_FRAME_SIZE);
    gyre_framing framing = {.kind = kind, .size = frame_size};
    if (kind == GYRE_FRAMING_DELIMITER) framing.delimiter = "\r\n.\r\n";
    if (frame_size > GYRE_DEFAULT_MAX_FRAME / 2) framing.max_size = 2L * frame_size;

    gyre_test_channel *test;
    long decoded_count = 0, expected_count = 0;
    exit_on_error(gyre_test_channel_new(nullptr, &test), "create a test channel");
    gyre_channel *channel = gyre_test_channel_get(test);
    exit_on_error(gyre_framing_add(channel, &framing), "add a framing");
    exit_on_error(gyre_pipeline_add(channel, &frame_counter, &decoded_count), "add a handler");
    int frame_count = (STREAM_PAYLOAD_BYTES + frame_size - 1) / frame_size;
    size_t stream_size;
    const char *stream = encode_frames(test, frame_count, frame_size, &stream_size);

    double start_time = read_wall_ns(), elapsed_ns;
    do {
        feed_stream(test, stream, stream_size);
        expected_count += frame_count;
        elapsed_ns = read_wall_ns() - start_time;
    } while (elapsed_ns < DURATION_NS);
    if (decoded_count != expected_count)
        exit_with_error(1, "decoded %ld frames; expected %ld", decoded_count, expected_count);
    gyre_test_channel_free(test);
    return elapsed_ns / (double)decoded_count;
}

double measure_line() {
    return measure_decoding(GYRE_FRAMING_LINE);
}

double measure_delimiter() {
    return measure_decoding(GYRE_FRAMING_DELIMITER);
}

double measure_length() {
    return measure_decoding(GYRE_FRAMING_LENGTH);
}

double measure_varint() {
    return measure_decoding(GYRE_FRAMING_VARINT);
}

double measure_fixed() {
    return measure_decoding(GYRE_FRAMING_FIXED);
}
