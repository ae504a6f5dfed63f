#include "handler/channel_group/transfer.h"

#include "handler/channel_group/pending_adds.h"
#include <gyre/migration.h>

typedef struct backlog_entry {
    STAILQ_ENTRY(backlog_entry) node;
    group_command *command; /* retained */
} backlog_entry;

struct member_transfer {
    LIST_ENTRY(member_transfer) node;
    gyre_channel_group *group;
    gyre_channel *channel;
    STAILQ_HEAD(, backlog_entry) backlog; /* broadcasts, closes, and adds that undo a remove */
    bool is_removed;                      /* a remove follows the backlog */
    bool is_finished, is_out_of_memory;
    /* For the channel's loop. The group's broadcasts up to the last one that was applied. */
    uint64_t processed_broadcast_count;
};

static void append_to_backlog(member_transfer *self, group_command *command) {
    backlog_entry *entry = gyre_buffer_pool_allocate(self->group->pool, sizeof *entry);
    self->is_out_of_memory |= !entry;
    if (!entry) return;
    entry->command = command;
    gyre__refcount_increment(&command->ref_count);
    STAILQ_INSERT_TAIL(&self->backlog, entry, node);
}

static void record_command(member_transfer *self, group_command *command) {
    const command_args *args = &command->args;
    bool is_for_channel = args->channel == self->channel;
    if (self->is_finished) return;
    if (args->kind == REMOVE || args->kind == REMOVE_ALL) {
        self->is_removed |= is_for_channel || args->kind == REMOVE_ALL;
    } else if (args->kind != ADD) {
        if (!self->is_removed) append_to_backlog(self, command);
    } else if (is_for_channel) {
        command->is_redundant = true;
        gyre__group_remove_pending_add(command);
        if (self->is_removed) append_to_backlog(self, command);
        self->is_removed = false;
    }
}

void gyre__group_record_command(group_command *command) {
    for (auto self = LIST_FIRST(&command->group->transfers); self; self = LIST_NEXT(self, node))
        record_command(self, command);
}

/* On the loop of `shard`. Collects its pending commands from `first_sequence` on, of which
 * `broadcast_count` broadcasts precede the first. Aborts the channel if memory runs out. */
static member_transfer *create_transfer(group_shard *shard, gyre_channel *channel,
                                        uint64_t first_sequence, uint64_t broadcast_count) {
    gyre_channel_group *group = shard->group;
    member_transfer *self = gyre_buffer_pool_allocate(group->pool, sizeof *self);
    if (!self) {
        gyre_channel_abort(channel, -ENOMEM);
        return nullptr;
    }
    *self = (member_transfer){
        .group = group, .channel = channel, .processed_broadcast_count = broadcast_count};
    STAILQ_INIT(&self->backlog);
    pthread_mutex_lock(&group->lock);
    for (auto task = STAILQ_FIRST(&shard->pending_tasks); task; task = STAILQ_NEXT(task, node))
        if (task->command->sequence >= first_sequence &&
            task->command->earlier_broadcast_count >= broadcast_count)
            record_command(self, task->command);
        else if (task->command->args.channel == channel)
            gyre__group_remove_pending_add(task->command); /* the add that starts this transfer */
    LIST_INSERT_HEAD(&group->transfers, self, node);
    pthread_mutex_unlock(&group->lock);
    return self;
}

/* Requires the lock. Returns the oldest command, which the caller releases, or null. */
static group_command *pop_command(member_transfer *self) {
    backlog_entry *entry = STAILQ_FIRST(&self->backlog);
    if (!entry) return nullptr;
    group_command *command = entry->command;
    STAILQ_REMOVE_HEAD(&self->backlog, node);
    gyre_buffer_pool_free(self->group->pool, entry, sizeof *entry);
    return command;
}

static void apply_command(member_transfer *self, const group_command *command) {
    /* The broadcasts between a remove and an add were not for the channel. */
    uint64_t missed_count = command->args.kind == ADD ? 0
                                                      : command->earlier_broadcast_count -
                                                            self->processed_broadcast_count;
    self->processed_broadcast_count =
        command->earlier_broadcast_count + (command->args.kind == BROADCAST);
    gyre__group_apply_command(self->group, &command->args, self->channel, missed_count);
}

/* Requires the lock, and returns with it and an empty backlog. */
static void drain_backlog(member_transfer *self, bool should_apply) {
    for (group_command *command = nullptr; (command = pop_command(self));) {
        pthread_mutex_unlock(&self->group->lock);
        if (should_apply) apply_command(self, command);
        gyre__group_release_command(command);
        pthread_mutex_lock(&self->group->lock);
    }
}

void gyre__group_transfer_free(member_transfer *self) {
    gyre_channel_group *group = self->group;
    pthread_mutex_lock(&group->lock);
    drain_backlog(self, false);
    LIST_REMOVE(self, node);
    gyre_buffer_pool_free(group->pool, self, sizeof *self);
    gyre__group_unlock_or_free(group);
}

void gyre__group_transfer_finish(gyre_context *context) {
    member *state = gyre_context_state(context);
    if (state->first_sequence || !state->transfer) return;
    member_transfer *self = state->transfer;
    gyre_channel_group *group = self->group;
    state->transfer = nullptr; /* against reentry from the handlers that the backlog calls */

    pthread_mutex_lock(&group->lock);
    drain_backlog(self, true);
    bool is_removed = self->is_removed || gyre_context_is_removed(context);
    group_shard *shard = is_removed || self->is_out_of_memory
                             ? nullptr
                             : gyre__group_get_or_create_shard(group, gyre_context_loop(context));
    bool is_out_of_memory = self->is_out_of_memory || (!is_removed && !shard);
    uint64_t missed_count = group->broadcast_count - self->processed_broadcast_count;
    if (shard) gyre__group_link_member(shard, context, group->command_count + 1);
    self->is_finished = true;
    pthread_mutex_unlock(&group->lock);

    if (is_out_of_memory) gyre_channel_abort(self->channel, -ENOMEM);
    if (shard)
        gyre__group_apply_command(group, &(command_args){.kind = ADD}, self->channel, missed_count);
    else
        gyre_context_remove(context);
    gyre__group_transfer_free(self); /* last, because it may free the group */
}

static void detach_member(gyre_context *context) {
    member *state = gyre_context_state(context);
    if (!state->first_sequence) return; /* The transfer of an earlier move continues. */
    group_shard *shard = state->shard;
    /* After a recent move, the member may be ahead of its shard. */
    uint64_t broadcast_count = shard->processed_broadcast_count;
    pthread_mutex_lock(&shard->group->lock);
    if (state->first_sequence > shard->group->command_count)
        broadcast_count = shard->group->broadcast_count;
    for (auto task = STAILQ_FIRST(&shard->pending_tasks); task; task = STAILQ_NEXT(task, node)) {
        const group_command *command = task->command;
        uint64_t count = command->earlier_broadcast_count + (command->args.kind == BROADCAST);
        if (command->sequence < state->first_sequence && count > broadcast_count)
            broadcast_count = count;
    }
    pthread_mutex_unlock(&shard->group->lock);

    member_transfer *transfer = create_transfer(shard, gyre_context_channel(context),
                                                state->first_sequence, broadcast_count);
    if (!transfer) {
        gyre_context_remove(context);
        return;
    }
    gyre__group_unlink_member(context);
    gyre__group_release_shard(shard);
    state->transfer = transfer;
    gyre_context_defer(context);
}

int gyre__group_member_migrate(gyre_context *context, gyre_migration *migration) {
    gyre_migration_add_hooks(migration, context, detach_member, nullptr);
    return 0;
}

/* The channel is not a member, because the transfer has taken all later adds. */
static void finish_add(void *arg, int status) {
    member_transfer *self = arg;
    gyre_context *context =
        status ? nullptr : gyre__group_insert_member(self->group, self->channel);
    if (context) {
        ((member *)gyre_context_state(context))->transfer = self;
        gyre__group_transfer_finish(context);
        return;
    }
    if (status) gyre_channel_abort(self->channel, status);
    /* Relaxed: see `size`. */
    atomic_fetch_sub_explicit(&self->group->size, 1, memory_order_relaxed);
    gyre__group_transfer_free(self);
}

bool gyre__group_transfer_add(const shard_task *task) {
    const group_command *command = task->command;
    member_transfer *self =
        create_transfer(task->shard, command->args.channel, command->sequence + 1,
                        command->earlier_broadcast_count);
    if (!self) return false;
    int error = gyre_channel_submit(self->channel, finish_add, self);
    if (error) finish_add(self, error);
    return true;
}
