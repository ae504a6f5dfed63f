/* Validation of options and arguments. A constructor runs all its checks, and then calls
 * gyre__validator_report, which logs the first failure with the name, value and valid range:
 *
 *     gyre__validator validator = {.function = "gyre_client_connect"};
 *     gyre__copy_options(&validator, &options, sizeof options, user_options, user_size);
 *     GYRE__RESOLVE_TIMEOUT(&validator, &options, timeout, DEFAULT_TIMEOUT);
 *     int error = gyre__validator_report(&validator, loop);
 */
#pragma once

#include "util/math.h"
#include <errno.h>
#include <gyre/clock.h>
#include <gyre/services.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

typedef struct {
    const char *function; /* the public function that the message names */
    char message[256];    /* the first failure; empty while there is none */
} gyre__validator;

static inline bool gyre__validator_has_failed(const gyre__validator *validator) {
    return validator->message[0] != '\0';
}

/* Records a failure, unless one is already recorded. */
[[gnu::cold, gnu::format(printf, 2, 3)]] static inline void
gyre__validator_fail(gyre__validator *validator, const char *format, ...) {
    if (gyre__validator_has_failed(validator)) return;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(validator->message, sizeof validator->message, format, arguments);
    va_end(arguments);
}

/* Returns 0 if no check failed. Otherwise logs the failure under `name` and returns -EINVAL. */
[[nodiscard]] static inline int gyre__validator_report_to_logger(const gyre__validator *validator,
                                                                 gyre_logger logger,
                                                                 const char *name) {
    if (!gyre__validator_has_failed(validator)) return 0;
    gyre_log(logger, name, GYRE_LOG_ERROR, "%s: %s", validator->function, validator->message);
    return -EINVAL;
}

/* The same for the log of `loop`, or the default logger if `loop` is null. A loop's log is
 * rate-limited, since the caller may run for each connection. */
[[nodiscard]] static inline int gyre__validator_report(const gyre__validator *validator,
                                                       gyre_loop *loop) {
    if (!loop) return gyre__validator_report_to_logger(validator, (gyre_logger){}, "gyre");
    if (!gyre__validator_has_failed(validator)) return 0;
    gyre_loop_log_limited(loop, GYRE_LOG_ERROR, "%s: %s", validator->function, validator->message);
    return -EINVAL;
}

/* gyre_options_copy, which fails the validation if `from` sets a field of a later version. */
static inline void gyre__copy_options(gyre__validator *validator, void *to, size_t to_size,
                                      const void *from, size_t from_size) {
    if (gyre_options_copy(to, to_size, from, from_size)) return;
    gyre__validator_fail(validator,
                         "a struct of %zu bytes sets a field that this version of gyre does not "
                         "have; expected zeroes after the first %zu bytes",
                         from_size, to_size);
}

static inline void gyre__validate_not_null(gyre__validator *validator, const char *name,
                                           bool is_set) {
    if (!is_set) gyre__validator_fail(validator, "%s is NULL", name);
}

/* `max` is INT64_MAX if there is no upper bound. `alternatives` names the other valid values, such
 * as " or GYRE_OFF", for the message. */
static inline void gyre__validate_range(gyre__validator *validator, const char *name, int64_t value,
                                        int64_t min, int64_t max, const char *alternatives) {
    if (value >= min && value <= max) return;
    if (max == INT64_MAX)
        gyre__validator_fail(validator, "%s is %" PRId64 "; expected a value >= %" PRId64 "%s",
                             name, value, min, alternatives);
    else
        gyre__validator_fail(
            validator, "%s is %" PRId64 "; expected a value from %" PRId64 " to %" PRId64 "%s",
            name, value, min, max, alternatives);
}

/* Returns `default_value` if `value` is 0. Otherwise validates and returns `value`. */
static inline int64_t gyre__resolve_option(gyre__validator *validator, const char *name,
                                           int64_t value, int64_t default_value, int64_t min,
                                           int64_t max) {
    if (!value) return default_value;
    gyre__validate_range(validator, name, value, min, max, " or 0 for the default");
    return value;
}

/* The same for a duration, which must be positive. */
static inline int64_t gyre__resolve_timeout(gyre__validator *validator, const char *name,
                                            int64_t value, int64_t default_value) {
    if (!value) return default_value;
    gyre__validate_range(validator, name, value, 1, INT64_MAX,
                         ", 0 for the default, or GYRE_FOREVER");
    return value;
}

/* For a positive option that GYRE_OFF disables. Returns `default_value` if `value` is 0,
 * `off_value` for GYRE_OFF (also as the default), and otherwise validates and returns `value`. */
static inline int64_t gyre__resolve_optional(gyre__validator *validator, const char *name,
                                             int64_t value, int64_t default_value,
                                             int64_t off_value) {
    if (!value) value = default_value;
    if (value == GYRE_OFF) return off_value;
    gyre__validate_range(validator, name, value, 1, INT64_MAX, ", 0 for the default, or GYRE_OFF");
    return value;
}

/* Each validates `options->field`, and replaces it with its effective value. */
#define GYRE__RESOLVE_OPTION(validator, options, field, default_value, min, max)                   \
    ((options)->field = (typeof((options)->field))gyre__resolve_option(                            \
         validator, #field, (int64_t)(options)->field, default_value, min, max))

#define GYRE__RESOLVE_TIMEOUT(validator, options, field, default_value)                            \
    ((options)->field = gyre__resolve_timeout(validator, #field, (options)->field, default_value))

/* An int64_t limit or timeout for which GYRE_OFF means unlimited, which becomes INT64_MAX. */
#define GYRE__RESOLVE_LIMIT(validator, options, field, default_value)                              \
    ((options)->field =                                                                            \
         gyre__resolve_optional(validator, #field, (options)->field, default_value, INT64_MAX))
