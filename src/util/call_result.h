/* The outcome of a callback whose result completes a future. */
#pragma once

#include <gyre/services.h>

/* Converts a callback's result. GYRE_EPENDING comes from a gyre_future_wait that timed out. */
static inline int gyre__convert_to_future_status(int result) {
    if (result == GYRE_EPENDING) return -ETIMEDOUT;
    return result > 0 ? -EINVAL : result;
}

/* The same, and logs a positive `result`. `name` describes the callback in that log line. */
static inline int gyre__check_call_status(gyre_loop *loop, const char *name, int result) {
    return gyre__convert_to_future_status(gyre_loop_check_result(loop, name, result));
}

/* Calls `value.destroy`, unless it or `value.pointer` is NULL. */
static inline void gyre__destroy_value(gyre_value value) {
    if (value.destroy && value.pointer) value.destroy(value.pointer);
}
