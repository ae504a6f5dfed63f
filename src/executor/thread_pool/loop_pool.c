#include "executor/thread_pool/loop_pool.h"

#include "base/os.h"
#include "executor/loop/thread.h"
#include "executor/loop/turn.h"
#include "executor/shutdown/hold.h"
#include "executor/thread_pool/thread_pool.h"
#include <gyre/services.h>

/* Jobs remain only if the shutdown has timed out. One may wait for a future that a listener
 * completes, so the loop keeps running listeners. It polls, because its selector is closed. */
static void free_pool(void *pool) {
    gyre_loop *loop = gyre__current_loop;
    while (gyre__loop_has_holds(loop) && gyre__pool_is_busy(pool)) {
        gyre__sleep_ns(GYRE_MS(1));
        gyre__loop_flush_completions(loop);
    }
    gyre_pool_free(pool);
}

int gyre__loop_get_pool(gyre_loop *loop, const gyre_pool_options *options, gyre_pool **pool) {
    *pool = gyre_loop_get_attachment(loop, options);
    if (*pool) return 0;
    gyre_pool_options copy = *options;
    copy.thread_factory = loop->options.thread_factory;
    copy.allocator = loop->options.allocator;
    copy.logger = loop->options.logger;
    gyre_pool *created = nullptr;
    int error = gyre_pool_new(&copy, &created);
    if (error) return error;
    gyre__pool_set_owner(created, loop);
    error = gyre_loop_add_attachment(loop, options, created, free_pool);
    if (error)
        gyre_pool_free(created);
    else
        *pool = created;
    return error;
}

int gyre_loop_get_default_pool(gyre_loop *loop, gyre_pool **pool) {
    /* A group has one loop for each CPU, and so as many threads as a pool with default options. */
    static const gyre_pool_options options = {.threads = 4};
    *pool = nullptr;
    int error = gyre_loop_check_thread(loop, __func__);
    return error ? error : gyre__loop_get_pool(loop, &options, pool);
}
