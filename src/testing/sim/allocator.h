/* gyre's default allocator during a run. It injects GYRE_SIM_NO_MEMORY and detects leaks. */
#pragma once

#include "testing/sim/state.h"

void gyre__sim_install_allocator(gyre__os_table *system);

/* Ends tracking, and returns the number of bytes that the run has not freed. Those blocks stay
 * allocated, because the program may still refer to them. */
size_t gyre__sim_collect_leaked_bytes();
