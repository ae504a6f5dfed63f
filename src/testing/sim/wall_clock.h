/* The simulated wall clock, which is virtual time plus an offset, and its timer descriptors. */
#pragma once

#include "testing/sim/state.h"

void gyre__sim_install_wall_clock(gyre__os_table *system);

/* Returns the time on `clock`. Clocks other than CLOCK_REALTIME and CLOCK_BOOTTIME are monotonic.
 */
int64_t gyre__sim_get_time(clockid_t clock);

/* Also closes the timers that a failed run left open. */
void gyre__sim_reset_wall_clock();
