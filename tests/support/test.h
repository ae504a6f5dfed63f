/* The common header of all C tests. cmocka fails by longjmp, so assert on the test's own thread
 * only. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/counting_allocator.h"
#include "support/fake_clock.h"
#include "support/log_capture.h"
#include "support/loop_fixture.h"
#include "support/process.h"
#include "support/waiting.h"
#include <gyre/gyre.h>

/* With GYRE_BACKEND=simulator, a file's tests run inside a simulation without faults. */
#undef cmocka_run_group_tests
#define cmocka_run_group_tests(tests, setup, teardown)                                             \
    run_test_group(&(test_group){tests, COUNT_OF(tests), setup, teardown})

typedef struct {
    const struct CMUnitTest *tests;
    size_t count;
    CMFixtureFunction setup, teardown;
} test_group;

int run_test_group(test_group *group);

/* Compares error codes by name, so that a failure prints the names. */
#define assert_status(actual, expected) check_status(actual, expected, __FILE__, __LINE__)
#define assert_ok(actual) assert_status(actual, 0)

static inline void check_status(int actual, int expected, const char *file, int line) {
    _assert_string_equal(gyre_errname(actual), gyre_errname(expected), file, line);
    _assert_int_equal((LargestIntegralType)actual, (LargestIntegralType)expected, file, line);
}

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0])) // NOLINT(bugprone-sizeof-expression)

/* xorshift64*, for seeded tests. `*state` is not 0. */
static inline uint64_t next_random(uint64_t *state) {
    *state ^= *state >> 12;
    *state ^= *state << 25;
    *state ^= *state >> 27;
    return *state * UINT64_C(2685821657736338717) >> 8;
}
