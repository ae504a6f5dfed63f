#include "handler/channel_group/group.h"

#include "handler/channel_group/pending_adds.h"
#include "handler/channel_group/transfer.h"
#include "util/validator.h"
#include <gyre/loop.h>

static constexpr int64_t DEFAULT_SLOW_ABOVE = 4 << 20;
static constexpr int64_t DEFAULT_BACKLOG_LIMIT = 64 << 20;

/* These limit a batch of broadcasts, and so the duration of one task. A broadcast counts as its
 * `backlog_bytes`, and as one write for each member. */
static constexpr size_t MAX_BATCH_BYTES = 32 << 10;
static constexpr size_t MAX_BATCH_WRITES = 16 << 10;

static inline void add_to_counter(atomic_size_t *counter, size_t change) {
    atomic_fetch_add_explicit(counter, change, memory_order_relaxed);
}

static inline void subtract_from_counter(atomic_size_t *counter, size_t change) {
    atomic_fetch_sub_explicit(counter, change, memory_order_relaxed);
}

/* Lifetime of shards and of the group. The caller holds the lock, except for
 * gyre__group_release_shard. */

void gyre__group_unlock_or_free(gyre_channel_group *group) {
    bool is_unused = !group->has_owner && !group->shards && LIST_EMPTY(&group->transfers);
    pthread_mutex_unlock(&group->lock);
    if (!is_unused) return;
    pthread_mutex_destroy(&group->lock);
    gyre_buffer_pool_free(group->pool, group, sizeof *group);
}

group_shard *gyre__group_get_or_create_shard(gyre_channel_group *group, gyre_loop *loop) {
    for (group_shard *shard = group->shards; shard; shard = shard->next)
        if (shard->loop == loop) return shard;
    group_shard *shard = gyre_buffer_pool_allocate(group->pool, sizeof *shard);
    if (!shard) return nullptr;
    *shard = (group_shard){.group = group,
                           .loop = loop,
                           .next = group->shards,
                           .processed_broadcast_count = group->broadcast_count};
    STAILQ_INIT(&shard->pending_tasks);
    group->shards = shard;
    group->shard_count++;
    return shard;
}

static void free_unused_shards(gyre_channel_group *group) {
    for (group_shard **link = &group->shards, *shard = nullptr; (shard = *link);) {
        if (shard->ref_count) {
            link = &shard->next;
            continue;
        }
        *link = shard->next;
        group->shard_count--;
        gyre_buffer_pool_free(group->pool, shard, sizeof *shard);
    }
}

void gyre__group_release_shard(group_shard *self) {
    gyre_channel_group *group = self->group;
    pthread_mutex_lock(&group->lock);
    if (--self->ref_count == 0) free_unused_shards(group);
    gyre__group_unlock_or_free(group);
}

/* Functions that run on a shard's loop. */

void gyre__group_link_member(group_shard *shard, gyre_context *context, uint64_t first_sequence) {
    member *self = gyre_context_state(context);
    *self = (member){.context = context, .shard = shard, .first_sequence = first_sequence};
    LIST_INSERT_HEAD(&shard->members, self, node);
    shard->member_count++;
    shard->ref_count++;
}

void gyre__group_unlink_member(gyre_context *context) {
    member *self = gyre_context_state(context);
    LIST_REMOVE(self, node);
    self->shard->member_count--;
    self->first_sequence = 0;
    self->transfer = nullptr;
}

static void on_removed(gyre_context *context) {
    member *self = gyre_context_state(context);
    gyre_channel_group *group = gyre_context_arg(context);
    subtract_from_counter(&group->size, 1);
    if (self->first_sequence) {
        group_shard *shard = self->shard;
        gyre__group_unlink_member(context);
        gyre__group_release_shard(shard);
    } else if (self->transfer) {
        gyre__group_transfer_free(self->transfer);
    }
}

/* This is the first handler, so the group's size is updated before the other handlers get `closed`.
 */
static void on_closed(gyre_context *context, gyre_close_cause, int) {
    gyre_context_remove(context);
}

static const gyre_handler member_handler = {
    .name = "channel group",
    .state_size = sizeof(member),
    .removed = on_removed,
    .closed = on_closed,
    .deferred = gyre__group_transfer_finish,
    .migrate = gyre__group_member_migrate,
};

gyre_context *gyre__group_find_member(const gyre_channel_group *group, gyre_channel *channel) {
    gyre_context *context = gyre_pipeline_next(channel, nullptr);
    while (context &&
           (gyre_context_handler(context) != &member_handler || gyre_context_arg(context) != group))
        context = gyre_pipeline_next(channel, context);
    if (context) gyre__group_transfer_finish(context);
    return context && !gyre_context_is_removed(context) ? context : nullptr;
}

gyre_context *gyre__group_insert_member(gyre_channel_group *group, gyre_channel *channel) {
    gyre_context *context = nullptr;
    int error =
        gyre_pipeline_insert(channel, GYRE_PLACE_FIRST, nullptr, &member_handler, group, &context);
    if (error == -ENOMEM) gyre_channel_abort(channel, error);
    return context;
}

static bool is_on_shard_loop(const group_shard *self, const gyre_channel *channel) {
    return gyre_channel_loop(channel) == self->loop;
}

static bool add_member(const shard_task *task, bool is_cancelled) {
    group_shard *self = task->shard;
    gyre_channel *channel = task->command->args.channel;
    if (task->command->is_redundant) return false;
    if (!is_on_shard_loop(self, channel)) return gyre__group_transfer_add(task);
    if (is_cancelled || gyre__group_find_member(self->group, channel)) return false;
    gyre_context *context = gyre__group_insert_member(self->group, channel);
    if (!context) return false;
    pthread_mutex_lock(&self->group->lock);
    gyre__group_link_member(self, context, task->command->sequence);
    pthread_mutex_unlock(&self->group->lock);
    return true;
}

/* If the channel has left the shard's loop, its transfer has the command. */
static void remove_member(const group_shard *self, const group_command *command) {
    if (!is_on_shard_loop(self, command->args.channel)) return;
    gyre_context *context = gyre__group_find_member(self->group, command->args.channel);
    const member *found = context ? gyre_context_state(context) : nullptr;
    if (found && found->first_sequence <= command->sequence) gyre_context_remove(context);
}

static void handle_slow_reader(gyre_channel_group *group, gyre_channel *channel,
                               uint64_t broadcast_count) {
    atomic_fetch_add_explicit(&group->skipped, broadcast_count, memory_order_relaxed);
    if (group->slow_readers == GYRE_SLOW_READER_ABORT)
        gyre_channel_abort(channel, GYRE_ESLOWREADER);
}

static bool is_slow_reader(const gyre_channel_group *group, gyre_channel *channel) {
    if (gyre_channel_queued(channel) <= group->slow_above) return false;
    /* Output of this turn has not been flushed yet, and must not count against the reader. */
    gyre_channel_flush(channel);
    return gyre_channel_queued(channel) > group->slow_above;
}

static void write_broadcast(gyre_channel_group *group, gyre_channel *channel, gyre_message shared) {
    if (is_slow_reader(group, channel)) {
        handle_slow_reader(group, channel, 1);
        return;
    }
    gyre_message copy = {shared.type, shared.type->keep(shared.data)};
    gyre_channel_write_message(channel, copy, nullptr, nullptr);
}

void gyre__group_apply_command(gyre_channel_group *group, const command_args *args,
                               gyre_channel *channel, uint64_t missed_count) {
    if (missed_count && gyre_channel_is_open(channel))
        handle_slow_reader(group, channel, missed_count);
    if (args->kind == CLOSE_ALL) gyre_channel_close(channel);
    if (args->kind == BROADCAST && channel != args->channel && gyre_channel_is_open(channel))
        write_broadcast(group, channel, args->message);
}

static void write_broadcast_batch(const shard_task *task, size_t task_count,
                                  const member *recipient) {
    gyre_channel *channel = gyre_context_channel(recipient->context);
    while (gyre_channel_is_open(channel)) {
        const command_args *args = &task->command->args;
        if (channel != args->channel && task->command->sequence >= recipient->first_sequence)
            write_broadcast(task->shard->group, channel, args->message);
        /* Another thread may be setting `next_broadcast` of the last task. */
        if (--task_count == 0) return;
        task = task->next_broadcast;
    }
}

/* A removed context stays readable until the task returns, so members may be removed during the
 * iteration. */
static void apply_to_members(const shard_task *first, size_t task_count, uint64_t missed_count) {
    gyre_channel_group *group = first->shard->group;
    command_kind kind = first->command->args.kind;
    for (const member *each_member = LIST_FIRST(&first->shard->members); each_member;
         each_member = LIST_NEXT(each_member, node)) {
        gyre_channel *channel = gyre_context_channel(each_member->context);
        bool applies = first->command->sequence >= each_member->first_sequence;
        if (applies && missed_count && gyre_channel_is_open(channel))
            handle_slow_reader(group, channel, missed_count);
        if (kind == BROADCAST)
            write_broadcast_batch(first, task_count, each_member);
        else if (applies && kind == REMOVE_ALL)
            gyre_context_remove(each_member->context);
        else if (applies && kind == CLOSE_ALL)
            gyre_channel_close(channel);
    }
}

/* Requires the lock. Returns true if the loop has no other pending task, which a batched broadcast
 * could overtake. */
static bool has_only_shard_tasks(const group_shard *self) {
    return gyre_loop_get_pending_task_count(self->loop) <=
           self->submitted_task_count - self->started_task_count;
}

/* Returns the number of consecutive broadcast tasks to execute now, starting with `first`. The loop
 * may end its turn between two tasks, and each turn costs one send for every member. */
static size_t take_broadcast_batch(const shard_task *first) {
    group_shard *self = first->shard;
    size_t task_count = 1, batch_bytes = first->command->backlog_bytes;
    const shard_task *last = first;
    pthread_mutex_lock(&self->group->lock);
    size_t max_bytes = first->next_broadcast && has_only_shard_tasks(self) ? MAX_BATCH_BYTES : 0;
    for (; last->next_broadcast && (task_count + 1) * self->member_count <= MAX_BATCH_WRITES &&
           (batch_bytes += last->next_broadcast->command->backlog_bytes) <= max_bytes;
         task_count++)
        last = last->next_broadcast;
    if (self->batch_tail == last) self->batch_tail = nullptr;
    pthread_mutex_unlock(&self->group->lock);
    return task_count;
}

/* Returns true if a member was added. */
static bool execute_command(const shard_task *first, bool is_cancelled) {
    group_shard *self = first->shard;
    const command_args *args = &first->command->args;
    uint64_t earlier_count = first->command->earlier_broadcast_count;
    self->started_task_count++;
    if (earlier_count < self->processed_broadcast_count)
        return false; /* It ran in an earlier task's batch. */
    size_t broadcast_count = args->kind == BROADCAST ? take_broadcast_batch(first) : 0;
    /* The channel of a cancelled add may be open on another loop. */
    if (is_cancelled) return args->kind == ADD && add_member(first, true);
    /* Broadcasts whose task this loop rejected. */
    uint64_t missed_count = earlier_count - self->processed_broadcast_count;
    self->processed_broadcast_count = earlier_count + broadcast_count;
    if (missed_count || (args->kind != ADD && args->kind != REMOVE))
        apply_to_members(first, broadcast_count, missed_count);
    if (args->kind == REMOVE) remove_member(self, first->command);
    return args->kind == ADD && add_member(first, false);
}

void gyre__group_release_command(group_command *self) {
    if (!gyre__refcount_decrement(&self->ref_count)) return;
    gyre_message_destroy(self->args.message);
    gyre_channel_release(self->args.channel);
    subtract_from_counter(&self->group->backlog, self->backlog_bytes);
    gyre_buffer_pool_free(self->group->pool, self, self->allocated_size);
}

/* Returns the next task if the loop has rejected it, or else null. */
static const shard_task *finish_shard_task(const shard_task *self, int status) {
    group_shard *shard = self->shard;
    bool was_added = execute_command(self, status != 0);
    if (self->command->args.kind == ADD && !was_added)
        subtract_from_counter(&shard->group->size, 1);
    pthread_mutex_lock(&shard->group->lock);
    STAILQ_REMOVE(&shard->pending_tasks, self, shard_task, node);
    if (self->command->args.kind == ADD) gyre__group_remove_pending_add(self->command);
    const shard_task *next = STAILQ_FIRST(&shard->pending_tasks);
    if (next && !next->is_rejected) next = nullptr;
    pthread_mutex_unlock(&shard->group->lock);
    gyre__group_release_command(self->command);
    gyre__group_release_shard(shard);
    return next;
}

static void run_shard_task(void *arg, int status) {
    const shard_task *task = finish_shard_task(arg, status);
    while (task) task = finish_shard_task(task, -ECANCELED);
}

/* Requires the lock. A pending add may be for a channel that has moved to a running loop. Its
 * transfer collects the later commands from `pending_tasks`, so they are queued even after the
 * shard's loop has shut down. */
static bool must_queue_after_shutdown(const group_shard *shard, const command_args *args) {
    if (STAILQ_EMPTY(&shard->pending_tasks)) return false;
    return (args->kind != ADD && args->kind != REMOVE) || !is_on_shard_loop(shard, args->channel);
}

/* Requires the lock. The command takes ownership of `args`, and the caller gets one reference. */
static int create_command(gyre_channel_group *group, command_args args, group_command **command) {
    size_t allocated_size = sizeof(group_command) + group->shard_count * sizeof(shard_task);
    bool is_broadcast = args.kind == BROADCAST;
    if (is_broadcast &&
        atomic_load_explicit(&group->backlog, memory_order_relaxed) > group->backlog_limit)
        return GYRE_EQUEUEFULL;
    group_command *self = gyre_buffer_pool_allocate(group->pool, allocated_size);
    if (!self) return -ENOMEM;
    self->args = args;
    if (args.channel) gyre_channel_retain(args.channel);
    self->group = group;
    self->sequence = ++group->command_count;
    self->is_redundant = false;
    self->earlier_broadcast_count = group->broadcast_count;
    self->allocated_size = allocated_size;
    self->backlog_bytes = is_broadcast ? allocated_size + gyre_message_size(args.message) : 0;
    gyre__refcount_init(&self->ref_count, 1);
    group->broadcast_count += is_broadcast;
    add_to_counter(&group->backlog, self->backlog_bytes);
    *command = self;
    return 0;
}

/* Requires the lock. Submits a task to the shard of `target_loop`, or to all shards if that is
 * NULL. */
static int submit_shard_tasks(group_command *self, const gyre_loop *target_loop) {
    int result = 0;
    shard_task *next = self->tasks;
    for (group_shard *shard = self->group->shards; shard; shard = shard->next) {
        if (target_loop && shard->loop != target_loop) continue;
        shard_task *task = next++;
        *task = (shard_task){.command = self, .shard = shard};
        gyre__refcount_increment(&self->ref_count);
        int error = gyre_loop_try_submit(shard->loop, run_shard_task, task);
        if (error == GYRE_ESHUTDOWN && must_queue_after_shutdown(shard, &self->args)) {
            task->is_rejected = true;
            error = 0;
        }
        if (error) (void)gyre__refcount_decrement(&self->ref_count); /* not the last */
        shard->ref_count += !error;
        shard->submitted_task_count += !error;
        if (!error && self->args.kind == ADD) gyre__group_insert_pending_add(self);
        if (!error) STAILQ_INSERT_TAIL(&shard->pending_tasks, task, node);
        shard_task *broadcast = !error && self->args.kind == BROADCAST ? task : nullptr;
        if (shard->batch_tail) shard->batch_tail->next_broadcast = broadcast;
        shard->batch_tail = broadcast;
        /* A loop that has shut down is closing its members anyway. */
        bool is_required = self->args.kind == ADD || (self->args.kind == REMOVE &&
                                                      !is_on_shard_loop(shard, self->args.channel));
        if (error && (error != GYRE_ESHUTDOWN || is_required)) result = error;
    }
    return result;
}

/* Requires the lock: a member is then in the shard of the returned loop, or has a transfer. */
static gyre_loop *get_target_loop(gyre_channel_group *group, const command_args *args) {
    if (args->kind != ADD && args->kind != REMOVE) return nullptr;
    const group_shard *shard = gyre__group_find_pending_add(group, args->channel);
    return shard ? shard->loop : gyre_channel_loop(args->channel);
}

/* Takes ownership of `args.message`. */
static int submit_command(gyre_channel_group *group, command_args args) {
    group_command *command = nullptr;
    pthread_mutex_lock(&group->lock);
    gyre_loop *target_loop = get_target_loop(group, &args);
    int error =
        args.kind != ADD || gyre__group_get_or_create_shard(group, target_loop) ? 0 : -ENOMEM;
    if (!error) error = create_command(group, args, &command);
    if (command) gyre__group_record_command(command);
    bool is_redundant = command && command->is_redundant;
    if (is_redundant) subtract_from_counter(&group->size, 1); /* The transfer's member counts. */
    int submit_error = command && !is_redundant ? submit_shard_tasks(command, target_loop) : 0;
    if (error || submit_error || is_redundant) free_unused_shards(group);
    pthread_mutex_unlock(&group->lock);
    if (command)
        gyre__group_release_command(command);
    else
        gyre_message_destroy(args.message);
    return error || (args.kind == BROADCAST && submit_error != GYRE_EFORKED) ? error : submit_error;
}

/* Public functions. */

int gyre_channel_group_new_sized(gyre_loop *loop, const gyre_channel_group_options *user_options,
                                 size_t size, gyre_channel_group **group) {
    gyre__validator validator = {.function = "gyre_channel_group_new"};
    gyre_channel_group_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    GYRE__RESOLVE_LIMIT(&validator, &options, slow_above, DEFAULT_SLOW_ABOVE);
    GYRE__RESOLVE_LIMIT(&validator, &options, backlog_limit, DEFAULT_BACKLOG_LIMIT);
    gyre__validate_range(&validator, "slow_readers", (int)options.slow_readers,
                         GYRE_SLOW_READER_ABORT, GYRE_SLOW_READER_SKIP,
                         " (a gyre_slow_reader_policy)");
    int error = gyre__validator_report(&validator, loop);
    if (error) return error;
    gyre_channel_group *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) return -ENOMEM;
    *self = (gyre_channel_group){
        .pool = gyre_loop_buffers(loop),
        .slow_above = (size_t)options.slow_above,
        .backlog_limit = (size_t)options.backlog_limit,
        .slow_readers = options.slow_readers,
        .has_owner = true,
    };
    pthread_mutex_init(&self->lock, nullptr);
    *group = self;
    return 0;
}

void gyre_channel_group_free(gyre_channel_group *group) {
    if (!group) return;
    /* If this fails, each member is removed when it closes. */
    submit_command(group, (command_args){.kind = REMOVE_ALL});
    pthread_mutex_lock(&group->lock);
    group->has_owner = false;
    gyre__group_unlock_or_free(group);
}

int gyre_channel_group_add(gyre_channel_group *group, gyre_channel *channel) {
    if (!gyre_channel_is_open(channel)) return GYRE_ECLOSED;
    add_to_counter(&group->size, 1);
    int error = submit_command(group, (command_args){.kind = ADD, .channel = channel});
    if (error) subtract_from_counter(&group->size, 1);
    return error;
}

int gyre_channel_group_remove(gyre_channel_group *group, gyre_channel *channel) {
    return submit_command(group, (command_args){.kind = REMOVE, .channel = channel});
}

int gyre_channel_group_broadcast_message(gyre_channel_group *group, gyre_message message,
                                         gyre_channel *except) {
    if (!message.data) return -ENOMEM;
    if (message.type->keep)
        return submit_command(group, (command_args){BROADCAST, except, message});
    gyre_message_destroy(message);
    return -EINVAL;
}

int gyre_channel_group_broadcast(gyre_channel_group *group, gyre_buffer *buffer,
                                 gyre_channel *except) {
    /* gyre_buffer_keep copies a small slice of a large block, once here instead of once for each
     * member. */
    gyre_buffer *compact = buffer ? gyre_buffer_keep(buffer) : nullptr;
    gyre_buffer_release(buffer);
    return gyre_channel_group_broadcast_message(group, gyre_message_of(&gyre_buffer_type, compact),
                                                except);
}

int gyre_channel_group_close_all(gyre_channel_group *group) {
    return submit_command(group, (command_args){.kind = CLOSE_ALL});
}

size_t gyre_channel_group_size(const gyre_channel_group *group) {
    return atomic_load_explicit(&group->size, memory_order_relaxed);
}

uint64_t gyre_channel_group_skipped(const gyre_channel_group *group) {
    return atomic_load_explicit(&group->skipped, memory_order_relaxed);
}
