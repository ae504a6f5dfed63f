#include "handler/handler_fixture.h"
#include <gyre/hex_dump.h>
#include <stdio.h>

#define assert_logged(self, text) assert_true(log_contains(&(self)->fixture->log, text))

static handler_fixture *add_dump(void **state, int64_t max_bytes) {
    handler_fixture *self = *state;
    gyre_hex_dump_options options = {.label = "dump", .max_bytes = max_bytes};
    assert_ok(gyre_hex_dump_add(self->channel, &options, nullptr));
    return self;
}

static void bytes_are_logged_and_passed_on_in_both_directions(void **state) {
    handler_fixture *self = add_dump(state, 0);
    gyre_test_channel_feed_text(self->test, "0123456789abcdefXY");
    assert_events_after(self, 0, "read 0123456789abcdefXY\n");
    assert_logged(self, "dump read 18 bytes");
    assert_logged(self,
                  "0000  30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 66  |0123456789abcdef|");
    assert_logged(self, "0010  58 59                                            |XY|");
    assert_ok(write_text(self, "!", nullptr, nullptr));
    assert_output_after(self, 0, "!");
    assert_logged(self, "dump write 1 byte");
}

static void control_characters_in_the_input_are_not_logged(void **state) {
    handler_fixture *self = add_dump(state, 0);
    gyre_test_channel_feed_text(self->test, "%s\n\x1b[2J\x9b");
    assert_logged(self, "|%s..[2J.|");
    assert_int_equal(self->fixture->log.lines, 2);
}

static void a_long_message_is_truncated(void **state) {
    static const char zeroes[10000];
    handler_fixture *self = add_dump(state, 0);
    gyre_test_channel_feed(self->test, zeroes, sizeof zeroes);
    assert_logged(self, "and 9744 more");
    assert_int_equal(self->fixture->log.lines, 1 + 256 / 16 + 1);
}

static char last_row[256];

static void record_last_row(void *, gyre_log_level, const char *line) {
    if (strchr(line, '|')) (void)snprintf(last_row, sizeof last_row, "%s", line);
}

static void an_offset_grows_past_four_digits(void **) {
    static const char zeroes[0x10001];
    gyre_test_channel *test = nullptr;
    assert_ok(gyre_test_channel_new(&(gyre_test_options){.logger.write = record_last_row}, &test));
    gyre_channel *channel = gyre_test_channel_get(test);
    gyre_hex_dump_options options = {.label = "dump", .max_bytes = sizeof zeroes};
    assert_ok(gyre_hex_dump_add(channel, &options, nullptr));
    assert_ok(gyre_channel_write(channel, zeroes, sizeof zeroes));
    gyre_test_channel_free(test);
    assert_non_null(strstr(last_row, ": dump   10000  00  "));
}

static void the_bytes_can_be_left_out(void **state) {
    handler_fixture *self = add_dump(state, GYRE_OFF);
    gyre_test_channel_feed_text(self->test, "secret");
    assert_logged(self, "dump read 6 bytes");
    assert_int_equal(self->fixture->log.lines, 1);
}

static void files_messages_and_events_pass_through(void **state) {
    static const gyre_message_type note = {.name = "note"};
    static const gyre_handler source = {.name = "source"};
    handler_fixture *self = add_dump(state, 0);
    gyre_context *first = nullptr;
    assert_ok(
        gyre_pipeline_insert(self->channel, GYRE_PLACE_FIRST, nullptr, &source, nullptr, &first));
    gyre_context_emit(first, gyre_message_of(&note, self));
    gyre_context_pass_event(first, &(gyre_message){&note, self});
    assert_ok(write_as_file(self, "file", 4, nullptr, nullptr));
    gyre_channel_hold(self->channel);
    gyre_test_channel_end_input(self->test);
    gyre_context_pass_error(first, -EPROTO);
    gyre_channel_unhold(self->channel);
    assert_events_after(self, 0, "message note\nevent note\ninput ended\nerror EPROTO\n");
    assert_output_after(self, 0, "file");
    static const char *const lines[] = {
        "read note",   "event note",   "error EPROTO",           "write 4 bytes of a file, from 0",
        "input ended", "output ended", "closed by error: EPROTO"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) assert_logged(self, lines[i]);
}

static void options_may_be_null_but_not_invalid(void **state) {
    handler_fixture *self = *state;
    assert_ok(gyre_hex_dump_add(self->channel, nullptr, nullptr));
    assert_status(
        gyre_hex_dump_add(self->channel, &(gyre_hex_dump_options){.max_bytes = -2}, nullptr),
        -EINVAL);
    assert_logged(self, "max_bytes");
    const gyre_hex_dump_options newer[2] = {[1].max_bytes = 1};
    assert_status(gyre_hex_dump_add_sized(self->channel, newer, sizeof newer, nullptr), -EINVAL);
}

int main() {
    const struct CMUnitTest tests[] = {
        handler_test(bytes_are_logged_and_passed_on_in_both_directions),
        handler_test(control_characters_in_the_input_are_not_logged),
        handler_test(a_long_message_is_truncated),
        cmocka_unit_test(an_offset_grows_past_four_digits),
        handler_test(the_bytes_can_be_left_out),
        handler_test(files_messages_and_events_pass_through),
        handler_test(options_may_be_null_but_not_invalid),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
