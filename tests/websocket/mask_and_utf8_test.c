/* Masking and UTF-8 validation, compared with simple reference implementations. */
#include "support/peer_socket.h"
#include "websocket/mask.h"
#include "websocket/utf8.h"
#include <string.h>

static void every_masking_path_agrees_at_any_size_and_alignment(void **) {
    static const uint8_t keys[] = {1, 0x82, 3, 0xf4, 1, 0x82, 3};
    uint8_t source[340], scalar_result[340], expected[340], destination[340];
    uint32_t key = 0;
    memcpy(&key, keys, sizeof key);
    fill_pattern(source, 0, sizeof source);
    for (size_t size = 0; size < 300; size++) {
        for (size_t offset = 0; offset < 33; offset++) {
            memcpy(expected, source, sizeof source);
            memcpy(scalar_result, source, sizeof source);
            memcpy(destination, source, sizeof source);
            for (size_t i = 0; i < size; i++) expected[offset + i] ^= keys[i % 4];
            uint32_t next_key =
                gyre__ws_mask_scalar(scalar_result + offset, source + offset, size, key);
            assert_memory_equal(&next_key, keys + size % 4, sizeof next_key);
            assert_int_equal(gyre__ws_mask(destination + offset,
                                           (offset % 2 ? destination : source) + offset, size, key),
                             next_key);
            assert_ok(memcmp(scalar_result, expected, sizeof destination));
            assert_ok(memcmp(destination, expected, sizeof destination));
        }
    }
}

static void a_character_is_valid_in_its_shortest_form_only(void **) {
    static const uint32_t code_point_limits[] = {0, 0x80, 0x800, 0x10000, 0x110000};
    for (unsigned size = 2; size <= 4; size++) {
        for (uint32_t code_point = 0; code_point < 1U << (5 * size + 1); code_point++) {
            uint8_t bytes[4] = {(uint8_t)(0xff00U >> size | code_point >> 6 * (size - 1))};
            for (unsigned i = 1; i < size; i++)
                bytes[i] = (uint8_t)(0x80 | (code_point >> 6 * (size - 1 - i) & 0x3f));
            bool is_valid = code_point >= code_point_limits[size - 1] &&
                            code_point < code_point_limits[size] &&
                            (code_point < 0xd800 || code_point > 0xdfff);
            if (gyre__ws_utf8_is_valid(bytes, size) != is_valid) fail_msg("U+%X", code_point);
        }
    }
}

static void a_lone_high_byte_is_found_anywhere_in_ascii(void **) {
    uint8_t text[100];
    for (size_t offset = 0; offset < sizeof text; offset++) {
        memset(text, 'a', sizeof text);
        assert_true(gyre__ws_utf8_is_valid(text, sizeof text));
        for (text[offset] = 0x80; text[offset]; text[offset]++)
            assert_false(gyre__ws_utf8_is_valid(text, sizeof text));
    }
}

static void ascii_does_not_interrupt_a_character(void **) {
    uint8_t text[65];
    memset(text, 'a', sizeof text);
    text[31] = 0xc3;
    text[64] = 0xa9;
    assert_false(gyre__ws_utf8_is_valid(text, sizeof text));
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_masking_path_agrees_at_any_size_and_alignment),
        cmocka_unit_test(a_character_is_valid_in_its_shortest_form_only),
        cmocka_unit_test(a_lone_high_byte_is_found_anywhere_in_ascii),
        cmocka_unit_test(ascii_does_not_interrupt_a_character),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
