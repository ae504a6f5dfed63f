/* A loop with a counting allocator and a captured log. The teardown checks for leaks. */
#pragma once

#include "support/counting_allocator.h"
#include "support/fake_clock.h"
#include "support/log_capture.h"
#include <gyre/loop.h>

typedef struct {
    gyre_loop *loop; /* null until start_loop; set it to null if the test frees the loop */
    counting_allocator heap;
    log_capture log;
    fake_clock clock;
    const struct gyre__selector_provider *selector; /* if set, start_loop uses this selector */
    int descriptors_before;
} loop_fixture;

/* `*state` is a loop_fixture. */
#define loop_test(function)                                                                        \
    cmocka_unit_test_setup_teardown(function, setup_loop_fixture, teardown_loop_fixture)
int setup_loop_fixture(void **state);

/* Frees the loop, and fails if a byte or a descriptor has leaked. */
int teardown_loop_fixture(void **state);

/* Returns `options` with the fixture's allocator and logger. */
gyre_loop_options get_fixture_options(loop_fixture *fixture, gyre_loop_options options);

/* Creates the fixture's loop from get_fixture_options. */
gyre_loop *start_loop(loop_fixture *fixture, gyre_loop_options options);

/* As start_loop, but caller-run and with the fixture's fake clock, so that callbacks run on the
 * test's thread. */
gyre_loop *start_manual_loop(loop_fixture *fixture, gyre_loop_options options);

/* Advances the fake clock of a manual loop, and runs the loop until nothing is due. */
void advance_clock(loop_fixture *fixture, int64_t duration);
