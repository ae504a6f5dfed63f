/* Validation of channel options, and the configuration that channels share. */
#pragma once

#include "channel/transport_ops.h"
#include "util/refcount.h"
#include "util/validator.h"

/* The private copy of a caller's options. */
typedef struct {
    gyre_channel_options values; /* with the defaults filled in, and INT64_MAX for no limit */
    size_t handler_size;         /* the caller's sizeof(gyre_handler) */
    bool is_accepted;            /* the options are for a server's channels */
} gyre__channel_options;

/* A server's channels on one loop share one config. Any other channel has its own. */
typedef struct gyre__channel_config {
    gyre_loop *loop; /* a weak reference */
    /* `loop`, except while the channel is migrating to it. Only the thread of `loop` changes it.
     * Relaxed: no other thread can match either value. */
    _Atomic(const void *) owner;
    const gyre__transport *transport;
    uint64_t lowest_threshold; /* of `high_water`, `pause_reading_above` and `write_limit` */
    gyre_channel_options options;
    size_t handler_size;
    bool is_accepted;
    gyre__refcount refcount;
    void (*dispose)(struct gyre__channel_config *config);
    /* Optional; called on the loop. Only gyre__channel_abort_draining calls on_channel_aborted. */
    void (*on_channel_aborted)(struct gyre__channel_config *config, size_t unsent_bytes);
    void (*on_channel_closed)(struct gyre__channel_config *config);
    /* Set only in the config of a channel that has migrated. Restores `owner`, on the loop. */
    void (*finish_migration)(struct gyre__channel_config *config);
} gyre__channel_config;

/* Copies and validates `user_options`, which may be null. The caller reports `validator`. */
void gyre__channel_resolve_options(gyre__validator *validator, gyre__channel_options *resolved,
                                   const gyre_channel_options *user_options, size_t size,
                                   size_t handler_size, bool is_accepted);

/* Gives a zeroed `config` one reference. The caller sets `dispose`, and keeps `loop` valid. */
void gyre__channel_config_init(gyre__channel_config *config, gyre_loop *loop,
                               const gyre__transport *transport,
                               const gyre__channel_options *resolved);

/* Allocates and initializes a config. Returns null if memory runs out. */
gyre__channel_config *gyre__channel_config_new(gyre_loop *loop, const gyre__transport *transport,
                                               const gyre__channel_options *resolved);

/* Any thread. */
static inline void gyre__channel_config_release(gyre__channel_config *config) {
    if (gyre__refcount_decrement(&config->refcount)) config->dispose(config);
}
