/* Maps descriptors to simulated sockets. Each descriptor is a real socket that is never bound or
 * connected. It reserves the number, and accepts any socket options that the program sets. */
#pragma once

#include "testing/sim/net/socket.h"

/* Raises the soft RLIMIT_NOFILE to the hard limit, so that the soft limit does not affect a run. */
void gyre__sim_raise_fd_limit();
void gyre__sim_restore_fd_limit();

/* An injection point for GYRE_SIM_NO_DESCRIPTORS. */
bool gyre__sim_should_inject_emfile();

/* Returns a descriptor with no simulated socket attached, or a negated error. */
int gyre__sim_fd_open(int family, int flags);
void gyre__sim_fd_attach(int fd, gyre__sim_socket *socket);

/* As gyre__sim_fd_attach, for an `fd` that the program receives and may close without gyre__os. */
void gyre__sim_fd_export(int fd, gyre__sim_socket *socket);

/* Detaches the exported descriptors that the program has closed. */
void gyre__sim_detach_closed_fds();

/* Returns null if `fd` is not a simulated socket. */
gyre__sim_socket *gyre__sim_find_socket(int fd);

/* Also closes the simulated socket if `fd` was its last descriptor. Does not close `fd` itself. */
void gyre__sim_fd_detach(int fd);

/* Closes the descriptors that are still attached, frees the table, and returns their count. */
size_t gyre__sim_close_leaked_fds();
