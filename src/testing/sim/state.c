#include "testing/sim/state.h"

#include "testing/sim/thread_stack.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { LINE_SIZE = 1024 };

gyre__sim_state gyre__sim;
static thread_local bool is_inside_run;

/* The finalizer of SplitMix64. */
static uint64_t mix_bits(uint64_t bits) {
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

void gyre__sim_update_fingerprint(uint64_t value) {
    gyre__sim.report.fingerprint = mix_bits(gyre__sim.report.fingerprint + value + 1);
}

uint64_t gyre_sim_random(uint64_t bound) {
    gyre__sim_require_run(__func__);
    uint64_t bits = mix_bits(gyre__sim.random_state += UINT64_C(0x9e3779b97f4a7c15));
    return bound ? bits % bound : bits;
}

int64_t gyre__sim_draw_log_uniform(int64_t min, int64_t max) {
    int doubling_count = __builtin_clzll((uint64_t)min) - __builtin_clzll((uint64_t)max);
    int64_t range_start = min << gyre_sim_random((uint64_t)doubling_count + 1);
    return GYRE__MIN(range_start + (int64_t)gyre_sim_random((uint64_t)range_start), max);
}

/* Frequent faults of every type prevent progress, and rare faults find few bugs. So each seed
 * disables about a third of the fault types, and draws widely varying rates for the others. */
void gyre__sim_begin_run(uint64_t seed) {
    /* Indexed by the bit number of gyre_sim_fault. Faults with many injection points have longer
     * intervals. */
    static const int64_t min_intervals[GYRE__SIM_FAULT_TYPE_COUNT] = {8,  2, 8, 16, 2, 4,
                                                                      16, 8, 8, 1,  1};
    const int64_t max_interval_ratio = 64;
    is_inside_run = true;
    gyre__sim.now = GYRE__SIM_EPOCH;
    gyre__sim.random_state = mix_bits(seed);
    gyre__sim.allowed_faults = gyre__sim.options.faults;
    gyre__sim.report.seed = seed;
    gyre__sim.report.fingerprint = 0;
    for (size_t i = 0; i < GYRE__SIM_FAULT_TYPE_COUNT; i++) {
        int64_t interval =
            gyre__sim_draw_log_uniform(min_intervals[i], max_interval_ratio * min_intervals[i]);
        gyre__sim.fault_intervals[i] = gyre_sim_random(3) ? (uint32_t)interval : 0;
    }
}

void gyre__sim_end_run() {
    is_inside_run = false;
    gyre__sim.report.runs++;
    gyre__sim.report.duration = gyre__sim.now - GYRE__SIM_EPOCH;
}

void gyre__sim_require_run(const char *function) {
    if (is_inside_run) return;
    gyre__sim_log((gyre_logger){.write = gyre__get_simulator_hooks()->real->log}, GYRE_LOG_ERROR,
                  "%s was called outside a simulation", function);
    abort();
}

void gyre_sim_allow(int faults) {
    gyre__sim_require_run(__func__);
    gyre__sim.allowed_faults = faults == GYRE_OFF ? 0 : faults & gyre__sim.options.faults;
}

static uint32_t get_fault_interval(enum gyre_sim_fault fault) {
    return gyre__sim.allowed_faults & (int)fault ? gyre__sim.fault_intervals[__builtin_ctz(fault)]
                                                 : 0;
}

bool gyre__sim_is_fault_enabled(enum gyre_sim_fault fault) {
    return get_fault_interval(fault) != 0;
}

bool gyre__sim_should_inject_fault(enum gyre_sim_fault fault) {
    if (!get_fault_interval(fault) || gyre_sim_random(get_fault_interval(fault))) return false;
    gyre__sim.report.faults++;
    gyre__sim_update_fingerprint(fault);
    return true;
}

void gyre__sim_halve_fault_rate(enum gyre_sim_fault fault) {
    uint32_t *interval = &gyre__sim.fault_intervals[__builtin_ctz(fault)];
    if (*interval <= UINT32_MAX / 2) *interval *= 2;
}

void gyre__sim_log(gyre_logger logger, gyre_log_level level, const char *format, ...) {
    char line[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    for (char *character = line; *character; character++)
        if ((unsigned char)*character < ' ' || *character == '\x7f') *character = '?';
    logger.write(logger.context, level, line);
}

void gyre_sim_note(const char *format, ...) {
    gyre__sim_require_run(__func__);
    if (!gyre__sim.options.logger.write) return;
    char text[LINE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    gyre__sim_log(gyre__sim.options.logger, GYRE_LOG_INFO, "%11.6f s  %s",
                  gyre__sim_to_seconds(gyre__sim.now - GYRE__SIM_EPOCH), text);
}

void gyre_sim_fail(const char *format, ...) {
    gyre__sim_require_run(__func__);
    char *failure = gyre__sim.report.failure;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(failure, sizeof gyre__sim.report.failure, format, arguments);
    va_end(arguments);
    if (!*failure)
        (void)snprintf(failure, sizeof gyre__sim.report.failure,
                       "gyre_sim_fail was called with an empty message");
    gyre__thread_stack_exit(gyre__thread_stack_get_root());
}

void *gyre__sim_check_allocation(void *memory) {
    if (!memory) gyre_sim_fail("an internal allocation of the simulator failed");
    return memory;
}
