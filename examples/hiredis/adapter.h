/* Drives an asynchronous hiredis connection on a loop. Loop only. */
#ifndef HIREDIS_ADAPTER_H
#define HIREDIS_ADAPTER_H

#include <gyre/types.h>
#include <hiredis/async.h>

/* Call this before setting callbacks or sending commands. hiredis frees the adapter together with
 * `connection`. If the loop terminates first, `connection` is freed, and the callbacks of its
 * pending commands get a null reply. Returns as gyre_watcher_new. */
int hiredis_adapter_attach(redisAsyncContext *connection, gyre_loop *loop);

#endif
