/* A server, and its shards: the server's state on each of its loops.
 *
 * A shard is a state machine. Any thread that changes one of its inputs schedules an update, in
 * which the shard rereads all of them on its loop. A shard holds its loop until no shard accepts
 * and its own channels have closed, so no connection is posted to a loop that has finished
 * draining.
 *
 * All atomics here are sequentially consistent. A writer changes the state and then sets
 * `is_update_scheduled`, and the shard clears that flag before it reads the state, so no change is
 * missed. */
#pragma once

#include "channel/channel.h"
#include "executor/future/future.h"
#include "executor/io/registration.h"
#include "executor/loop/completion_queue.h"
#include "transport/socket/endpoint.h"
#include <gyre/server.h>
#include <gyre/timer.h>

typedef struct {
    gyre__channel_config config; /* holds one server reference until it is disposed */
    gyre_server *server;
    atomic_bool is_update_scheduled, is_finished;
    atomic_bool is_waiting_for_slot; /* only max_connections prevents accepting */
    atomic_size_t open_count;        /* includes `incoming_connections` */
    gyre__completion update_completion;
    gyre__list incoming_connections; /* posted to this shard; guarded by `server->lock` */

    /* The remaining fields are for the loop's thread. */
    bool is_started, is_acceptor, is_drain_started, is_loop_terminating;
    gyre_hold *hold;
    gyre_timer drain_timer;
    gyre_timer reclaim_timer; /* for distribution.c */

    /* For acceptor.c. */
    gyre__registration listener;
    gyre_timer retry_timer, standby_timer;
    int64_t backoff_delay;
    unsigned consecutive_error_count;
    uint64_t observed_accept_count;
} gyre__server_shard;

struct gyre_server {
    gyre_future closed; /* its reference count is the server's */
    gyre_address address;
    gyre__socket_file file;
    size_t max_connections;
    bool accept_on_all_loops;

    pthread_mutex_t lock;
    int fd;            /* closed under `lock`, once no shard accepts */
    bool is_shared;    /* under `lock`: the socket may have a descriptor other than `fd` */
    bool is_shut_down; /* under `lock`: the socket no longer listens, although `fd` is open */
    gyre__list migrated_connections; /* under `lock`; see migrated_connection.h */

    atomic_bool is_stopping, is_draining, is_listener_closed;
    atomic_bool is_backing_off;     /* the current accept failure has been logged */
    _Atomic int64_t drain_deadline; /* on the first loop's clock */
    atomic_size_t acceptor_count, unfinished_shard_count, next_shard_index;
    atomic_size_t slot_count;     /* `open_count`, plus the accept calls in progress */
    atomic_size_t incoming_count; /* the length of all shards' `incoming_connections` */
    _Atomic(const gyre__server_shard *) last_acceptor;
    _Atomic uint64_t accepted_count, open_count, aborted_count, unsent_bytes;
    size_t shard_count;
    gyre__server_shard shards[];
};

/* As gyre_server_new_sized. Uses the listener of `inherited`, which may be null, instead of binding
 * one. Any thread. */
int gyre__server_new(const gyre_server_options *user_options, size_t size,
                     const gyre_channel_options *user_channel_options, size_t channel_options_size,
                     size_t handler_size, gyre__inherited_socket *inherited, gyre_server **server);

/* The following functions are for any thread that holds a reference to the server. */

/* As gyre_server_dup_fd, but does not change the file's `keep_count`. */
int gyre__server_dup_fd(gyre_server *server);

static inline void gyre__server_retain(gyre_server *server) {
    gyre_future_retain(&server->closed);
}

static inline void gyre__server_release(gyre_server *server) {
    gyre_future_release(&server->closed);
}

static inline void gyre__shard_schedule_update(gyre__server_shard *shard) {
    if (atomic_exchange(&shard->is_update_scheduled, true)) return;
    gyre__server_retain(shard->server);
    gyre__completion_post(shard->config.loop, &shard->update_completion);
}

static inline void gyre__server_schedule_updates(gyre_server *server) {
    for (size_t i = 0; i < server->shard_count; i++)
        gyre__shard_schedule_update(&server->shards[i]);
}

/* Completes `closed` after the last shard or migrated connection. */
static inline void gyre__server_count_finished_shard(gyre_server *server) {
    if (atomic_fetch_sub(&server->unfinished_shard_count, 1) == 1)
        gyre__future_complete(&server->closed, 0, (gyre_value){});
}

static inline void gyre__server_release_slot(gyre_server *server) {
    if (atomic_fetch_sub(&server->slot_count, 1) < server->max_connections) return;
    for (size_t i = 0; i < server->shard_count; i++)
        if (atomic_load(&server->shards[i].is_waiting_for_slot))
            gyre__shard_schedule_update(&server->shards[i]);
}
