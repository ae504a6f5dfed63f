/* Decoding by each framing. */
#include "codec/framing_fixture.h"

#define assert_reads(settings, input, events)                                                      \
    assert_every_split((gyre_test_options){.setup = set_up_framing_channel,                        \
                                           .arg = &(framing_fixture){.framing = (settings)}},      \
                       BYTES(input), "active\n" events)

static void lines_end_in_lf_or_crlf_or_with_the_input(void **) {
    assert_reads(FRAMING(LINE, ), "a\r\n\n\r\nb\rc", "read a\nread \nread \nread b\\x0dc\n" ENDED);
    assert_reads(FRAMING(LINE, ), "a\r\r\n", "read a\\x0d\n" ENDED);
    assert_reads(FRAMING(LINE, ), "", ENDED);
}

static void a_line_counts_with_its_ending_against_the_limit(void **) {
    assert_reads(FRAMING(LINE, .max_size = 4), "abc\nabcd\nx\n",
                 "read abc\n" FAILED(EFRAMETOOLARGE));
}

static void a_delimiter_is_found_across_reads(void **) {
    assert_reads(FRAMING(DELIMITER, .delimiter = "aab"), "xaaabaabyaab",
                 "read xa\nread \nread y\n" ENDED);
    assert_reads(FRAMING(DELIMITER, .delimiter = "", .delimiter_size = 1), "a\0b",
                 "read a\n" FAILED(ETRUNCATED));
}

static void a_length_field_has_a_width_and_an_order(void **) {
    assert_reads(FRAMING(LENGTH, ), "\0\0\0\2hi\0\0\0\0", "read hi\nread \n" ENDED);
    assert_reads(FRAMING(LENGTH, .width = 3, .order = GYRE_LITTLE_ENDIAN), "\1\0\0x\2\0\0y",
                 "read x\n" FAILED(ETRUNCATED));
}

static void a_length_field_has_an_offset_an_adjustment_and_a_strip(void **) {
    assert_reads(FRAMING(LENGTH, .width = 1, .offset = 1), "T\2hi", "read hi\n" ENDED);
    assert_reads(FRAMING(LENGTH, .width = 1, .offset = 1, .adjustment = -2, .strip = GYRE_OFF),
                 "T\4hiU\2", "read T\\x04hi\nread U\\x02\n" ENDED);
    assert_reads(FRAMING(LENGTH, .width = 1, .adjustment = 1, .strip = 2), "\2Thi",
                 "read hi\n" ENDED);
}

static void impossible_lengths_are_refused_from_the_header_alone(void **) {
    assert_reads(FRAMING(LENGTH, .width = 1, .adjustment = -2, .strip = GYRE_OFF), "\1",
                 FAILED(EMALFORMED));
    assert_reads(FRAMING(LENGTH, .width = 1, .strip = 3), "\1", FAILED(EMALFORMED));
    assert_reads(FRAMING(LENGTH, .width = 8, .adjustment = 2), "\xff\xff\xff\xff\xff\xff\xff\xff",
                 FAILED(EFRAMETOOLARGE));
    assert_reads(FRAMING(LENGTH, ), "\0\x7f\xff\xfd", FAILED(EFRAMETOOLARGE));
    assert_reads(FRAMING(LENGTH, ), "\0\x7f\xff\xfc", FAILED(ETRUNCATED));
}

static void a_varint_gives_the_length(void **) {
    assert_reads(FRAMING(VARINT, ), "\2hi\0\x81\0x", "read hi\nread \nread x\n" ENDED);
    assert_reads(FRAMING(VARINT, .max_size = 129), "\x80\1", FAILED(EFRAMETOOLARGE));
    assert_reads(FRAMING(VARINT, ), "\x80\x80\x80\x80\x80\x80\x80\x80\x80\x80", FAILED(EMALFORMED));
}

static void fixed_frames_have_one_size(void **) {
    assert_reads(FRAMING(FIXED, .size = 3), "abcdefg", "read abc\nread def\n" FAILED(ETRUNCATED));
}

static void the_log_names_an_invalid_setting(void **) {
    const struct {
        gyre_framing framing;
        const char *name;
    } cases[] = {
        {{.kind = 99}, "kind"},
        {FRAMING(LINE, .max_size = -2), "max_size"},
        {FRAMING(LINE, .timeout = -2), "timeout"},
        {FRAMING(LINE, .delimiter = ";"), "delimiter"},
        {FRAMING(DELIMITER, ), "delimiter"},
        {FRAMING(DELIMITER, .delimiter = "seventeen bytes.."), "delimiter"},
        {FRAMING(LENGTH, .width = 9), "width"},
        {FRAMING(LENGTH, .offset = INT32_MAX), "offset"},
        {FRAMING(LENGTH, .strip = -2), "strip"},
        {FRAMING(FIXED, ), "size"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        framing_fixture fixture = {.framing = cases[i].framing};
        assert_status(framing_fixture_try_open(&fixture), -EINVAL);
        assert_true(log_contains(&fixture.log, cases[i].name));
        framing_fixture_close(&fixture);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_end_in_lf_or_crlf_or_with_the_input),
        cmocka_unit_test(a_line_counts_with_its_ending_against_the_limit),
        cmocka_unit_test(a_delimiter_is_found_across_reads),
        cmocka_unit_test(a_length_field_has_a_width_and_an_order),
        cmocka_unit_test(a_length_field_has_an_offset_an_adjustment_and_a_strip),
        cmocka_unit_test(impossible_lengths_are_refused_from_the_header_alone),
        cmocka_unit_test(a_varint_gives_the_length),
        cmocka_unit_test(fixed_frames_have_one_size),
        cmocka_unit_test(the_log_names_an_invalid_setting),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
