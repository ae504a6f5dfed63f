/* The network between the two ends of a TCP connection: round-trip time, jitter and partitions. A
 * route is identified by the server's port. */
#pragma once

#include "testing/sim/state.h"

/* Returns the minimum time for a packet and its acknowledgement. */
int64_t gyre__sim_route_get_round_trip(uint16_t port);

/* Returns the delay of the next packet in addition to half the round-trip time. This is also the
 * injection point for GYRE_SIM_PARTITIONS. */
int64_t gyre__sim_route_draw_jitter(uint16_t port);

/* Returns a time in the past if the route is not partitioned. */
int64_t gyre__sim_route_get_partition_end(uint16_t port);

void gyre__sim_free_routes();
