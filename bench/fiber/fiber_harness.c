#include "fiber_harness.h"

typedef struct measurement {
    double (*workload)();
    double result;
} measurement;

static int run_measurement(void *arg, gyre_value *) {
    measurement *self = arg;
    self->result = self->workload();
    return 0;
}

double measure_in_fiber(double (*workload)()) {
    measurement state = {.workload = workload};
    gyre_future *future;
    spawn_fiber(loop, run_measurement, &state, &future);
    wait_for_value(future, "wait for a fiber");
    return state.result;
}
