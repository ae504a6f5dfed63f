#include "support/test.h"
#include "util/math.h"
#include "util/refcount.h"
#include "util/validator.h"

static void min_and_max_keep_the_type_and_evaluate_arguments_once(void **) {
    int call_count = 0;
    assert_int_equal(GYRE__MAX(++call_count, -5), 1);
    assert_int_equal(call_count, 1);
    assert_true(GYRE__MAX(SIZE_MAX, (size_t)1) == SIZE_MAX);
    assert_true(GYRE__MIN(INT64_MIN, 1) == INT64_MIN);
}

static void backoff_doubles_within_its_bounds_and_does_not_overflow(void **) {
    assert_int_equal(gyre__next_backoff(0, 10, 100), 10);
    assert_int_equal(gyre__next_backoff(30, 10, 100), 60);
    assert_int_equal(gyre__next_backoff(60, 10, 100), 100);
    assert_int_equal(gyre__next_backoff(INT64_MAX - 1, 10, INT64_MAX), INT64_MAX);
}

static void only_the_last_decrement_returns_true(void **) {
    gyre__refcount refcount;
    gyre__refcount_init(&refcount, 1);
    gyre__refcount_add(&refcount, 2);
    assert_false(gyre__refcount_is_unique(&refcount));
    assert_false(gyre__refcount_subtract(&refcount, 2));
    assert_true(gyre__refcount_is_unique(&refcount));
    assert_true(gyre__refcount_decrement(&refcount));
}

typedef struct {
    int64_t timeout, limit;
    int ratio;
} sample_options;

static int resolve_options(sample_options *options, log_capture *log) {
    gyre__validator validator = {.function = "sample_new"};
    GYRE__RESOLVE_TIMEOUT(&validator, options, timeout, 5);
    GYRE__RESOLVE_LIMIT(&validator, options, limit, 7);
    GYRE__RESOLVE_OPTION(&validator, options, ratio, 50, 1, 100);
    return gyre__validator_report_to_logger(&validator, get_logger_interface(log), "test");
}

static void zero_selects_the_default_and_off_removes_a_limit(void **) {
    log_capture log = {};
    sample_options options = {.limit = GYRE_OFF};
    assert_ok(resolve_options(&options, &log));
    assert_int_equal(options.timeout, 5);
    assert_int_equal(options.limit, INT64_MAX);
    assert_int_equal(options.ratio, 50);
    assert_int_equal(log.lines, 0);
}

static void the_first_invalid_option_is_logged_with_its_value_and_range(void **) {
    static const struct {
        sample_options options;
        const char *message;
    } cases[] = {
        {{.timeout = GYRE_OFF, .ratio = 101}, "sample_new: timeout is -1; expected a value >= 1"},
        {{.limit = -2}, "limit is -2; expected a value >= 1, 0 for the default, or GYRE_OFF"},
        {{.ratio = 101}, "ratio is 101; expected a value from 1 to 100 or 0 for the default"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        log_capture log = {};
        sample_options options = cases[i].options;
        assert_status(resolve_options(&options, &log), -EINVAL);
        assert_true(log_contains(&log, cases[i].message));
        assert_int_equal(log.lines, 1);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(min_and_max_keep_the_type_and_evaluate_arguments_once),
        cmocka_unit_test(backoff_doubles_within_its_bounds_and_does_not_overflow),
        cmocka_unit_test(only_the_last_decrement_returns_true),
        cmocka_unit_test(zero_selects_the_default_and_off_removes_a_limit),
        cmocka_unit_test(the_first_invalid_option_is_logged_with_its_value_and_range),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
