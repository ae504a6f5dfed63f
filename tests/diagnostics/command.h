/* Runs external tools on gyre's output. */
#pragma once

#include "support/test.h"

#include <stdio.h>

/* Asserts that the command succeeds, and returns its output, which is valid until the next call. */
[[gnu::format(printf, 1, 2)]] static inline const char *run_shell_command(const char *format, ...) {
    static char output[8192];
    char command[2048];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(command, sizeof command, format, arguments);
    va_end(arguments);
    // NOLINTNEXTLINE(cert-env33-c,bugprone-command-processor): the tests' own commands
    FILE *pipe = popen(command, "r");
    assert_non_null(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    assert_int_equal(pclose(pipe), 0);
    return output;
}
