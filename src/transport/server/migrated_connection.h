/* A server's connection after its first migration, which may be to a loop that has no shard.
 *
 * The connection leaves its shard and takes over the shard's duties for itself: it keeps its slot
 * of `max_connections`, delays the server's `closed`, and follows the drain and its deadline. So it
 * does not depend on the loop that accepted it. */
#pragma once

#include "transport/server/server.h"

/* For the thread of the channel's loop, except where noted. */
typedef struct {
    gyre_server *server; /* kept valid by the shard's config, which the channel retains */
    gyre_channel *channel;
    gyre__list link;                 /* in `server->migrated_connections` */
    atomic_bool is_update_scheduled; /* as a shard's */
    gyre__completion update_completion;
    gyre_timer drain_timer; /* only a draining channel has it, and that does not migrate */
} gyre__migrated_connection;

/* On the loop of the shard that has `shard_config`. `self` is zeroed. */
void gyre__migrated_connection_init(gyre__migrated_connection *self, gyre_channel *channel,
                                    gyre__channel_config *shard_config);

/* Call when the channel has closed. */
void gyre__migrated_connection_close(gyre__migrated_connection *self);

/* Any thread. Call after setting `is_draining` or `drain_deadline`. */
void gyre__server_drain_migrated(gyre_server *server);
