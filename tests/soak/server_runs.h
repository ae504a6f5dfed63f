/* Starts and stops servers with gyre_server_run and gyre_web_run. */
#pragma once

#include "soak/operations.h"

/* Runs a server on the calling thread until it has answered a client on `client_loop`, and stops
 * it. Successive calls alternate between the two functions; between gyre_server_drain, SIGTERM and
 * a handover to a second run; and between a group of the caller and the default group. */
void soak_run_server(gyre_loop *client_loop, gyre_logger logger);
