/* Integers, written to buffers and read through cursors. */
#include "support/test.h"

static void integers_have_the_usual_bytes(void **) {
    gyre_buffer *buffer = gyre_buffer_new(nullptr, 0);
    assert_ok(gyre_buffer_append_uint(buffer, 0x010203, 3, GYRE_BIG_ENDIAN));
    assert_ok(gyre_buffer_prepend_uint(buffer, 0xfffe, 2, GYRE_LITTLE_ENDIAN));
    assert_ok(gyre_buffer_append_varint(buffer, 300));
    assert_status(gyre_buffer_append_uint(buffer, 256, 1, GYRE_BIG_ENDIAN), -ERANGE);
    assert_status(gyre_buffer_append_uint(buffer, 0, 9, GYRE_BIG_ENDIAN), -EINVAL);
    assert_int_equal(gyre_buffer_size(buffer), 7);
    assert_memory_equal(gyre_buffer_data(buffer), "\xfe\xff\x01\x02\x03\xac\x02", 7);
    gyre_cursor cursor = gyre_buffer_cursor(buffer);
    assert_true(gyre_cursor_int(&cursor, 2, GYRE_LITTLE_ENDIAN) == -2);
    assert_true(gyre_cursor_int(&cursor, 3, GYRE_BIG_ENDIAN) == 0x010203);
    gyre_buffer_release(buffer);
}

static void every_width_reads_back(void **) {
    for (unsigned bits = 1; bits <= 64; bits++) {
        uint64_t value = UINT64_MAX >> (64 - bits);
        gyre_byte_order order = bits % 2 ? GYRE_BIG_ENDIAN : GYRE_LITTLE_ENDIAN;
        gyre_buffer *buffer = gyre_buffer_new(nullptr, 0);
        assert_ok(gyre_buffer_append_uint(buffer, value, (bits + 7) / 8, order));
        assert_ok(gyre_buffer_prepend_varint(buffer, value));
        gyre_cursor cursor = gyre_buffer_cursor(buffer);
        assert_int_equal(gyre_cursor_varint(&cursor), value);
        assert_int_equal(gyre_cursor_uint(&cursor, (bits + 7) / 8, order), value);
        assert_ok(cursor.error);
        assert_int_equal(cursor.left, 0);
        gyre_buffer_release(buffer);
    }
}

static void the_first_error_stays(void **) {
    gyre_cursor cursor = gyre_cursor_on("abc", 3);
    assert_int_equal(gyre_cursor_uint(&cursor, 4, GYRE_BIG_ENDIAN), 0);
    assert_null(gyre_cursor_bytes(&cursor, 1));
    assert_int_equal(gyre_cursor_int(&cursor, 0, GYRE_BIG_ENDIAN), 0);
    assert_status(cursor.error, GYRE_ETRUNCATED);
}

static void a_varint_must_end_and_fit(void **) {
    for (size_t size = 0; size <= 10; size++) {
        gyre_cursor cursor = gyre_cursor_on("\xff\xff\xff\xff\xff\xff\xff\xff\xff\x02", size);
        assert_int_equal(gyre_cursor_varint(&cursor), 0);
        assert_status(cursor.error, size < 10 ? GYRE_ETRUNCATED : GYRE_EMALFORMED);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_have_the_usual_bytes),
        cmocka_unit_test(every_width_reads_back),
        cmocka_unit_test(the_first_error_stays),
        cmocka_unit_test(a_varint_must_end_and_fit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
