#include "transport/server/migrated_connection.h"

#include "channel/registry.h"
#include "transport/server/distribution.h"

static void on_drain_deadline(void *arg, int status) {
    gyre_channel *channel = arg;
    size_t unsent_bytes = 0;
    if (status || channel->flags & GYRE__CHANNEL_TERMINATED ||
        !gyre__channel_abort_draining(channel, GYRE_EDRAINTIMEOUT, &unsent_bytes))
        return;
    gyre_loop_log_limited(gyre__channel_get_loop(channel), GYRE_LOG_WARNING,
                          "a drain cut off a migrated channel, with %zu bytes unsent",
                          unsent_bytes);
}

static void on_update(gyre__completion *completion) {
    auto self = GYRE__CONTAINER(completion, gyre__migrated_connection, update_completion);
    gyre_channel *channel = self->channel;
    if (gyre__channel_forward_completion(channel, completion)) return;
    atomic_store(&self->is_update_scheduled, false);
    if (!(channel->flags & GYRE__CHANNEL_TERMINATED)) {
        gyre__channel_drain(channel);
        gyre_timer_stop(&self->drain_timer);
        gyre_timer_init(&self->drain_timer, gyre__channel_get_loop(channel), on_drain_deadline,
                        channel);
        gyre_timer_start_at(&self->drain_timer, atomic_load(&self->server->drain_deadline));
    }
    gyre_channel_release(channel);
}

/* Requires `server->lock`. The channel has not closed, so the update does not run in this call. */
static void schedule_update(gyre__migrated_connection *self) {
    if (atomic_exchange(&self->is_update_scheduled, true)) return;
    gyre_loop_defer(gyre_channel_loop(gyre_channel_retain(self->channel)),
                    &self->update_completion);
}

void gyre__server_drain_migrated(gyre_server *server) {
    pthread_mutex_lock(&server->lock);
    GYRE__LIST_EACH (link, &server->migrated_connections)
        schedule_update(GYRE__CONTAINER(link, gyre__migrated_connection, link));
    pthread_mutex_unlock(&server->lock);
}

void gyre__migrated_connection_init(gyre__migrated_connection *self, gyre_channel *channel,
                                    gyre__channel_config *shard_config) {
    gyre__server_shard *shard = GYRE__CONTAINER(shard_config, gyre__server_shard, config);
    gyre_server *server = shard->server;
    self->server = server;
    self->channel = channel;
    self->update_completion.run = on_update;
    atomic_fetch_add(&server->unfinished_shard_count, 1);
    pthread_mutex_lock(&server->lock);
    gyre__list_append(&server->migrated_connections, &self->link);
    if (atomic_load(&server->is_draining)) schedule_update(self);
    pthread_mutex_unlock(&server->lock);
    gyre__shard_decrement_open_count(shard);
}

void gyre__migrated_connection_close(gyre__migrated_connection *self) {
    gyre_server *server = self->server;
    gyre_timer_stop(&self->drain_timer);
    pthread_mutex_lock(&server->lock);
    gyre__list_remove(&self->link);
    pthread_mutex_unlock(&server->lock);
    atomic_fetch_sub(&server->open_count, 1);
    gyre__server_release_slot(server);
    gyre__server_count_finished_shard(server);
}
