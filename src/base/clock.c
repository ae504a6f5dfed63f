#include "base/clock.h"

#include "base/os.h"

int64_t gyre_now() {
    struct timespec now;
    gyre__os->clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

void gyre__sleep_ns(int64_t duration) {
    struct timespec time = gyre__to_timespec(duration);
    gyre__os->nanosleep(&time, nullptr);
}
