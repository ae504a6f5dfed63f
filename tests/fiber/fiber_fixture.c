#include "fiber/fiber_fixture.h"

#include <stdlib.h>

static const fiber_test_case *current_case;

int setup_fiber_test(void **state) {
    current_case = *state;
    /* A failed assertion would otherwise longjmp out of the fiber and the loop. */
    setenv("CMOCKA_TEST_ABORT", "1", 1); // NOLINT(concurrency-mt-unsafe)
    return setup_loop_fixture(state);
}

static int run_body(void *state, gyre_value *) {
    current_case->body(state);
    return 0;
}

void run_fiber_test(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = current_case->has_virtual_time
                          ? start_manual_loop(fixture, (gyre_loop_options){})
                          : start_loop(fixture, (gyre_loop_options){.caller_run = true});
    gyre_future *done = nullptr;
    assert_ok(
        gyre_fiber_spawn(loop, run_body, state, &(gyre_fiber_options){.name = "test"}, &done));
    int64_t deadline = gyre_now() + TEST_TIMEOUT;
    while (gyre_future_status(done) == GYRE_EPENDING) {
        assert_true(gyre_now() < deadline);
        if (!current_case->has_virtual_time) {
            (void)gyre_loop_run_once(loop, TEST_TIMEOUT);
            continue;
        }
        int64_t next_deadline = gyre_loop_next_deadline(loop), now = gyre_loop_now(loop);
        if (next_deadline > now && next_deadline != GYRE_FOREVER)
            advance_clock(fixture, next_deadline - now);
        else
            (void)gyre_loop_run_once(loop, 0);
    }
    assert_ok(gyre_future_status(done));
    gyre_future_release(done);
}

int teardown_fiber_test(void **state) {
    return teardown_loop_fixture(state);
}
