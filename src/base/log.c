#include "base/log.h"

#include "base/clock.h"
#include "base/os.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_SIZE = 512, LINES_PER_INTERVAL = 5 };
static constexpr int64_t LIMIT_INTERVAL = GYRE_SECONDS(10);

void gyre__log_init(gyre__log *log, gyre_logger logger, const char *name) {
    log->logger = logger.write ? logger : (gyre_logger){.write = gyre__os->log};
    (void)snprintf(log->name, sizeof log->name, "%s", name);
}

void gyre__log_write(const gyre__log *log, gyre_log_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    gyre__log_vwrite(log, level, format, arguments);
    va_end(arguments);
}

void gyre__log_vwrite(const gyre__log *log, gyre_log_level level, const char *format,
                      va_list arguments) {
    char line[LINE_SIZE];
    char *text = stpcpy(stpcpy(line, log->name), ": ");
    (void)vsnprintf(text, (size_t)(line + sizeof line - text), format, arguments);
    /* Replaces control characters, so that untrusted text cannot forge a line or an escape
     * sequence. */
    for (char *cursor = line, *end = line + strlen(line); cursor < end; cursor++)
        *cursor = (char)((unsigned char)*cursor < ' ' || *cursor == '\x7f' ? '?' : *cursor);
    log->logger.write(log->logger.context, level, line);
}

void gyre_log(gyre_logger logger, const char *name, gyre_log_level level, const char *format, ...) {
    gyre__log log;
    gyre__log_init(&log, logger, name);
    va_list arguments;
    va_start(arguments, format);
    gyre__log_vwrite(&log, level, format, arguments);
    va_end(arguments);
}

bool gyre__log_try_acquire(const gyre__log *log, gyre__log_rate_limit *limit, int64_t now) {
    if (now >= limit->interval_end) {
        if (limit->dropped_count)
            gyre__log_write(log, GYRE_LOG_WARNING, "%u more lines were dropped",
                            limit->dropped_count);
        *limit = (gyre__log_rate_limit){.interval_end = gyre_time_after(now, LIMIT_INTERVAL)};
    }
    bool is_allowed = limit->written_count < LINES_PER_INTERVAL;
    limit->written_count += is_allowed;
    limit->dropped_count += !is_allowed;
    return is_allowed;
}

void gyre__abort(const char *reason) {
    gyre_log((gyre_logger){.write = gyre__linux.log}, "gyre", GYRE_LOG_ERROR, "%s", reason);
    abort();
}
