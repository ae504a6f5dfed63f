#include "transport/server/shard.h"

#include "channel/options.h"
#include "channel/registry.h"
#include "executor/loop/loop.h"
#include "executor/loop/thread.h"
#include "executor/shutdown/hold.h"
#include "transport/server/acceptor.h"
#include "transport/server/distribution.h"
#include "transport/server/migrated_connection.h"
#include "transport/stream/stream_channel.h"

static gyre__server_shard *get_shard(gyre__channel_config *config) {
    return GYRE__CONTAINER(config, gyre__server_shard, config);
}

static void on_channel_closed(gyre__channel_config *config) {
    gyre__server_shard *shard = get_shard(config);
    gyre__distribution_remove(shard);
    /* A closed channel frees a descriptor, so an accept that failed with EMFILE can be retried. */
    if (gyre__current_loop != config->loop || !shard->backoff_delay) return;
    gyre_timer_stop(&shard->retry_timer);
    gyre__shard_schedule_update(shard);
}

static void on_channel_aborted(gyre__channel_config *config, size_t unsent_bytes) {
    atomic_fetch_add(&get_shard(config)->server->aborted_count, 1);
    atomic_fetch_add(&get_shard(config)->server->unsent_bytes, unsent_bytes);
}

static void finish_shard(gyre__server_shard *shard) {
    gyre_server *server = shard->server;
    atomic_store(&shard->is_finished, true);
    gyre_timer_stop(&shard->retry_timer);
    gyre_timer_stop(&shard->reclaim_timer);
    gyre_timer_stop(&shard->drain_timer);
    gyre_hold_free(shard->hold);
    gyre__server_count_finished_shard(server);
    gyre__channel_config_release(&shard->config);
}

static void on_drain_deadline(void *arg, int status) {
    gyre__server_shard *shard = arg;
    if (!status)
        gyre__channel_registry_abort(shard->config.loop, &shard->config, GYRE_EDRAINTIMEOUT);
}

static void on_shutdown(void *arg, int status) {
    gyre__server_shard *shard = arg;
    shard->is_loop_terminating = status != 0;
    atomic_store(&shard->server->is_draining, true);
    atomic_store(&shard->server->is_stopping, true);
    gyre__server_schedule_updates(shard->server);
    gyre__server_drain_migrated(shard->server);
}

/* The hold replaces the active request that gyre__shard_init counted. */
static void start_shard(gyre__server_shard *shard) {
    int error = gyre_hold_new(shard->config.loop, on_shutdown, shard, &shard->hold);
    if (error == -ENOMEM && gyre__loop_get_phase(shard->config.loop) < GYRE__LOOP_QUIET_PERIOD) {
        gyre__acceptor_back_off(shard, error);
        return;
    }
    shard->is_started = true;
    gyre__active_request_end(shard->config.loop);
    if (error) on_shutdown(shard, error);
}

static void update_shard(gyre__server_shard *shard) {
    gyre_server *server = shard->server;
    if (!shard->is_started) start_shard(shard);
    if (!atomic_load(&server->is_stopping)) {
        gyre__acceptor_update(shard);
        return;
    }
    if (shard->is_acceptor) gyre__acceptor_stop(shard);
    bool is_listener_closed = atomic_load(&server->is_listener_closed);
    if (atomic_load(&server->is_draining) && !shard->is_loop_terminating) {
        if (!shard->is_drain_started)
            gyre__channel_registry_drain(shard->config.loop, &shard->config);
        shard->is_drain_started = true;
        gyre_timer_start_at(&shard->drain_timer, atomic_load(&server->drain_deadline));
    }
    if (shard->is_loop_terminating ||
        (shard->is_started && is_listener_closed && !atomic_load(&shard->open_count)))
        finish_shard(shard);
}

static void on_update(gyre__completion *completion) {
    gyre__server_shard *shard = GYRE__CONTAINER(completion, gyre__server_shard, update_completion);
    gyre_server *server = shard->server;
    /* This runs on another thread only if the loop has terminated. `is_update_scheduled` then stays
     * set, so that no further update is posted. */
    if (gyre__current_loop == shard->config.loop) atomic_store(&shard->is_update_scheduled, false);
    if (!atomic_load(&shard->is_finished)) update_shard(shard);
    gyre__server_release(server);
}

static void dispose_config(gyre__channel_config *config) {
    gyre__server_release(get_shard(config)->server);
}

void gyre__shard_init(gyre__server_shard *shard, gyre_server *server, gyre_loop *loop,
                      const gyre__channel_options *resolved_options) {
    gyre_loop_retain_weak(loop);
    gyre__active_request_begin(loop);
    gyre__server_retain(server);
    gyre__channel_config_init(&shard->config, loop, &gyre__stream_transport, resolved_options);

    shard->config.dispose = dispose_config;
    shard->config.on_channel_aborted = on_channel_aborted;
    shard->config.on_channel_closed = on_channel_closed;
    shard->server = server;
    shard->update_completion.run = on_update;
    gyre__acceptor_init(shard);
    gyre__distribution_init(shard);
    gyre_timer_init(&shard->drain_timer, loop, on_drain_deadline, shard);
}
