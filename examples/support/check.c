#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

void exit_with_error(int status, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    (void)fflush(stdout);
    (void)fprintf(stderr, "%s: %s\n", program_invocation_short_name, message);
    _exit(status); /* exit() is not safe while other threads run. */
}

static void fail_with_line(void *, gyre_log_level, const char *line) {
    exit_with_error(1, "%s", line);
}

const gyre_logger fatal_logger = {.write = fail_with_line};
