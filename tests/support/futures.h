/* Helpers for tests of futures. */
#pragma once

#include "support/test.h"

static inline gyre_promise *new_promise(gyre_loop *loop) {
    gyre_promise *promise = nullptr;
    assert_ok(gyre_promise_new(loop, &promise));
    return promise;
}

static inline int get_status_and_release(gyre_future *future) {
    int status = gyre_future_status(future);
    gyre_future_release(future);
    return status;
}

/* Returns the status of `future`. */
static inline int wait_and_release(gyre_future *future) {
    int status = gyre_future_wait(future, TEST_TIMEOUT);
    gyre_future_release(future);
    return status;
}

/* A gyre_call_fn that waits for the future `arg` and returns its status. */
static inline int wait_for_future(void *arg, gyre_value *) {
    return gyre_future_wait(arg, TEST_TIMEOUT);
}
