/* What the fiber workloads share. */
#ifndef BENCH_FIBER_HARNESS_H
#define BENCH_FIBER_HARNESS_H

#include "harness.h"

static inline void spawn_fiber(gyre_loop *target, gyre_call_fn function, void *arg,
                               gyre_future **future) {
    exit_on_error(gyre_fiber_spawn(target, function, arg, nullptr, future), "spawn a fiber");
}

/* Calls `workload` in a fiber on `loop`, and returns its result. */
double measure_in_fiber(double (*workload)());

#endif
