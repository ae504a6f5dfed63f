#include "support/test.h"

#include <gyre/sim.h>
#include <stdlib.h>
#include <string.h>

static bool is_simulated() {
    const char *backend = getenv("GYRE_BACKEND");
    return backend && strcmp(backend, "simulator") == 0;
}

static int run_group(void *arg) {
    const test_group *group = arg;
    return _cmocka_run_group_tests("tests", group->tests, group->count, group->setup,
                                   group->teardown);
}

int run_test_group(test_group *group) {
    gyre_sim_options options = {.faults = GYRE_OFF};
    return is_simulated() ? gyre_sim_run(&options, run_group, group, nullptr) : run_group(group);
}
