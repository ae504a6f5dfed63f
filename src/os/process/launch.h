/* Starting a program in a new process. Any thread. */
#pragma once

#include <gyre/process.h>

enum { GYRE__STDIO_COUNT = 3, GYRE__MAX_CHILD_FD_COUNT = 3 + GYRE_PROCESS_MAX_EXTRA_FDS };

/* In place of a descriptor. */
enum { GYRE__CHILD_FD_NULL = -1, GYRE__CHILD_FD_MERGED = -2 };

/* Starts the child that the resolved `options` describe, with `stdio_fds` as its standard streams,
 * and waits until it has executed the program. Returns its process ID, or logs an error and returns
 * it. */
[[nodiscard]] pid_t gyre__process_launch(gyre_loop *loop, const gyre_process_options *options,
                                         const int stdio_fds[static GYRE__STDIO_COUNT]);
