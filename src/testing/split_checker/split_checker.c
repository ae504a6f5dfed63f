/* Feeds one input to a pipeline in many different chunkings, and compares the results. */
#include <gyre/testing.h>

#include "util/validator.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_EXHAUSTIVE_SIZE = 10,
    MAX_SPLIT_OFFSETS = 4096,
    RANDOM_SPLIT_COUNT = 64,
    EXCERPT_SIZE = 60
};

typedef struct {
    gyre_test_channel *test; /* owns `events` and `output` */
    const char *events, *output;
    size_t output_size;
    char close_reason[64];
} run_result;

typedef struct {
    gyre_test_options *options;
    size_t options_size, channel_size, handler_size;
    const uint8_t *input;
    size_t input_size;
    size_t *chunk_end_offsets; /* of the current split */
    size_t chunk_count;
    run_result expected;
    gyre_split_report *report;
} split_checker;

static void discard_log_line(void *, gyre_log_level, const char *) {
}

static void add_split_offset(split_checker *self, size_t offset) {
    self->chunk_end_offsets[self->chunk_count++] = offset;
}

static int run_chunks(split_checker *self, run_result *result) {
    add_split_offset(self, self->input_size);
    int error = gyre_test_channel_new_sized(self->options, self->options_size, self->channel_size,
                                            self->handler_size, &result->test);
    if (error) return error;
    for (size_t i = 0, start_offset = 0; i < self->chunk_count;
         start_offset = self->chunk_end_offsets[i++])
        if (self->input_size)
            gyre_test_channel_feed(result->test, self->input + start_offset,
                                   self->chunk_end_offsets[i] - start_offset);
    gyre_test_channel_end_input(result->test);
    result->events = gyre_test_channel_events(result->test);
    result->output = gyre_test_channel_output(result->test, &result->output_size);
    bool closed = gyre_test_channel_closed(result->test, nullptr, &error);
    snprintf(result->close_reason, sizeof result->close_reason, "%s",
             closed ? gyre_errname(error) : "still open");
    return 0;
}

static void append_text(split_checker *self, const char *text) {
    char *line = self->report->difference;
    strncat(line, text, sizeof self->report->difference - strlen(line) - 1);
}

static void append_number(split_checker *self, const char *prefix, size_t number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%zu", number);
    append_text(self, prefix);
    append_text(self, digits);
}

static void append_excerpt(split_checker *self, const char *prefix, const char *bytes,
                           size_t size) {
    char excerpt[EXCERPT_SIZE + 1] = {};
    for (size_t i = 0; i < size && i < EXCERPT_SIZE; i++)
        excerpt[i] = (char)(bytes[i] == '\n'                   ? '|'
                            : bytes[i] < ' ' || bytes[i] > '~' ? '?'
                                                               : bytes[i]);
    append_text(self, prefix);
    append_text(self, excerpt);
}

/* If `expected` and `actual` differ, describes the difference in the report and returns true. */
static bool report_difference(split_checker *self, const char *label, const char *expected,
                              size_t expected_size, const char *actual, size_t actual_size) {
    size_t common_size = 0;
    while (common_size < expected_size && common_size < actual_size &&
           expected[common_size] == actual[common_size])
        common_size++;
    if (common_size == expected_size && common_size == actual_size) return false;
    size_t excerpt_offset = common_size > EXCERPT_SIZE / 2 ? common_size - EXCERPT_SIZE / 2 : 0;
    append_text(self, label);
    append_number(self, " at byte ", common_size);
    append_excerpt(self, "\n  whole: ", expected + excerpt_offset, expected_size - excerpt_offset);
    append_excerpt(self, "\n  split: ", actual + excerpt_offset, actual_size - excerpt_offset);
    for (size_t i = 0; i + 1 < self->chunk_count; i++)
        append_number(self, i ? ", " : "\n  with the input split at ", self->chunk_end_offsets[i]);
    return true;
}

static bool report_text_difference(split_checker *self, const char *label, const char *expected,
                                   const char *actual) {
    return report_difference(self, label, expected, strlen(expected), actual, strlen(actual));
}

/* Runs the input split at `chunk_end_offsets`, and clears those offsets. Returns as
 * gyre_test_splits does. */
static int check_split(split_checker *self) {
    const run_result *expected = &self->expected;
    run_result actual = {};
    int result = run_chunks(self, &actual);
    if (!result)
        result =
            report_text_difference(self, "the events differ", expected->events, actual.events) ||
            report_difference(self, "the output differs", expected->output, expected->output_size,
                              actual.output, actual.output_size) ||
            report_text_difference(self, "the close status differs", expected->close_reason,
                                   actual.close_reason);
    gyre_test_channel_free(actual.test);
    self->chunk_count = 0;
    return result;
}

static int check_two_chunk_splits(split_checker *self) {
    size_t offset_count = GYRE__MIN(self->input_size - 1, MAX_SPLIT_OFFSETS);
    int result = 0;
    for (size_t i = 0; i < offset_count && !result; i++) {
        add_split_offset(self, 1 + (size_t)((uint64_t)i * (self->input_size - 1) / offset_count));
        result = check_split(self);
    }
    return result;
}

static int check_single_byte_chunks(split_checker *self) {
    for (size_t offset = 1; offset < self->input_size; offset++) add_split_offset(self, offset);
    return check_split(self);
}

static int check_all_splits(split_checker *self) {
    int result = 0;
    for (unsigned offset_mask = 1; offset_mask < 1U << (self->input_size - 1) && !result;
         offset_mask++) {
        for (size_t offset = 1; offset < self->input_size; offset++)
            if (offset_mask >> (offset - 1) & 1) add_split_offset(self, offset);
        result = check_split(self);
    }
    return result;
}

static int check_random_splits(split_checker *self) {
    unsigned seed = 1;
    int result = 0;
    for (size_t i = 0; i < RANDOM_SPLIT_COUNT && !result; i++) {
        /* Varies from a few large chunks to many small ones. */
        size_t max_chunk_size = 2 + (self->input_size >> i % 8);
        for (size_t offset = 0;
             (offset += 1 + (size_t)rand_r(&seed) % max_chunk_size) < self->input_size;)
            add_split_offset(self, offset);
        result = check_split(self);
    }
    return result;
}

static int run_checks(split_checker *self) {
    self->options->record = true;
    gyre__validator validator = {.function = "gyre_test_splits"};
    if (self->options->peer) gyre__validator_fail(&validator, "peer is set; expected NULL");
    if (!self->options->logger.write) self->options->logger.write = discard_log_line;
    int result = gyre__validator_report_to_logger(&validator, self->options->logger, "test");
    if (!result) result = run_chunks(self, &self->expected);
    if (result) return result;
    snprintf(self->report->events, sizeof self->report->events, "%s", self->expected.events);
    self->chunk_count = 0;
    if (self->input_size < 2) return 0;
    result = check_two_chunk_splits(self);
    if (!result) result = check_single_byte_chunks(self);
    if (!result)
        result = self->input_size <= MAX_EXHAUSTIVE_SIZE ? check_all_splits(self)
                                                         : check_random_splits(self);
    return result;
}

int gyre_test_splits_sized(const gyre_test_options *options, size_t options_size,
                           size_t channel_size, size_t handler_size, const void *input, size_t size,
                           gyre_split_report *report) {
    gyre_split_report unused_report;
    /* The copy keeps the fields of later versions, so that gyre_test_channel_new validates them. */
    size_t copy_size = GYRE__MAX(options_size, sizeof *options);
    split_checker self = {.options = calloc(1, copy_size),
                          .options_size = copy_size,
                          .channel_size = channel_size,
                          .handler_size = handler_size,
                          .input = input,
                          .input_size = size,
                          .chunk_end_offsets = calloc(size + 1, sizeof *self.chunk_end_offsets),
                          .report = report ? report : &unused_report};
    self.report->events[0] = self.report->difference[0] = '\0';
    if (self.options && options) memcpy(self.options, options, options_size);
    int result = self.options && self.chunk_end_offsets ? run_checks(&self) : -ENOMEM;
    gyre_test_channel_free(self.expected.test);
    free(self.chunk_end_offsets);
    free(self.options);
    return result;
}
