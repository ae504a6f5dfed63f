/* A recording test channel on a loop_fixture's allocator and log, for tests of one handler. */
#pragma once

#include "support/test.h"
#include <gyre/file_region.h>
#include <gyre/services.h>
#include <gyre/testing.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct {
    loop_fixture *fixture;
    gyre_test_channel *test;
    gyre_channel *channel;
} handler_fixture;

static inline int handler_setup(void **state) {
    static handler_fixture self;
    if (setup_loop_fixture(state)) return -1;
    self.fixture = *state;
    gyre_loop_options loop = get_fixture_options(self.fixture, (gyre_loop_options){});
    gyre_test_options options = {
        .allocator = loop.allocator, .logger = loop.logger, .record = true};
    assert_ok(gyre_test_channel_new(&options, &self.test));
    assert_string_equal(gyre_test_channel_events(self.test), "active\n");
    self.channel = gyre_test_channel_get(self.test);
    *state = &self;
    return 0;
}

static inline int handler_teardown(void **state) {
    const handler_fixture *self = *state;
    gyre_test_channel_free(self->test);
    *state = self->fixture;
    return teardown_loop_fixture(state);
}

/* `*state` is a handler_fixture, whose channel is active. */
#define handler_test(function)                                                                     \
    cmocka_unit_test_setup_teardown(function, handler_setup, handler_teardown)

#define assert_events_after(self, duration, expected)                                              \
    (gyre_test_channel_advance((self)->test, duration),                                            \
     assert_string_equal(gyre_test_channel_events((self)->test), expected))

#define assert_output_after(self, duration, expected)                                              \
    (gyre_test_channel_advance((self)->test, duration),                                            \
     assert_string_equal(gyre_test_channel_output((self)->test, nullptr), expected))

/* Returns the error of `closed`, or GYRE_EPENDING. */
static inline int get_close_status(const handler_fixture *self) {
    int error = 0;
    return gyre_test_channel_closed(self->test, nullptr, &error) ? error : GYRE_EPENDING;
}

static inline int write_text(const handler_fixture *self, const char *text, gyre_task_fn done,
                             void *arg) {
    gyre_buffer_pool *pool = gyre_loop_buffers(gyre_channel_loop(self->channel));
    gyre_message bytes = {&gyre_buffer_type, gyre_buffer_copy(pool, text, strlen(text))};
    return gyre_channel_write_message(self->channel, bytes, done, arg);
}

static inline int write_as_file(const handler_fixture *self, const void *bytes, size_t size,
                                gyre_task_fn done, void *arg) {
    int fd = memfd_create("region", MFD_CLOEXEC);
    assert_int_equal(write(fd, bytes, size), size);
    return gyre_channel_write_file(self->channel, fd, 0, size, done, arg);
}
