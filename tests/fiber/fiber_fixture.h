/* Tests whose body is a fiber. */
#pragma once

#include "support/test.h"
#include <gyre/fiber.h>

#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
enum { HAS_SANITIZER = true };
#else
enum { HAS_SANITIZER = false };
#endif

/* `function(void **state)` runs as a fiber of a caller-run loop on the test's thread, so it may
 * assert, as may other fibers of that loop. `*state` is a loop_fixture. */
#define fiber_test(function)                                                                       \
    {                                                                                              \
        #function, run_fiber_test, setup_fiber_test, teardown_fiber_test, &(fiber_test_case) {     \
            function, false                                                                        \
        }                                                                                          \
    }

/* As fiber_test, with a fake clock that jumps to the next deadline whenever the loop is idle. */
#define virtual_time_fiber_test(function)                                                          \
    {                                                                                              \
        #function, run_fiber_test, setup_fiber_test, teardown_fiber_test, &(fiber_test_case) {     \
            function, true                                                                         \
        }                                                                                          \
    }

typedef struct {
    void (*body)(void **state);
    bool has_virtual_time;
} fiber_test_case;

int setup_fiber_test(void **state);
void run_fiber_test(void **state);
int teardown_fiber_test(void **state);
