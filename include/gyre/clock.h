/** @file
 * Time. Durations and deadlines are `int64_t` nanoseconds on the monotonic clock. */
#ifndef GYRE_CLOCK_H
#define GYRE_CLOCK_H

#include <gyre/api.h>
#include <stdint.h>

/** A timeout or deadline that never expires. */
#define GYRE_FOREVER INT64_MAX

/** The option value that disables a feature or limit. The value 0 selects the default. */
#define GYRE_OFF (-1)

/** Each macro converts `count`, which may be fractional, to nanoseconds. It saturates, and
 * evaluates `count` once. */
#define GYRE_US(count) GYRE_DURATION_((double)(count) * 1e3)
#define GYRE_MS(count) GYRE_DURATION_((double)(count) * 1e6)
#define GYRE_SECONDS(count) GYRE_DURATION_((double)(count) * 1e9)
#define GYRE_MINUTES(count) GYRE_DURATION_((double)(count) * 60e9)
#define GYRE_HOURS(count) GYRE_DURATION_((double)(count) * 3600e9)

/* A constant skips the function, so that it can initialise static storage. */
#define GYRE_DURATION_(ns) (__builtin_constant_p(ns) ? GYRE_SATURATE_(ns) : gyre_saturate_(ns))
#define GYRE_SATURATE_(ns) ((ns) >= 0x1p63 ? INT64_MAX : (ns) > -0x1p63 ? (int64_t)(ns) : INT64_MIN)

static inline int64_t gyre_saturate_(double ns) {
    return GYRE_SATURATE_(ns);
}

/** Returns `time + delay`, saturated at GYRE_FOREVER. A negative `delay` counts as 0. Any
 * thread. */
static inline int64_t gyre_time_after(int64_t time, int64_t delay) {
    int64_t sum = 0;
    if (delay <= 0) return time;
    return __builtin_add_overflow(time, delay, &sum) ? GYRE_FOREVER : sum;
}

/** A custom clock, which replaces the monotonic clock. */
typedef struct gyre_clock {
    /** Called on any thread. The result is never negative and never decreases. */
    int64_t (*now)(void *context);
    void *context;
} gyre_clock;

/** Reads CLOCK_MONOTONIC, the default clock. Any thread. */
GYRE_API int64_t gyre_now();

#endif
