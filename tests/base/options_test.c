/* Invalid options, and structs from older and newer headers. */
#include "support/test.h"

static void an_invalid_option_is_named_in_the_log(void **state) {
    loop_fixture *fixture = *state;
    const struct {
        const char *name;
        gyre_loop_options options;
    } cases[] = {
        {"task_limit", {.task_limit = -2}},
        {"io_ratio", {.io_ratio = 101}},
        {"io_ratio", {.io_ratio = -1}},
        {"rebuild_threshold", {.rebuild_threshold = -2}},
        {"stack_size", {.stack_size = 1}},
        {"cpu", {.cpu = -1}},
        {"cpu", {.cpu = GYRE_CPU(100000)}},
        {"caller-run", {.caller_run = true, .cpu = GYRE_CPU(0)}},
        {"allocator",
         {.allocator = {.allocate = get_allocator_interface(&fixture->heap).allocate}}},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        log_capture log = {};
        gyre_loop_options options = cases[i].options;
        options.logger = get_logger_interface(&log);
        assert_status(gyre_loop_new(&options, &fixture->loop), -EINVAL);
        assert_true(log_contains(&log, cases[i].name));
    }
}

static void fields_missing_from_an_older_header_get_their_defaults(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop_options options = {.name = "old", .io_ratio = 999};
    assert_ok(gyre_loop_new_sized(&options, offsetof(gyre_loop_options, io_ratio), &fixture->loop));
    assert_string_equal(gyre_loop_name(fixture->loop), "old");
    assert_int_equal(gyre_loop_io_ratio(fixture->loop), 50);
}

static void options_from_a_newer_header_are_accepted_unless_an_unknown_field_is_set(void **state) {
    loop_fixture *fixture = *state;
    struct {
        gyre_loop_options known_options;
        int64_t unknown_field;
    } options = {get_fixture_options(fixture, (gyre_loop_options){}), 1};
    assert_status(gyre_loop_new_sized(&options.known_options, sizeof options, &fixture->loop),
                  -EINVAL);
    options.unknown_field = 0;
    assert_ok(gyre_loop_new_sized(&options.known_options, sizeof options, &fixture->loop));
}

static void get_stats_writes_exactly_the_requested_size(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    struct {
        gyre_loop_stats known_stats;
        uint64_t unknown_field;
    } stats = {{.wakeups = 7}, 7};
    assert_ok(gyre_loop_run_once(loop, 0));
    gyre_loop_get_stats_sized(loop, &stats.known_stats, offsetof(gyre_loop_stats, wakeups));
    assert_int_equal(stats.known_stats.turns, 1);
    assert_int_equal(stats.known_stats.wakeups, 7);
    gyre_loop_get_stats_sized(loop, &stats.known_stats, sizeof stats);
    assert_int_equal(stats.unknown_field, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(an_invalid_option_is_named_in_the_log),
        loop_test(fields_missing_from_an_older_header_get_their_defaults),
        loop_test(options_from_a_newer_header_are_accepted_unless_an_unknown_field_is_set),
        loop_test(get_stats_writes_exactly_the_requested_size),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
