/* Creating a loop's scheduler, and adding and removing its fibers. For the loop's thread. */
#pragma once

#include "fiber/scheduler.h"

/* Attaches a new scheduler to `loop`. Returns 0, -ENOMEM or GYRE_ESHUTDOWN. */
[[nodiscard]] int gyre__scheduler_new(gyre_loop *loop, gyre__scheduler **scheduler);

/* Makes the drain wait for `scheduler`. Returns 0, -ENOMEM or GYRE_ESHUTDOWN. */
[[nodiscard]] int gyre__scheduler_take_hold(gyre__scheduler *scheduler);
void gyre__scheduler_release_hold(gyre__scheduler *scheduler);

/* Exchanges the stack of a `fiber` from another thread for a reservation. */
void gyre__scheduler_adopt_stack(gyre__scheduler *scheduler, gyre__fiber *fiber);

/* Adds the new `fiber`, parked. If that has `delays_drain`, `scheduler->hold` must be set. */
static inline void gyre__scheduler_add_fiber(gyre__scheduler *scheduler, gyre__fiber *fiber) {
    fiber->scheduler = scheduler;
    gyre__list_append(&scheduler->fibers, &fiber->scheduler_link);
    scheduler->foreground_count += fiber->delays_drain;
    fiber->is_parked = true;
}

/* Frees `fiber`, but not its stack. */
static inline void gyre__scheduler_remove_fiber(gyre__fiber *fiber) {
    gyre__scheduler *scheduler = fiber->scheduler;
    gyre__list_remove(&fiber->scheduler_link);
    scheduler->foreground_count -= fiber->delays_drain;
    if (GYRE__UNLIKELY(scheduler->is_draining) && !scheduler->foreground_count)
        gyre__scheduler_release_hold(scheduler);
    gyre_buffer_pool_free(scheduler->memory, fiber, sizeof *fiber);
}

/* Runs the new `fiber` to its return, interrupted, on a loop that cannot get a scheduler. */
void gyre__run_fiber_without_scheduler(gyre__fiber *fiber);
