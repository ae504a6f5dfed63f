/* A simulated process: all threads whose names are equal apart from a trailing "-INDEX". A loop,
 * group or pool therefore counts as one process. GYRE_SIM_STOPS pauses whole processes. */
#pragma once

#include "testing/sim/state.h"

typedef struct gyre__sim_process gyre__sim_process;

/* The result is valid until the run ends. */
gyre__sim_process *gyre__sim_get_or_create_process(const char *thread_name);

/* Returns a time in the past if `process` is null or is not stopped. */
int64_t gyre__sim_process_get_resume_time(const gyre__sim_process *process);

/* An injection point for GYRE_SIM_STOPS. */
void gyre__sim_inject_stop();

/* An injection point for GYRE_SIM_STALLS. Returns how long the thread must block, or 0. */
int64_t gyre__sim_draw_stall(const char *thread_name);

void gyre__sim_free_processes();
