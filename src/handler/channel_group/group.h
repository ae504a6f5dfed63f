/* A group has one shard for each loop that has members. Only that loop accesses the shard's member
 * list, and no handler runs under the group's lock.
 *
 * Each public call becomes a command, with one task for each affected shard. Tasks are submitted
 * under the lock, so all loops see the commands in the same order.
 *
 * A shard exists while it has members or tasks, either of which keeps its loop valid. The group
 * exists while it has an owner or a shard. */
#pragma once

#include "util/refcount.h"
#include <gyre/channel_group.h>
#include <gyre/pipeline.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

typedef struct group_shard {
    gyre_channel_group *group;
    gyre_loop *loop;
    /* Under the lock. */
    struct group_shard *next;
    size_t ref_count; /* members and pending tasks */
    uint64_t submitted_task_count;
    struct shard_task *batch_tail; /* the last task, if that is a broadcast that has not started */
    STAILQ_HEAD(, shard_task) pending_tasks;
    /* Loop only. */
    LIST_HEAD(, member) members;
    size_t member_count;
    uint64_t started_task_count, processed_broadcast_count;
} group_shard;

struct gyre_channel_group {
    gyre_buffer_pool *pool;
    size_t slow_above, backlog_limit;
    gyre_slow_reader_policy slow_readers;
    /* All accesses are relaxed: these counters guard no memory. */
    atomic_size_t size, backlog;
    _Atomic uint64_t skipped;

    pthread_mutex_t lock;
    group_shard *shards;
    size_t shard_count;
    uint64_t broadcast_count, command_count;
    LIST_HEAD(, member_transfer) transfers; /* see transfer.h */
    struct group_command *pending_adds;     /* see pending_adds.h */
    bool has_owner;
};

typedef enum { ADD, REMOVE, BROADCAST, CLOSE_ALL, REMOVE_ALL } command_kind;

typedef struct {
    command_kind kind;
    gyre_channel *channel; /* the channel to add, remove or exclude */
    gyre_message message;
} command_args;

typedef struct shard_task {
    struct group_command *command;
    group_shard *shard;
    STAILQ_ENTRY(shard_task) node;     /* in `pending_tasks` */
    struct shard_task *next_broadcast; /* the next task, if a broadcast; set once, under the lock */
    bool is_rejected; /* by a loop that has shut down, so its predecessor cancels it */
} shard_task;

typedef struct group_command {
    command_args args; /* owned */
    gyre_channel_group *group;
    uint64_t sequence, earlier_broadcast_count;
    bool is_redundant; /* an add that a transfer applies; under the lock or on the shard's loop */
    struct group_command *children[2]; /* in `pending_adds` */
    size_t allocated_size, backlog_bytes;
    gyre__refcount ref_count;
    shard_task tasks[];
} group_command;

/* The state of a member's handler, whose arg is the group. */
typedef struct member {
    LIST_ENTRY(member) node;
    gyre_context *context;
    union {
        group_shard *shard;
        struct member_transfer *transfer; /* or null, for a member that is being added or removed */
    };
    uint64_t
        first_sequence; /* of the shard's commands that apply to it; 0 unless it is in a shard */
} member;

/* These three require the lock. The first returns null if memory runs out. */
group_shard *gyre__group_get_or_create_shard(gyre_channel_group *group, gyre_loop *loop);
void gyre__group_unlock_or_free(gyre_channel_group *group);
void gyre__group_link_member(group_shard *shard, gyre_context *context, uint64_t first_sequence);

/* Takes the member out of its shard. The caller then releases the shard. */
void gyre__group_unlink_member(gyre_context *context);
void gyre__group_release_shard(group_shard *self);
void gyre__group_release_command(group_command *self);

/* Adds a member that is in no shard. Returns null on failure, which aborts an open channel. */
gyre_context *gyre__group_insert_member(gyre_channel_group *group, gyre_channel *channel);
gyre_context *gyre__group_find_member(const gyre_channel_group *group, gyre_channel *channel);

/* Applies a broadcast or a close to `channel`, after `missed_count` lost broadcasts. */
void gyre__group_apply_command(gyre_channel_group *group, const command_args *args,
                               gyre_channel *channel, uint64_t missed_count);
