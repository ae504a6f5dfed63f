#include "transport/server/distribution.h"

#include "buffer/buffer_pool.h"
#include "channel/options.h"
#include "channel/registry.h"
#include "channel/transport_events.h"
#include "executor/loop/thread.h"
#include "executor/loop/time_slice.h"
#include "transport/socket/socket.h"
#include "transport/stream/stream_channel.h"
#include <gyre/services.h>

static constexpr int64_t RECLAIM_INTERVAL = GYRE__STALL_THRESHOLD / 2;

/* A connection that was posted to another loop. The thread that unlinks it owns `fd`. */
typedef struct {
    gyre__completion completion; /* frees this struct */
    gyre__list link;             /* in `shard->incoming_connections` */
    gyre__server_shard *shard;
    int fd;
} accepted_connection;

void gyre__shard_decrement_open_count(gyre__server_shard *shard) {
    if (atomic_fetch_sub(&shard->open_count, 1) == 1 && atomic_load(&shard->server->is_stopping))
        gyre__shard_schedule_update(shard);
}

void gyre__distribution_remove(gyre__server_shard *shard) {
    atomic_fetch_sub(&shard->server->open_count, 1);
    gyre__server_release_slot(shard->server);
    gyre__shard_decrement_open_count(shard);
}

/* Unlike a TCP socket, an accepted Unix socket does not inherit SO_SNDBUF. SO_RCVBUF has no effect
 * on a Unix stream socket. */
static void set_send_buffer_size(const gyre__server_shard *shard, int fd) {
    int size = shard->config.options.send_buffer;
    if (size && gyre_address_get_kind(&shard->server->address) == GYRE_ADDRESS_UNIX)
        gyre__socket_set_option(fd, SOL_SOCKET, SO_SNDBUF, size);
}

static void open_channel(gyre__server_shard *shard, int fd) {
    gyre_channel *channel = nullptr;
    set_send_buffer_size(shard, fd);
    int error = gyre__stream_channel_new(&shard->config, fd, &channel);
    if (error) {
        gyre__distribution_remove(shard);
    } else {
        if (shard->is_drain_started) gyre__channel_drain(channel);
        error = gyre__channel_set_up(channel);
    }
    if (error && error != GYRE_ESHUTDOWN)
        gyre_loop_log_limited(shard->config.loop, GYRE_LOG_WARNING,
                              "could not set up a connection: %s", gyre_strerror(error));
    /* Restarts `drain_timer`, which may have expired before this channel existed. */
    if (shard->is_drain_started) gyre__shard_schedule_update(shard);
}

/* Both the sending and the receiving shard call this, since the sender can stall too. */
static void schedule_reclaim(gyre__server_shard *shard) {
    if (atomic_load(&shard->server->incoming_count) && !atomic_load(&shard->is_finished) &&
        !gyre_timer_is_active(&shard->reclaim_timer))
        gyre_timer_start(&shard->reclaim_timer, RECLAIM_INTERVAL);
}

/* Requires `server->lock`. Returns the descriptor. */
static int unlink_connection(accepted_connection *self) {
    gyre__list_remove(&self->link);
    atomic_fetch_sub(&self->shard->server->incoming_count, 1);
    return self->fd;
}

static void on_connection_received(gyre__completion *completion) {
    accepted_connection *self = GYRE__CONTAINER(completion, accepted_connection, completion);
    gyre__server_shard *shard = self->shard;
    gyre_server *server = shard->server;
    pthread_mutex_lock(&server->lock);
    int fd = gyre__list_is_linked(&self->link) ? unlink_connection(self) : -1;
    pthread_mutex_unlock(&server->lock);
    gyre__block_release(shard->config.loop->buffers, self, sizeof *self);
    if (fd >= 0 && gyre__current_loop == shard->config.loop) {
        schedule_reclaim(shard);
        open_channel(shard, fd);
        /* Another shard accepts, so this shard may go on standby. */
        gyre__shard_schedule_update(shard);
    } else if (fd >= 0) {
        gyre__socket_reset(fd); /* The shard's loop has terminated. */
        gyre__distribution_remove(shard);
    }
    gyre__server_release(server);
}

/* Returns false if memory has run out. */
static bool post_connection(gyre__server_shard *target, int fd) {
    gyre_server *server = target->server;
    accepted_connection *self = gyre__block_acquire(target->config.loop->buffers, sizeof *self);
    if (!self) return false;
    *self =
        (accepted_connection){.completion.run = on_connection_received, .shard = target, .fd = fd};
    atomic_fetch_add(&target->open_count, 1);
    pthread_mutex_lock(&server->lock);
    gyre__list_append(&target->incoming_connections, &self->link);
    atomic_fetch_add(&server->incoming_count, 1);
    pthread_mutex_unlock(&server->lock);
    gyre__server_retain(server);
    gyre__completion_post(target->config.loop, &self->completion);
    return true;
}

static gyre__server_shard *choose_target(gyre__server_shard *sender) {
    gyre_server *server = sender->server;
    /* Once the sender has stopped accepting, the other shards may finish at any time. */
    if (!sender->is_acceptor) return sender;
    for (size_t i = 0; i < server->shard_count; i++) {
        gyre__server_shard *shard =
            &server->shards[atomic_fetch_add(&server->next_shard_index, 1) % server->shard_count];
        if (!atomic_load(&shard->is_finished) &&
            !gyre__loop_is_stalled(shard->config.loop, sender->config.loop->now))
            return shard;
    }
    return sender;
}

static void assign_connection(gyre__server_shard *sender, int fd) {
    gyre__server_shard *target = choose_target(sender);
    if (target == sender || !post_connection(target, fd)) {
        atomic_fetch_add(&sender->open_count, 1);
        open_channel(sender, fd);
    }
    schedule_reclaim(sender);
}

void gyre__distribution_add(gyre__server_shard *acceptor, int fd) {
    atomic_fetch_add(&acceptor->server->accepted_count, 1);
    atomic_fetch_add(&acceptor->server->open_count, 1);
    assign_connection(acceptor, fd);
}

/* If the loop of `source` is stalled at `now`, takes one of its incoming connections. Returns the
 * descriptor, or -1. */
static int take_stalled_connection(gyre__server_shard *source, int64_t now) {
    if (!gyre__loop_is_stalled(source->config.loop, now)) return -1;
    pthread_mutex_lock(&source->server->lock);
    int fd = gyre__list_is_empty(&source->incoming_connections)
                 ? -1
                 : unlink_connection(GYRE__CONTAINER(source->incoming_connections.next,
                                                     accepted_connection, link));
    pthread_mutex_unlock(&source->server->lock);
    return fd;
}

static void on_reclaim_timer(void *arg, int status) {
    gyre__server_shard *shard = arg;
    gyre_server *server = shard->server;
    if (status || !atomic_load(&server->incoming_count)) return;
    for (gyre__server_shard *source = server->shards; source < server->shards + server->shard_count;
         source++) {
        for (int fd = 0; source != shard &&
                         (fd = take_stalled_connection(source, shard->config.loop->now)) >= 0;) {
            assign_connection(shard, fd);
            gyre__shard_decrement_open_count(source);
        }
    }
    schedule_reclaim(shard);
}

void gyre__distribution_init(gyre__server_shard *shard) {
    gyre__list_init(&shard->incoming_connections);
    gyre_timer_init(&shard->reclaim_timer, shard->config.loop, on_reclaim_timer, shard);
}
