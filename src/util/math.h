/* Minimum, maximum and exponential backoff. */
#pragma once

#include <stdint.h>

/* The result has the common type of `a` and `b`. Each argument is evaluated once. */
#define GYRE__MIN(a, b) GYRE__SELECT_BY_TYPE(gyre__min, (a) + (b))(a, b)
#define GYRE__MAX(a, b) GYRE__SELECT_BY_TYPE(gyre__max, (a) + (b))(a, b)

#define GYRE__SELECT_BY_TYPE(prefix, expression)                                                   \
    _Generic(expression,                                                                           \
        int: prefix##_int,                                                                         \
        unsigned: prefix##_unsigned,                                                               \
        int64_t: prefix##_int64_t,                                                                 \
        uint64_t: prefix##_uint64_t,                                                               \
        double: prefix##_double)

#define GYRE__DEFINE_MIN_AND_MAX(type)                                                             \
    static inline type gyre__min_##type(type a, type b) {                                          \
        return a < b ? a : b;                                                                      \
    }                                                                                              \
    static inline type gyre__max_##type(type a, type b) {                                          \
        return a > b ? a : b;                                                                      \
    }

GYRE__DEFINE_MIN_AND_MAX(int)
GYRE__DEFINE_MIN_AND_MAX(unsigned)
GYRE__DEFINE_MIN_AND_MAX(int64_t)
GYRE__DEFINE_MIN_AND_MAX(uint64_t)
GYRE__DEFINE_MIN_AND_MAX(double)

/* Returns twice `delay`, clamped to [min_delay, max_delay]. A `delay` of 0 yields `min_delay`. */
static inline int64_t gyre__next_backoff(int64_t delay, int64_t min_delay, int64_t max_delay) {
    return delay > max_delay / 2 ? max_delay : GYRE__MAX(2 * delay, min_delay);
}
