#include "support/test.h"
#include <limits.h>
#include <string.h>

static void errno_and_gyre_codes_have_names_and_descriptions(void **) {
    assert_string_equal(gyre_errname(0), "OK");
    assert_string_equal(gyre_errname(-ECONNREFUSED), "ECONNREFUSED");
    assert_string_equal(gyre_strerror(-ECONNREFUSED), "Connection refused");
    assert_string_equal(gyre_errname(GYRE_EQUEUEFULL), "GYRE_EQUEUEFULL");
    for (int code = GYRE_ESHUTDOWN; code >= GYRE_EFLOOD; code--) {
        assert_int_equal(strncmp(gyre_errname(code), "GYRE_E", 6), 0);
        assert_string_not_equal(gyre_strerror(code), gyre_strerror(code - 1));
    }
}

static void any_other_number_is_unknown(void **) {
    const int codes[] = {INT_MIN, GYRE_EFLOOD - 1, -4095, EINVAL, INT_MAX};
    for (size_t i = 0; i < COUNT_OF(codes); i++) {
        assert_string_equal(gyre_errname(codes[i]), "UNKNOWN");
        assert_string_equal(gyre_strerror(codes[i]), "Unknown error");
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errno_and_gyre_codes_have_names_and_descriptions),
        cmocka_unit_test(any_other_number_is_unknown),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
