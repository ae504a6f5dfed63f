/* A group of loops, and its termination future.
 *
 * A loop with no thread terminates inside the shutdown request, and its listeners may wait for the
 * whole group. So inline completions are deferred until every loop has received the request. */
#include "executor/loop/group.h"

#include "base/allocator.h"
#include "buffer/buffer_pool.h"
#include "executor/future/free_list.h"
#include "executor/loop/completion_queue.h"
#include "executor/shutdown/shutdown.h"
#include "util/refcount.h"
#include "util/validator.h"

enum { MAX_LOOP_COUNT = 4096 };

struct gyre_group {
    gyre_allocator allocator;
    gyre_chooser chooser;
    gyre_future *terminated;
    size_t loop_count;
    /* A shutdown request holds a reference, because a listener or a waiting thread may free the
     * group before the request returns. */
    gyre__refcount refcount;
    gyre__cache_padding before_next_index;
    atomic_size_t next_index;
    gyre__cache_padding before_loops;
    gyre_loop *loops[];
};

/* Unlike gyre_future_all, this future has the first listener on every loop's termination. So a
 * user's listener on one loop's termination can wait for the whole group. */
typedef struct {
    gyre_future future;
    atomic_size_t running_count;
    atomic_int first_error;
    size_t loop_count;
    gyre__listener listeners[];
} group_termination;

static size_t get_termination_size(size_t loop_count) {
    return sizeof(group_termination) + loop_count * sizeof(gyre__listener);
}

static void dispose_termination(gyre_future *future) {
    size_t loop_count = GYRE__CONTAINER(future, group_termination, future)->loop_count;
    gyre__future_delete(future, get_termination_size(loop_count));
}

static bool is_in_group(const gyre_loop *loop, const gyre_group *group) {
    return loop && group && gyre_loop_group(loop) == group;
}

static bool termination_needs_this_thread(const gyre_future *future) {
    const gyre_group *group = gyre_loop_group(future->loop);
    return is_in_group(gyre__current_loop, group) ||
           is_in_group(gyre__this_thread.pool_owner, group);
}

static void on_loop_terminated(void *arg, gyre_future *terminated) {
    group_termination *self = arg;
    int no_error = 0;
    /* Relaxed, here and below: `running_count` orders the accesses to `first_error`. */
    atomic_compare_exchange_strong_explicit(&self->first_error, &no_error,
                                            gyre_future_status(terminated), memory_order_relaxed,
                                            memory_order_relaxed);
    /* Acquire-release: the last listener sees the writes of all loops. */
    if (atomic_fetch_sub_explicit(&self->running_count, 1, memory_order_acq_rel) > 1) return;
    int error = atomic_load_explicit(&self->first_error, memory_order_relaxed);
    gyre__future_complete(&self->future, error, (gyre_value){});
    gyre_future_release(&self->future);
}

static int create_termination(gyre_group *group) {
    static const gyre__future_vtable vtable = {.dispose = dispose_termination,
                                               .needs_this_thread = termination_needs_this_thread};
    /* One reference is for the group, and the listeners share the other. */
    group_termination *self =
        gyre__future_new(group->loops[0], get_termination_size(group->loop_count), &vtable,
                         2 * GYRE__FUTURE_REFERENCE);
    if (!self) return -ENOMEM;
    self->loop_count = group->loop_count;
    atomic_init(&self->running_count, group->loop_count);
    gyre_promise_set_uncancellable(gyre__as_promise(&self->future));
    for (size_t i = 0; i < group->loop_count; i++)
        gyre__future_attach(&group->loops[i]->terminated, &self->listeners[i], on_loop_terminated,
                            self);
    group->terminated = &self->future;
    return 0;
}

static size_t get_allocation_size(size_t loop_count) {
    return sizeof(gyre_group) + loop_count * sizeof(gyre_loop *);
}

static void set_loop_group(gyre_loop *loop, gyre_group *group) {
    /* Relaxed: see gyre_loop_group. */
    atomic_store_explicit(&loop->group, group, memory_order_relaxed);
}

static int create_loops(gyre_group *group, gyre_loop_options options, bool pin) {
    const char *prefix = options.name;
    for (size_t i = 0; i < group->loop_count; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%.40s-%zu", prefix, i);
        options.name = name;
        if (pin) options.cpu = GYRE_CPU(gyre__get_allowed_cpu(i));
        int error = gyre_loop_new(&options, &group->loops[i]);
        if (error) return error;
        set_loop_group(group->loops[i], group);
    }
    return 0;
}

static void release_group(gyre_group *group) {
    if (!gyre__refcount_decrement(&group->refcount)) return;
    gyre_future_release(group->terminated);
    for (size_t i = 0; i < group->loop_count && group->loops[i]; i++) {
        gyre__leak_tracker_report(&group->loops[i]->buffers->leak_tracker, &group->loops[i]->log);
        gyre_loop_release(group->loops[i]);
    }
    gyre__free(&group->allocator, group, get_allocation_size(group->loop_count));
}

/* Accepts a partly constructed group. Returns the status of the first loop that failed, or 0. */
static int destroy_group(gyre_group *group) {
    size_t created_count = 0;
    int error = 0;
    gyre__defer_inline_completions();
    while (created_count < group->loop_count && group->loops[created_count])
        gyre__loop_request_default_shutdown(group->loops[created_count++]);
    gyre__resume_inline_completions();
    for (size_t i = 0; i < created_count; i++) {
        int status = gyre__loop_wait_for_termination(group->loops[i]);
        if (!error) error = status;
    }
    for (size_t i = 0; i < created_count; i++) set_loop_group(group->loops[i], nullptr);
    release_group(group);
    return error;
}

int gyre_group_new_sized(const gyre_group_options *user_options, size_t size, size_t loop_size,
                         gyre_group **group) {
    gyre__validator validator = {.function = "gyre_group_new"};
    gyre_group_options options;
    gyre_loop_options loop_options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    int error =
        gyre__loop_resolve_options("gyre_group_new", &loop_options, options.loop, loop_size);
    if (error) return error;
    GYRE__RESOLVE_OPTION(&validator, &options, loops, 0, 1, MAX_LOOP_COUNT);
    if (loop_options.caller_run)
        gyre__validator_fail(&validator, "loop->caller_run is true; expected false");
    if (options.pin && loop_options.cpu)
        gyre__validator_fail(&validator, "pin and loop->cpu are both set; expected at most one");
    error = gyre__validator_report_to_logger(&validator, loop_options.logger, loop_options.name);
    if (error) return error;

    size_t loop_count = options.loops ? options.loops : gyre__count_usable_cpus();
    gyre_group *self =
        gyre__allocate_zeroed(&loop_options.allocator, get_allocation_size(loop_count));
    if (!self) return -ENOMEM;
    self->allocator = loop_options.allocator;
    self->chooser = options.chooser;
    self->loop_count = loop_count;
    gyre__refcount_init(&self->refcount, 1);
    error = create_loops(self, loop_options, options.pin);
    if (!error) error = create_termination(self);
    if (error)
        destroy_group(self);
    else
        *group = self;
    return error;
}

int gyre_group_free(gyre_group *group) {
    if (!group) return 0;
    if (gyre__loop_check_fork(group->loops[0])) return GYRE_EFORKED;
    for (size_t i = 0; i < group->loop_count; i++)
        if (gyre_loop_in_thread(group->loops[i])) return -EDEADLK;
    if (is_in_group(gyre__this_thread.pool_owner, group)) return -EDEADLK;
    return destroy_group(group);
}

size_t gyre_group_size(const gyre_group *group) {
    return group->loop_count;
}

gyre_loop *gyre_group_loop(const gyre_group *group, size_t index) {
    return index < group->loop_count ? group->loops[index] : nullptr;
}

gyre_loop *const *gyre__group_get_loops(const gyre_group *group) {
    return group->loops;
}

gyre_loop *gyre_group_next(gyre_group *group) {
    /* Relaxed: `next_index` publishes no other data. */
    size_t index = group->chooser.choose
                       ? group->chooser.choose(group->chooser.context, group)
                       : atomic_fetch_add_explicit(&group->next_index, 1, memory_order_relaxed);
    return group->loops[index % group->loop_count];
}

gyre_state gyre_group_state(const gyre_group *group) {
    if (gyre_future_status(group->terminated) != GYRE_EPENDING) return GYRE_TERMINATED;
    int earliest_state = GYRE_SHUT_DOWN;
    for (size_t i = 0; i < group->loop_count; i++)
        earliest_state = GYRE__MIN(earliest_state, (int)gyre_loop_state(group->loops[i]));
    return (gyre_state)earliest_state;
}

int gyre_group_shutdown(gyre_group *group, int64_t quiet_period, int64_t timeout,
                        gyre_future **terminated) {
    int error = 0;
    gyre__refcount_increment(&group->refcount);
    gyre__defer_inline_completions();
    for (size_t i = 0; i < group->loop_count && !error; i++)
        error = gyre_loop_shutdown(group->loops[i], quiet_period, timeout, nullptr);
    gyre__resume_inline_completions();
    if (!error && terminated) *terminated = gyre_future_retain(group->terminated);
    release_group(group);
    return error;
}

void gyre_group_shutdown_now(gyre_group *group) {
    gyre__refcount_increment(&group->refcount);
    gyre__defer_inline_completions();
    for (size_t i = 0; i < group->loop_count; i++) gyre_loop_shutdown_now(group->loops[i]);
    gyre__resume_inline_completions();
    release_group(group);
}

gyre_future *gyre_group_termination(gyre_group *group) {
    return group->terminated;
}
