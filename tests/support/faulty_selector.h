/* A selector that wraps the default one, counts its calls, and injects faults. */
#pragma once

#include "selector/selector.h"
#include "support/loop_fixture.h"

/* Shared by every selector that the provider opens. Set the non-atomic fields between turns only.
 */
typedef struct {
    gyre__selector_provider provider;
    atomic_long opens, closes, polls, blocks, wakes; /* `opens` counts failures too */

    atomic_long empty_waits; /* the number of blocking waits that return at once, with no event */
    atomic_uint strays;      /* stale events that each wait reports, without sleeping */
    atomic_int open_error, wait_error;
    atomic_int start_error, start_error_fd;
    int64_t wake_delay; /* real time that each wake call sleeps first */

    /* If set, a wait that finds nothing advances this clock to its deadline instead of sleeping. */
    fake_clock *clock;
    /* Called on the loop's thread before and after each blocking wait. */
    void (*before_wait)(void *context), (*after_wait)(void *context);
    void *context;
} faulty_selector;

/* Resets `faults`, and returns the value for loop_fixture.selector. */
const gyre__selector_provider *faulty_selector_init(faulty_selector *faults);

/* start_manual_loop on `faults`, whose sleeps advance the fixture's clock and take no real time. */
gyre_loop *start_virtual_loop(loop_fixture *fixture, faulty_selector *faults,
                              gyre_loop_options options);
