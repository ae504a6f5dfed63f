/* One move of a channel. Its completion runs three steps, and the last one frees it.
 *
 *   1. On the target: reserve the registry, and hold the loop.
 *   2. On the source: wait until the selector has no I/O of the channel, ask the handlers, and
 *      detach the channel. Storing the new config makes it the target's channel for all threads.
 *   3. On the target: attach the channel, and complete the future.
 *
 * The target attaches the channel earlier if it uses the channel or shuts down before step 3. So no
 * thread sees a channel in transit, and the channel always has a loop that can close it. `lock`
 * decides between the detach and the target's shutdown; it covers the whole detach. */
#pragma once

#include "channel/channel.h"

#include <gyre/migration.h>
#include <gyre/promise.h>

typedef enum : uint8_t {
    GYRE__MIGRATION_TIMER,
    GYRE__MIGRATION_DEADLINE,
    GYRE__MIGRATION_MEMORY,
    GYRE__MIGRATION_HOOKS
} gyre__migration_item_kind;

/* State that a handler has listed. */
typedef struct {
    gyre__migration_item_kind kind;
    bool was_active; /* for a timer or deadline */
    void *object;    /* for hooks, the context */
    union {
        size_t size;
        struct {
            void (*detach)(gyre_context *context), (*attach)(gyre_context *context);
        };
    };
} gyre__migration_item;

struct gyre_migration {
    gyre__completion step;
    gyre_channel *channel; /* retained */
    gyre_loop *target;     /* kept valid by `promise` */
    gyre_promise *promise;
    int error;

    pthread_mutex_t lock;
    bool is_detached, is_refused; /* under `lock` */

    /* For the target's thread. */
    gyre_hold *target_hold; /* null unless the registry is reserved */

    /* For the source's thread. The items pass to the target with the channel. */
    gyre_timer retry_timer;
    int64_t retry_delay, expiry_time;
    unsigned attempt_count;
    gyre__migration_item *items;
    size_t item_count, item_capacity;
};
