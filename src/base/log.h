/* Logging. Each line begins with the name of the loop, pool or other object that logs it. */
#pragma once

#include <gyre/log.h>
#include <stdarg.h>
#include <stdint.h>

typedef struct {
    gyre_logger logger;
    char name[64];
} gyre__log;

/* Allows a fixed number of lines in each interval. Zero-initialize. Not thread-safe. */
typedef struct {
    int64_t interval_end;
    unsigned written_count, dropped_count;
} gyre__log_rate_limit;

void gyre__log_init(gyre__log *log, gyre_logger logger, const char *name);

[[gnu::format(printf, 3, 4)]] void gyre__log_write(const gyre__log *log, gyre_log_level level,
                                                   const char *format, ...);

[[gnu::format(printf, 3, 0)]] void gyre__log_vwrite(const gyre__log *log, gyre_log_level level,
                                                    const char *format, va_list arguments);

/* Returns whether a line may be written at `now`. A new interval first logs `dropped_count`. */
bool gyre__log_try_acquire(const gyre__log *log, gyre__log_rate_limit *limit, int64_t now);

/* Logs `reason` to stderr and aborts. For a violated invariant. */
[[noreturn]] void gyre__abort(const char *reason);
