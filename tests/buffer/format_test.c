#include "support/test.h"
#include <stdio.h>

static void text_of_any_length_is_whole_and_has_no_zero_byte(void **state) {
    gyre_buffer_pool *pool = gyre_loop_buffers(start_manual_loop(*state, (gyre_loop_options){}));
    for (int width = 0; width < 600; width++) {
        char expected[600];
        int size = snprintf(expected, sizeof expected, "%.*d", width, 0);
        gyre_buffer *text = gyre_buffer_format(pool, "%.*d", width, 0);
        assert_int_equal(gyre_buffer_size(text), size);
        assert_memory_equal(gyre_buffer_data(text), expected, (size_t)size);
        gyre_buffer_release(text);
    }
}

static void a_failure_gives_null(void **state) {
    loop_fixture *fixture = *state;
    gyre_buffer_pool *pool = gyre_loop_buffers(start_manual_loop(fixture, (gyre_loop_options){}));
    assert_null(gyre_buffer_format(pool, "%ls", L"\xd800"));
    fixture->heap.fail_all = true;
    assert_null(gyre_buffer_format(pool, "%d", 1));
    assert_null(gyre_buffer_format(pool, "%1000d", 1));
    fixture->heap.fail_all = false;
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(text_of_any_length_is_whole_and_has_no_zero_byte),
        loop_test(a_failure_gives_null),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
