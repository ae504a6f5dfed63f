/* Encoding by each framing. */
#include "codec/framing_fixture.h"

#include <sys/mman.h>
#include <unistd.h>

static void assert_output(framing_fixture *fixture, const char *expected, size_t expected_size) {
    size_t size = 0;
    const char *output = gyre_test_channel_output(fixture->test, &size);
    assert_int_equal(size, expected_size);
    assert_memory_equal(output, expected, size);
}

static void count_success(void *arg, int status) {
    *(int *)arg += !status;
}

/* Writes "hi" as bytes, as a shared buffer and as a file region. */
static void assert_writes(gyre_framing framing, const char *expected, size_t size) {
    framing_fixture fixture = {.framing = framing};
    framing_fixture_open(&fixture);
    assert_ok(gyre_channel_write(fixture.channel, BYTES("hi")));
    assert_output(&fixture, expected, size);

    gyre_buffer *shared = gyre_buffer_copy(nullptr, BYTES("hi"));
    assert_ok(gyre_channel_write_buffer(fixture.channel, gyre_buffer_retain(shared)));
    assert_output(&fixture, expected, size);
    assert_int_equal(gyre_buffer_size(shared), 2);
    gyre_buffer_release(shared);

    int fd = memfd_create("frame", MFD_CLOEXEC), completion_count = 0;
    assert_int_equal(write(fd, BYTES("this")), 4);
    gyre_test_channel_accept(fixture.test, size - 1);
    assert_ok(gyre_channel_write_file(fixture.channel, fd, 1, 2, count_success, &completion_count));
    gyre_test_channel_run(fixture.test);
    assert_int_equal(completion_count, 0);
    gyre_test_channel_accept(fixture.test, 1);
    assert_int_equal(completion_count, 1);
    assert_output(&fixture, expected, size);
    framing_fixture_close(&fixture);
}

static void assert_write_fails(gyre_framing framing, const char *frame, size_t size, int expected) {
    framing_fixture fixture = {.framing = framing};
    int error = 0;
    framing_fixture_open(&fixture);
    assert_status(gyre_channel_write(fixture.channel, frame, size), expected);
    assert_output(&fixture, BYTES(""));
    assert_true(gyre_test_channel_closed(fixture.test, nullptr, &error));
    assert_status(error, expected);
    framing_fixture_close(&fixture);
}

static void each_write_becomes_a_frame(void **) {
    assert_writes(FRAMING(LINE, ), BYTES("hi\n"));
    assert_writes(FRAMING(LINE, .crlf = true), BYTES("hi\r\n"));
    assert_writes(FRAMING(DELIMITER, .delimiter = "--"), BYTES("hi--"));
    assert_writes(FRAMING(LENGTH, ), BYTES("\0\0\0\2hi"));
    assert_writes(FRAMING(LENGTH, .width = 2, .order = GYRE_LITTLE_ENDIAN, .adjustment = -2),
                  BYTES("\4\0hi"));
    assert_writes(FRAMING(VARINT, ), BYTES("\2hi"));
}

static void writes_pass_unchanged_where_there_is_no_encoder(void **) {
    assert_writes(FRAMING(LINE, .decode_only = true), BYTES("hi"));
    assert_writes(FRAMING(LENGTH, .strip = GYRE_OFF), BYTES("hi"));
    assert_writes(FRAMING(LENGTH, .offset = 1), BYTES("hi"));
    assert_writes(FRAMING(FIXED, .size = 3), BYTES("hi"));
}

static void an_empty_write_is_a_frame(void **) {
    framing_fixture fixture = {.framing = FRAMING(LINE, )};
    framing_fixture_open(&fixture);
    assert_ok(gyre_channel_write(fixture.channel, BYTES("")));
    assert_output(&fixture, BYTES("\n"));
    framing_fixture_close(&fixture);
}

static void a_write_that_would_not_be_read_as_one_frame_is_refused(void **) {
    static const char large[256];
    assert_write_fails(FRAMING(LINE, .crlf = true), BYTES("a\nb"), GYRE_EMALFORMED);
    assert_write_fails(FRAMING(DELIMITER, .delimiter = "--"), BYTES("a--b"), GYRE_EMALFORMED);
    assert_write_fails(FRAMING(DELIMITER, .delimiter = "--"), BYTES("a-"), GYRE_EMALFORMED);
    assert_write_fails(FRAMING(LENGTH, .adjustment = 2), BYTES("a"), GYRE_EMALFORMED);
    assert_write_fails(FRAMING(LENGTH, .width = 1), large, sizeof large, GYRE_EFRAMETOOLARGE);
}

static int record_data_pointer(gyre_context *context, gyre_message message, gyre_task_fn done,
                               void *arg) {
    *(const uint8_t **)gyre_context_arg(context) = gyre_buffer_data(message.data);
    return gyre_context_write_message(context, message, done, arg);
}

static void a_length_goes_into_the_headroom(void **) {
    static const gyre_handler spy = {.write = record_data_pointer};
    const uint8_t *written = nullptr;
    framing_fixture fixture = {.framing = FRAMING(LENGTH, )};
    framing_fixture_open(&fixture);
    assert_ok(
        gyre_pipeline_insert(fixture.channel, GYRE_PLACE_FIRST, nullptr, &spy, &written, nullptr));
    gyre_buffer *frame = gyre_buffer_copy(nullptr, BYTES("hi"));
    const uint8_t *start = gyre_buffer_data(frame) - 4;
    assert_ok(gyre_channel_write_buffer(fixture.channel, frame));
    assert_ptr_equal(written, start);
    framing_fixture_close(&fixture);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_write_becomes_a_frame),
        cmocka_unit_test(writes_pass_unchanged_where_there_is_no_encoder),
        cmocka_unit_test(an_empty_write_is_a_frame),
        cmocka_unit_test(a_write_that_would_not_be_read_as_one_frame_is_refused),
        cmocka_unit_test(a_length_goes_into_the_headroom),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
