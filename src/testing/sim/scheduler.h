/* A cooperative scheduler for simulated threads. A thread runs until it waits. Each wait ends after
 * a small latency drawn from the seed, and these latencies determine the order of the threads. */
#pragma once

#include "testing/sim/state.h"

/* Installs the thread, futex and clock functions in `system`. */
void gyre__sim_install_scheduler(gyre__os_table *system);

/* Runs `entry` as the main thread, and returns when all threads have exited or the run has failed.
 * Calls `before_switch` each time a thread blocks or exits. */
void gyre__sim_run_threads(void *(*entry)(void *), void *arg, void (*before_switch)());

/* Blocks until gyre__sim_wake is called with `wait_key`, which may be null, or until `deadline`.
 * Returns whether a stop of the thread's process extended the wait. */
bool gyre__sim_wait(const void *wait_key, int64_t deadline);

/* An injection point for GYRE_SIM_STALLS. It may block, so the calling thread must hold no lock. */
void gyre__sim_inject_stall();

/* Wakes up to `max_count` threads that wait on `wait_key`. They run only after the caller
 * blocks. */
void gyre__sim_wake(const void *wait_key, int max_count);
