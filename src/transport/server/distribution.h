/* Distributes accepted connections round-robin over a server's loops, skipping stalled loops.
 *
 * A loop can stall after a connection was posted to it. So the other shards check periodically, and
 * reclaim the connections that a stalled loop has not opened. */
#pragma once

#include "transport/server/server.h"

void gyre__distribution_init(gyre__server_shard *shard);

/* On the loop of `acceptor`. Takes `fd` and the slot that was reserved for it. */
void gyre__distribution_add(gyre__server_shard *acceptor, int fd);

/* Any thread. Call when one of the connections of `shard` has closed. */
void gyre__distribution_remove(gyre__server_shard *shard);

/* Any thread. Call when a connection leaves `shard` and stays open. */
void gyre__shard_decrement_open_count(gyre__server_shard *shard);
