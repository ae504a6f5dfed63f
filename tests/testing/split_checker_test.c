#include "support/test.h"

#include <gyre/testing.h>
#include <string.h>

/* A handler bug that only a read of `size` bytes triggers, after `earlier_read_count` other
 * reads. */
typedef struct {
    size_t size, earlier_read_count;
    bool writes_output;
} injected_bug;

static void on_read(gyre_context *context, gyre_buffer *data) {
    const injected_bug *bug = gyre_context_arg(context);
    size_t *read_count = gyre_context_state(context);
    bool is_triggered =
        (*read_count)++ == bug->earlier_read_count && gyre_buffer_size(data) == bug->size;
    gyre_context_pass_read(context, data);
    if (is_triggered && bug->writes_output) gyre_context_write(context, "!", 1);
    if (is_triggered && !bug->writes_output) gyre_context_fail(context, GYRE_EMALFORMED);
}

static int add_buggy_handler(gyre_channel *channel, void *arg) {
    static const gyre_handler handler = {.state_size = sizeof(size_t), .read = on_read};
    return gyre_pipeline_add(channel, &handler, arg);
}

static void assert_bug_detected(injected_bug bug, const char *input, const char *expected_text) {
    gyre_test_options options = {.setup = add_buggy_handler, .arg = &bug, .join_reads = true};
    gyre_split_report report;
    assert_int_equal(gyre_test_splits(&options, input, strlen(input), &report), 1);
    if (!strstr(report.difference, expected_text)) fail_msg("%s", report.difference);
}

static void a_stream_agrees_only_when_reads_are_joined(void **) {
    gyre_split_report report;
    assert_ok(gyre_test_splits(&(gyre_test_options){.join_reads = true}, "abcd", 4, &report));
    assert_string_equal(report.events, "active\nread abcd\ninput ended\n");
    assert_string_equal(report.difference, "");
    assert_int_equal(gyre_test_splits(nullptr, "abcd", 4, &report), 1);
    assert_string_equal(report.difference, "the events differ at byte 13\n"
                                           "  whole: active|read abcd|input ended|\n"
                                           "  split: active|read a|read bcd|input ended|\n"
                                           "  with the input split at 1");
    assert_ok(gyre_test_splits(nullptr, nullptr, 0, nullptr));
}

static void each_split_strategy_detects_its_bug(void **) {
    const char *long_input = "abcdefghijklmnopqrstuvwxyz";
    assert_bug_detected((injected_bug){.size = 25}, long_input, "split at 25");
    assert_bug_detected((injected_bug){.size = 1, .earlier_read_count = 25}, long_input, "24, 25");
    assert_bug_detected((injected_bug){.size = 3, .earlier_read_count = 3}, long_input,
                        "GYRE_EMALFORMED");
    assert_bug_detected((injected_bug){.size = 3, .earlier_read_count = 3}, "abcdef",
                        "split at 1, 2, 3");
}

static void output_is_compared(void **) {
    assert_bug_detected((injected_bug){.size = 2, .writes_output = true}, "abc",
                        "the output differs at byte 0");
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_agrees_only_when_reads_are_joined),
        cmocka_unit_test(each_split_strategy_detects_its_bug),
        cmocka_unit_test(output_is_compared),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
