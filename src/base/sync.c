#include "base/sync.h"

#include "base/clock.h"
#include "base/os.h"
#include <limits.h>

enum { MAX_SPIN_COUNT = 200 };
static constexpr int64_t SLEEP_DURATION = GYRE_US(20);

bool gyre__spin_wait(unsigned *attempt_count) {
    if (*attempt_count < MAX_SPIN_COUNT) {
        ++*attempt_count;
        gyre__cpu_relax();
        return false;
    }
    gyre__sleep_ns(SLEEP_DURATION);
    return true;
}

void gyre__futex_wait(atomic_int *futex, int expected, int64_t deadline) {
    struct timespec time = gyre__to_timespec(deadline);
    gyre__os->futex_wait(futex, expected, deadline == GYRE_FOREVER ? nullptr : &time);
}

void gyre__futex_wake_all(atomic_int *futex) {
    gyre__os->futex_wake(futex, INT_MAX);
}
