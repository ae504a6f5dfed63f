/* The state that all modules of the simulator share: virtual time, the random number generator,
 * fault injection, the event log and the report.
 *
 * A process runs one simulation at a time, on one thread. So each module keeps its own state in
 * static variables, without locks, and resets them at the end of each run. */
#pragma once

#include "base/clock.h"
#include "executor/loop/simulator_hooks.h"
#include "util/list.h"
#include "util/math.h"
#include <gyre/sim.h>

/* The virtual time at which a run starts. It is large, so that timestamps are distinguishable from
 * durations and from 0. */
static constexpr int64_t GYRE__SIM_EPOCH = GYRE_SECONDS(1000);

enum { GYRE__SIM_FAULT_TYPE_COUNT = 11 };

typedef struct {
    const gyre__simulator_hooks *hooks;
    gyre_sim_options options; /* resolved; a null logger disables the event log */
    gyre_sim_report report;
    int64_t now;
    uint64_t random_state;
    int allowed_faults;
    uint32_t fault_intervals[GYRE__SIM_FAULT_TYPE_COUNT]; /* probability 1/N for each type; 0
                                                             disables it */
} gyre__sim_state;

extern gyre__sim_state gyre__sim;

/* gyre__sim_begin_run seeds the generator and draws the fault rates. Between these two calls, the
 * calling thread counts as inside a run. */
void gyre__sim_begin_run(uint64_t seed);
void gyre__sim_end_run();

/* Logs the name of `function` and aborts, unless the calling thread is inside a run. */
void gyre__sim_require_run(const char *function);

/* Whether `fault` has a nonzero rate for this seed and is currently allowed. */
bool gyre__sim_is_fault_enabled(enum gyre_sim_fault fault);

/* Draws whether to inject `fault` at this injection point, and counts the injection. */
[[nodiscard]] bool gyre__sim_should_inject_fault(enum gyre_sim_fault fault);

/* Applies to the rest of the run. */
void gyre__sim_halve_fault_rate(enum gyre_sim_fault fault);

static inline double gyre__sim_to_seconds(int64_t duration) {
    return (double)duration / (double)GYRE_SECONDS(1);
}

/* Draws a value in [min, max], with each power of two equally likely. `min` must be positive. */
int64_t gyre__sim_draw_log_uniform(int64_t min, int64_t max);

void gyre__sim_update_fingerprint(uint64_t value);

/* Returns `memory`, an internal allocation of the simulator. Fails the run if it is null. */
void *gyre__sim_check_allocation(void *memory);

/* Writes one line to `logger`, with control characters replaced by '?'. */
[[gnu::format(printf, 3, 4)]] void gyre__sim_log(gyre_logger logger, gyre_log_level level,
                                                 const char *format, ...);
