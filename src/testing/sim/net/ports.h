/* Binding, listening, connecting and accepting. Every address belongs to the single simulated
 * machine. Functions return negated errno values. */
#pragma once

#include "testing/sim/net/socket.h"

int gyre__sim_bind(gyre__sim_socket *socket, const gyre_address *address);
int gyre__sim_listen(gyre__sim_socket *socket, int backlog);

/* Returns -EINPROGRESS for TCP, and reports the outcome through `socket->state`. */
int gyre__sim_connect(gyre__sim_socket *socket, const gyre_address *address);

/* Removes and returns the oldest connection in the backlog, which must not be empty. */
gyre__sim_socket *gyre__sim_accept(gyre__sim_socket *listener);

/* Releases the address of `socket`, and resets the connections in its backlog. */
void gyre__sim_unbind(gyre__sim_socket *socket);

/* Implements shutdown(SHUT_RD) for a listener: new connections are refused. */
void gyre__sim_stop_listening(gyre__sim_socket *listener);

void gyre__sim_reset_ports();
