/* The simulated socket system calls. None of them blocks. For a descriptor that is not a simulated
 * socket, each forwards to the real system call. */
#pragma once

#include "testing/sim/state.h"

void gyre__sim_install_syscalls(gyre__os_table *system);

/* Returns the `revents` of a non-blocking poll of `fd` for POLLIN and POLLOUT. */
unsigned gyre__sim_poll(int fd);
