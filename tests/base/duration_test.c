#include "base/clock.h"
#include "support/test.h"

static void duration_macros_accept_fractions_and_are_constant_expressions(void **) {
    static const int64_t values[] = {GYRE_US(1.5), GYRE_MS(-2), GYRE_SECONDS(0.25), GYRE_MINUTES(1),
                                     GYRE_HOURS(2)};
    const int64_t expected[] = {1500, -2000000, 250000000, 60000000000, 7200000000000};
    assert_memory_equal(values, expected, sizeof values);
}

static void durations_saturate(void **) {
    volatile int64_t max_value = INT64_MAX;
    assert_int_equal(GYRE_HOURS(INT64_MAX), INT64_MAX);
    assert_int_equal(GYRE_US(max_value), INT64_MAX);
    assert_int_equal(GYRE_US(-max_value), INT64_MIN);
}

static int increment_count(int *call_count) {
    return ++*call_count;
}

static void durations_evaluate_their_argument_once(void **) {
    int call_count = 0;
    assert_int_equal(GYRE_MS(increment_count(&call_count)), 1000000);
    assert_int_equal(call_count, 1);
}

static void time_arithmetic_saturates_and_ignores_negative_delays(void **) {
    assert_int_equal(gyre_time_after(5, 7), 12);
    assert_int_equal(gyre_time_after(5, INT64_MIN), 5);
    assert_int_equal(gyre_time_after(5, INT64_MAX - 4), GYRE_FOREVER);
    assert_int_equal(gyre__get_remaining_time(12, 5), 7);
    assert_int_equal(gyre__get_remaining_time(INT64_MIN, 5), 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(duration_macros_accept_fractions_and_are_constant_expressions),
        cmocka_unit_test(durations_saturate),
        cmocka_unit_test(durations_evaluate_their_argument_once),
        cmocka_unit_test(time_arithmetic_saturates_and_ignores_negative_delays),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
