/* A shard's use of the listening socket. For the shard's loop.
 *
 * Every shard waits for the listener, so that a blocked loop delays no connection. Where that would
 * wake every loop for each connection, all shards except the last to accept go on standby: they
 * only poll the listener on a timer, for as long as connections keep being accepted. */
#pragma once

#include "transport/server/server.h"

void gyre__acceptor_init(gyre__server_shard *shard);

/* Starts or stops waiting for the listener, according to the state of the shard and the server. */
void gyre__acceptor_update(gyre__server_shard *shard);

/* Suspends accepting after `error`, and schedules an update when the backoff delay has passed. */
void gyre__acceptor_back_off(gyre__server_shard *shard, int error);

/* Stops accepting permanently. The last shard to stop closes the listener. */
void gyre__acceptor_stop(gyre__server_shard *shard);
