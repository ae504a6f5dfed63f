/* Fatal errors: one line on standard error, and a non-zero exit status. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <gyre/error.h>
#include <gyre/log.h>

/* Prints "PROGRAM: message" and exits with `status`. */
[[noreturn, gnu::format(printf, 2, 3)]] void exit_with_error(int status, const char *format, ...);

/* Exits with the first log line as the message. Pass it to a call that logs the cause of its
 * error. */
extern const gyre_logger fatal_logger;

/* Exits if `result` is a gyre error code. Otherwise returns `result`. */
static inline int exit_on_error(int result, const char *action) {
    if (result < 0) exit_with_error(1, "cannot %s: %s", action, gyre_strerror(result));
    return result;
}

/* Exits with the message for errno if `result`, returned by a system call, is negative. */
static inline void check_system(long result, const char *action) {
    if (result < 0) exit_with_error(1, "cannot %s: %s", action, gyre_strerror(-errno));
}

#endif
