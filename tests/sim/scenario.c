#include "sim/scenario.h"

bool sim_one_in(uint64_t denominator) {
    return gyre_sim_random(denominator) == 0;
}

uint64_t sim_draw_size(unsigned bits) {
    return gyre_sim_random(UINT64_C(2) << gyre_sim_random(bits));
}

int64_t sim_draw_duration(int64_t min, int64_t max) {
    return min + (int64_t)gyre_sim_random((uint64_t)(max - min));
}

void sim_assert_seeds_pass(const char *name, int faults, gyre_sim_scenario scenario, void *arg) {
    gyre_sim_report report;
    gyre_sim_options options = {.name = name, .seeds = DEFAULT_SEED_COUNT, .faults = faults};
    assert_int_equal(gyre_sim_run(&options, scenario, arg, &report), 0);
    print_message("%s: %llu seeds, %llu faults\n", name, (unsigned long long)report.runs,
                  (unsigned long long)report.faults);
}
