#include "executor/loop/loop.h"
#include "support/test.h"
#include <stdlib.h>

enum { MAX_TURNS = 10000000 };

int setup_loop_fixture(void **state) {
    loop_fixture *fixture = calloc(1, sizeof *fixture);
    if (!fixture) return -1;
    fixture->clock.now = GYRE_SECONDS(1000);
    fixture->descriptors_before = count_descriptors();
    *state = fixture;
    return 0;
}

int teardown_loop_fixture(void **state) {
    loop_fixture *fixture = *state;
    /* A graceful shutdown could wait forever on the fake clock. */
    if (fixture->loop) gyre_loop_shutdown_now(fixture->loop);
    gyre_loop_free(fixture->loop);
    assert_int_equal(fixture->heap.live_bytes, 0);
    assert_int_equal(count_descriptors(), fixture->descriptors_before);
    free(fixture);
    return 0;
}

gyre_loop_options get_fixture_options(loop_fixture *fixture, gyre_loop_options options) {
    options.allocator = get_allocator_interface(&fixture->heap);
    options.logger = get_logger_interface(&fixture->log);
    return options;
}

gyre_loop *start_loop(loop_fixture *fixture, gyre_loop_options options) {
    options = get_fixture_options(fixture, options);
    assert_ok(fixture->selector
                  ? gyre__loop_new(&options, sizeof options, fixture->selector, &fixture->loop)
                  : gyre_loop_new(&options, &fixture->loop));
    return fixture->loop;
}

gyre_loop *start_manual_loop(loop_fixture *fixture, gyre_loop_options options) {
    options.caller_run = true;
    options.clock = get_clock_interface(&fixture->clock);
    return start_loop(fixture, options);
}

void advance_clock(loop_fixture *fixture, int64_t duration) {
    fixture->clock.now += duration;
    for (int turns = 0; gyre_loop_run_once(fixture->loop, 0) == 0; turns++) {
        if (gyre_loop_next_deadline(fixture->loop) > fixture->clock.now) return;
        assert_true(turns < MAX_TURNS);
    }
}
