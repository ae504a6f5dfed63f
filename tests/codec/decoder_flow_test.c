/* A decoder under pauses, removal, closes, drains and its timeout. */
#include "codec/framing_fixture.h"

/* Passes each frame on, and executes a frame of one letter as a command. */
static void run_command_frame(gyre_context *context, gyre_buffer *frame) {
    gyre_channel *channel = gyre_context_channel(context);
    gyre_context *decoder = gyre_pipeline_next(channel, nullptr);
    gyre_context_pass_read(context, frame);
    int command = gyre_buffer_size(frame) == 1 ? *gyre_buffer_data(frame) : 0;
    if (command == 'P') gyre_channel_pause(channel);
    if (command == 'D') gyre_context_remove(decoder);
    if (command == 'C') gyre_channel_close(channel);
    if (command == 'A') gyre_channel_abort(channel, 0);
    if (command == 'I')
        gyre_decoder_read(decoder, ((framing_fixture *)gyre_context_arg(context))->arg);
    if (command == 'R')
        gyre_framing_insert(channel, GYRE_PLACE_INSTEAD, decoder, &FRAMING(FIXED, .size = 3),
                            nullptr);
}

static const gyre_handler command_handler = {.read = run_command_frame};
#define LINES(...)                                                                                 \
    ((framing_fixture){.framing = FRAMING(LINE, __VA_ARGS__), .handler = &command_handler})

static void a_pause_stops_a_read_of_100_frames_at_once(void **) {
    framing_fixture fixture = LINES(.timeout = GYRE_SECONDS(1));
    gyre_test_channel *test = framing_fixture_open(&fixture);
    char input[200];
    for (size_t i = 0; i < sizeof input; i++) input[i] = "P\n"[i % 2];
    gyre_test_channel_feed(test, input, sizeof input);
    gyre_test_channel_end_input(test);
    for (int i = 0; i < 100; i++) {
        gyre_test_channel_advance(test, GYRE_HOURS(1));
        assert_events(test, "read P\n");
        /* The remaining frames are buffered as bytes, and not decoded ahead. */
        assert_int_equal(gyre_decoder_is_idle(gyre_pipeline_next(fixture.channel, nullptr)),
                         i == 99);
        gyre_channel_resume(fixture.channel);
    }
    assert_events(test, ENDED);
    framing_fixture_close(&fixture);
}

static void a_replacement_gets_exactly_the_remaining_bytes(void **) {
    assert_every_split((gyre_test_options){.setup = set_up_framing_channel, .arg = &LINES()},
                       BYTES("x\nR\na\nbcde"),
                       "active\nread x\nread R\nread a\\x0ab\nread cde\n" ENDED);
}

static void removal_passes_on_the_remaining_bytes(void **) {
    assert_every_split(
        (gyre_test_options){.setup = set_up_framing_channel, .arg = &LINES(), .join_reads = true},
        BYTES("x\nD\na\nb"), "active\nread xDa\\x0ab\n" ENDED);
}

static void removal_during_a_pause_passes_the_bytes_on_after_the_pause(void **) {
    framing_fixture fixture = LINES();
    gyre_test_channel *test = framing_fixture_open(&fixture);
    gyre_test_channel_feed_text(test, "P\na\nb");
    gyre_context_remove(gyre_pipeline_next(fixture.channel, nullptr));
    assert_events(test, "read P\n");
    gyre_channel_resume(fixture.channel);
    assert_events(test, "read a\\x0ab\n");
    framing_fixture_close(&fixture);
}

static void no_frame_follows_a_close_or_an_abort(void **) {
    gyre_test_options options = {.setup = set_up_framing_channel, .arg = &LINES(.timeout = 1)};
    assert_every_split(options, BYTES("C\na\nb"), "active\nread C\n");
    assert_every_split(options, BYTES("A\na\nb"), "active\nread A\n");
}

static void reentrant_input_is_decoded_after_the_current_read(void **) {
    framing_fixture fixture = LINES();
    fixture.arg = gyre_buffer_copy(nullptr, BYTES("c\nd\n"));
    gyre_test_channel_feed_text(framing_fixture_open(&fixture), "I\na\nb");
    assert_events(fixture.test, "read I\nread a\nread bc\nread d\n");
    gyre_buffer_release(fixture.arg);
    framing_fixture_close(&fixture);
}

static void a_drain_waits_for_the_frame_in_progress_only(void **) {
    framing_fixture fixture = LINES();
    gyre_test_channel *test = framing_fixture_open(&fixture);
    gyre_test_channel_feed_text(test, "a");
    gyre_test_channel_drain(test);
    gyre_test_channel_feed_text(test, "b");
    assert_true(gyre_channel_is_open(fixture.channel));
    gyre_test_channel_feed_text(test, "\nnext");
    assert_events(test, "read ab\n");
    assert_false(gyre_channel_is_open(fixture.channel));
    framing_fixture_close(&fixture);
}

static void a_drain_waits_for_frames_that_a_pause_keeps(void **) {
    framing_fixture fixture = LINES();
    gyre_test_channel *test = framing_fixture_open(&fixture);
    gyre_test_channel_feed_text(test, "P\nP\na\n");
    gyre_test_channel_drain(test);
    gyre_channel_resume(fixture.channel);
    assert_events(test, "read P\nread P\n");
    gyre_channel_resume(fixture.channel);
    assert_events(test, "read a\n");
    assert_false(gyre_channel_is_open(fixture.channel));
    framing_fixture_close(&fixture);
}

static void the_timeout_runs_from_the_first_byte_of_each_frame(void **) {
    framing_fixture fixture = LINES(.timeout = 10);
    gyre_test_channel *test = framing_fixture_open(&fixture);
    gyre_test_channel_feed_text(test, "a\n");
    gyre_test_channel_advance(test, 100);
    gyre_test_channel_feed_text(test, "b");
    gyre_test_channel_advance(test, 9);
    gyre_test_channel_feed_text(test, "\nc");
    gyre_test_channel_advance(test, 9);
    gyre_test_channel_feed_text(test, "c");
    assert_events(test, "read a\nread b\n");
    gyre_test_channel_advance(test, 1);
    assert_events(test, FAILED(EFRAMETIMEOUT));
    framing_fixture_close(&fixture);
}

static void the_timeout_does_not_run_during_a_pause(void **) {
    framing_fixture fixture = LINES(.timeout = 10);
    gyre_test_channel *test = framing_fixture_open(&fixture);
    gyre_test_channel_feed_text(test, "a");
    gyre_channel_pause(fixture.channel);
    gyre_test_channel_advance(test, 100);
    gyre_channel_resume(fixture.channel);
    gyre_test_channel_advance(test, 9);
    assert_events(test, "");
    gyre_test_channel_advance(test, 1);
    assert_events(test, FAILED(EFRAMETIMEOUT));
    framing_fixture_close(&fixture);
}

static void the_timeout_does_not_run_while_an_earlier_handler_is_paused(void **) {
    static const gyre_handler pausing_handler = {.name = "bystander"};
    const int64_t pauses[] = {5, 100};
    for (size_t i = 0; i < COUNT_OF(pauses); i++) {
        framing_fixture fixture = LINES(.timeout = 10);
        gyre_test_channel *test = framing_fixture_open(&fixture);
        gyre_context *earlier = nullptr;
        assert_ok(gyre_pipeline_insert(fixture.channel, GYRE_PLACE_FIRST, nullptr, &pausing_handler,
                                       nullptr, &earlier));
        gyre_test_channel_feed_text(test, "a");
        gyre_context_pause(earlier);
        gyre_test_channel_advance(test, pauses[i]);
        gyre_context_resume(earlier);
        gyre_test_channel_advance(test, 9);
        assert_events(test, "");
        gyre_test_channel_advance(test, 1);
        assert_events(test, FAILED(EFRAMETIMEOUT));
        framing_fixture_close(&fixture);
    }
}

/* A message is two bytes, consumed one at a time. */
static int decode_pair(gyre_context *, gyre_decoder_input *input) {
    input->midway = !input->midway;
    return 1;
}

static int configure_pair_decoder(gyre_context *context) {
    return gyre_decoder_configure(context,
                                  &(gyre_decoder_options){.decode = decode_pair, .timeout = 10});
}

static void a_message_in_several_steps_counts_as_one_frame(void **) {
    static const gyre_handler pair_decoder = {.state_size = sizeof(gyre_decoder),
                                              .added = configure_pair_decoder,
                                              GYRE_DECODER_CALLBACKS};
    framing_fixture fixture = {.handler = &pair_decoder};
    gyre_test_options options = {.setup = set_up_framing_channel, .arg = &fixture};
    assert_every_split(options, BYTES("abcd"), "active\n" ENDED);
    assert_every_split(options, BYTES("abc"), "active\n" FAILED(ETRUNCATED));
    gyre_test_channel_feed_text(framing_fixture_open(&fixture), "abc");
    gyre_test_channel_drain(fixture.test);
    gyre_test_channel_advance(fixture.test, 10);
    assert_events(fixture.test, FAILED(EFRAMETIMEOUT));
    framing_fixture_close(&fixture);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pause_stops_a_read_of_100_frames_at_once),
        cmocka_unit_test(a_replacement_gets_exactly_the_remaining_bytes),
        cmocka_unit_test(removal_passes_on_the_remaining_bytes),
        cmocka_unit_test(removal_during_a_pause_passes_the_bytes_on_after_the_pause),
        cmocka_unit_test(no_frame_follows_a_close_or_an_abort),
        cmocka_unit_test(reentrant_input_is_decoded_after_the_current_read),
        cmocka_unit_test(a_drain_waits_for_the_frame_in_progress_only),
        cmocka_unit_test(a_drain_waits_for_frames_that_a_pause_keeps),
        cmocka_unit_test(the_timeout_runs_from_the_first_byte_of_each_frame),
        cmocka_unit_test(the_timeout_does_not_run_during_a_pause),
        cmocka_unit_test(the_timeout_does_not_run_while_an_earlier_handler_is_paused),
        cmocka_unit_test(a_message_in_several_steps_counts_as_one_frame),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
