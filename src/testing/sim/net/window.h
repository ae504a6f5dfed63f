/* The receive window of a TCP socket, for bytes that arrive now. It is limited by the receive
 * buffer, by the round trip that a window update needs to take effect, and by a slow reader. */
#pragma once

#include "testing/sim/net/socket.h"

/* An injection point for GYRE_SIM_SLOW_READERS, called once for each end of a new connection. */
void gyre__sim_window_init(gyre__sim_socket *receiver);

/* Returns the window last advertised to the sender, even if `receiver` has since been closed. */
size_t gyre__sim_window_get_advertised_size(gyre__sim_socket *receiver);

/* Returns SIZE_MAX if `receiver` is null or closed, because any data is then answered with a
 * reset. */
size_t gyre__sim_window_get_size(gyre__sim_socket *receiver);

/* Returns the earliest time at which the window is nonzero, or GYRE_FOREVER if the program must
 * read first. */
int64_t gyre__sim_window_get_open_time(gyre__sim_socket *receiver);

/* Call `consume` when bytes arrive, and `release` when the program reads them. */
void gyre__sim_window_consume(gyre__sim_socket *receiver, size_t byte_count);
void gyre__sim_window_release(gyre__sim_socket *receiver, size_t byte_count);
