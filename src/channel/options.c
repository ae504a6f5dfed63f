#include "channel/options.h"

#include "base/allocator.h"
#include "executor/loop/loop.h"

#include <limits.h>

static constexpr int64_t MIB = 1 << 20;

void gyre__channel_resolve_options(gyre__validator *validator, gyre__channel_options *resolved,
                                   const gyre_channel_options *user_options, size_t size,
                                   size_t handler_size, bool is_accepted) {
    *resolved = (gyre__channel_options){.handler_size = handler_size, .is_accepted = is_accepted};
    gyre_channel_options *options = &resolved->values;
    gyre__copy_options(validator, options, sizeof *options, user_options, size);
    GYRE__RESOLVE_LIMIT(validator, options, high_water, 64 << 10);
    GYRE__RESOLVE_OPTION(validator, options, low_water, options->high_water / 2, 1,
                         options->high_water);
    GYRE__RESOLVE_LIMIT(validator, options, pause_reading_above, is_accepted ? 4 * MIB : GYRE_OFF);
    GYRE__RESOLVE_LIMIT(validator, options, write_limit, 64 * MIB);
    GYRE__RESOLVE_LIMIT(validator, options, stall_timeout, GYRE_SECONDS(60));
    options->linger =
        gyre__resolve_optional(validator, "linger", options->linger, GYRE_SECONDS(5), GYRE_OFF);
    options->keepalive =
        gyre__resolve_optional(validator, "keepalive", options->keepalive, GYRE_OFF, 0);
    GYRE__RESOLVE_OPTION(validator, options, send_buffer, 0, 1, INT_MAX);
    GYRE__RESOLVE_OPTION(validator, options, receive_buffer, 0, 1, INT_MAX);
}

void gyre__channel_config_init(gyre__channel_config *config, gyre_loop *loop,
                               const gyre__transport *transport,
                               const gyre__channel_options *resolved) {
    const gyre_channel_options *options = &resolved->values;
    config->loop = loop;
    atomic_init(&config->owner, loop);
    config->transport = transport;
    config->options = *options;
    config->handler_size = resolved->handler_size;
    config->is_accepted = resolved->is_accepted;
    config->lowest_threshold = (uint64_t)GYRE__MIN(
        options->high_water, GYRE__MIN(options->pause_reading_above, options->write_limit));
    gyre__refcount_init(&config->refcount, 1);
}

static void dispose_config(gyre__channel_config *config) {
    gyre_loop *loop = config->loop;
    gyre__free(&loop->options.allocator, config, sizeof *config);
    gyre_loop_release_weak(loop);
}

gyre__channel_config *gyre__channel_config_new(gyre_loop *loop, const gyre__transport *transport,
                                               const gyre__channel_options *resolved) {
    gyre__channel_config *config = gyre__allocate_zeroed(&loop->options.allocator, sizeof *config);
    if (!config) return nullptr;
    gyre_loop_retain_weak(loop);
    gyre__channel_config_init(config, loop, transport, resolved);
    config->dispose = dispose_config;
    return config;
}
