/* A test channel with a decoder and an optional later handler, which records the events that reach
 * the end of the pipeline. */
#pragma once

#include "support/test.h"

#include <gyre/framing.h>
#include <gyre/testing.h>
#include <string.h>

/* For a pointer and a size, from a literal that may hold zero bytes. */
#define BYTES(literal) literal, sizeof(literal) - 1

#define FRAMING(name, ...) ((gyre_framing){.kind = GYRE_FRAMING_##name, __VA_ARGS__})
#define ENDED "input ended\n"
#define FAILED(code) "error GYRE_" #code "\n"

typedef struct {
    gyre_framing framing;        /* unless its kind is 0 */
    const gyre_handler *handler; /* its arg is this struct */
    void *arg;
    counting_allocator heap;
    log_capture log;
    gyre_test_channel *test;
    gyre_channel *channel;
} framing_fixture;

static inline int set_up_framing_channel(gyre_channel *channel, void *arg) {
    framing_fixture *self = arg;
    int error = self->framing.kind ? gyre_framing_add(channel, &self->framing) : 0;
    return error || !self->handler ? error : gyre_pipeline_add(channel, self->handler, self);
}

static inline int framing_fixture_try_open(framing_fixture *self) {
    gyre_test_options options = {.setup = set_up_framing_channel,
                                 .arg = self,
                                 .record = true,
                                 .allocator = get_allocator_interface(&self->heap),
                                 .logger = get_logger_interface(&self->log)};
    int error = gyre_test_channel_new(&options, &self->test);
    if (error) return error;
    self->channel = gyre_test_channel_get(self->test);
    gyre_test_channel_events(self->test);
    return 0;
}

static inline gyre_test_channel *framing_fixture_open(framing_fixture *self) {
    assert_ok(framing_fixture_try_open(self));
    return self->test;
}

static inline void framing_fixture_close(framing_fixture *self) {
    gyre_test_channel_free(self->test);
    self->test = nullptr;
    assert_int_equal(self->heap.live_bytes, 0);
}

#define assert_events(test, expected) assert_string_equal(gyre_test_channel_events(test), expected)

/* Asserts that every split of `input` produces the `expected` events. */
static inline void assert_every_split(gyre_test_options options, const char *input, size_t size,
                                      const char *expected) {
    gyre_split_report report;
    int result = gyre_test_splits(&options, input, size, &report);
    assert_string_equal(report.difference, "");
    assert_ok(result);
    assert_string_equal(report.events, expected);
}
