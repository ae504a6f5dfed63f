/* Time arithmetic, sleeping, and reading a replaceable gyre_clock. */
#pragma once

#include "util/math.h"
#include <gyre/clock.h>
#include <time.h>

static inline int64_t gyre__clock_read(const gyre_clock *clock) {
    return clock->now ? clock->now(clock->context) : gyre_now();
}

/* Returns 0 if `deadline` has passed. */
static inline int64_t gyre__get_remaining_time(int64_t deadline, int64_t now) {
    return deadline > now ? deadline - now : 0;
}

static inline struct timespec gyre__to_timespec(int64_t ns) {
    return (struct timespec){.tv_sec = ns / 1000000000, .tv_nsec = ns % 1000000000};
}

/* Sleeps on gyre_now's clock. A signal may interrupt the sleep. */
void gyre__sleep_ns(int64_t duration);
