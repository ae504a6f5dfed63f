/* The commands, with the replies and error messages of Redis 7. */
#ifndef KV_COMMANDS_H
#define KV_COMMANDS_H

#include "request.h"
#include "store.h"

#include <gyre/pipeline.h>

/* Runs `request` under the lock of `store`, and writes the reply to `client`. */
void run_command(gyre_context *client, kv_store *store, kv_request *request);

#endif
