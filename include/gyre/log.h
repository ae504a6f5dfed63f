/** @file
 * Logging. The default logger writes to standard error. */
#ifndef GYRE_LOG_H
#define GYRE_LOG_H

#include <gyre/api.h>

typedef enum gyre_log_level { GYRE_LOG_ERROR, GYRE_LOG_WARNING, GYRE_LOG_INFO } gyre_log_level;

typedef struct gyre_logger {
    /** Called on any thread. `line` is borrowed, and holds no newline or other control character.
     */
    void (*write)(void *context, gyre_log_level level, const char *line);
    void *context;
} gyre_logger;

/** Logs a line that begins with `name` and a colon. The line is truncated to 511 bytes, and control
 * characters become `?`. A zeroed `logger` selects the default. Code that has a loop can use
 * gyre_loop_log. Any thread. */
GYRE_API __attribute__((format(printf, 4, 5))) void
gyre_log(gyre_logger logger, const char *name, gyre_log_level level, const char *format, ...);

#endif
