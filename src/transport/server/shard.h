/* The life cycle of a server's shard: holding its loop, draining and finishing. */
#pragma once

#include "channel/options.h"
#include "transport/server/server.h"

/* `shard` is zeroed, and `server` is initialized. Takes a weak reference to `loop`. */
void gyre__shard_init(gyre__server_shard *shard, gyre_server *server, gyre_loop *loop,
                      const gyre__channel_options *resolved_options);
