#include "transport/migration/migration.h"

#include "base/allocator.h"
#include "channel/output/outbound_buffer.h"
#include "executor/loop/completion_queue.h"
#include "transport/migration/items.h"
#include "transport/migration/transfer.h"
#include "transport/socket/socket_channel.h"

/* No event reports that the selector has finished a channel's I/O, so step 2 polls. On io_uring it
 * takes a turn or two. Only a write of descriptors that the kernel keeps refusing takes longer. */
static constexpr int64_t MIN_RETRY_DELAY = GYRE_US(10);
static constexpr int64_t MAX_RETRY_DELAY = GYRE_MS(10);
static constexpr int64_t PENDING_IO_TIMEOUT = GYRE_SECONDS(5);
/* So that a stalled loop alone does not cause the timeout. */
enum { MIN_ATTEMPT_COUNT = 64 };

static gyre_migration *get_migration(gyre__completion *step) {
    return GYRE__CONTAINER(step, gyre_migration, step);
}

static void post_step(gyre_migration *self, gyre_loop *loop, void (*run)(gyre__completion *)) {
    self->step.run = run;
    gyre_loop_defer(loop, &self->step);
}

/* On the target. Attaches the channel if it has left the source, and otherwise keeps it there. */
static void end_reservation(void *arg, int) {
    gyre_migration *self = arg;
    pthread_mutex_lock(&self->lock);
    bool is_detached = self->is_detached;
    self->is_refused = true;
    pthread_mutex_unlock(&self->lock);
    /* The check attaches the channel, unless an earlier use has. */
    if (is_detached) (void)gyre__channel_is_local(self->channel);
    gyre__channel_registry *registry = self->target->channels;
    registry->reservation_count--;
    gyre__channel_registry_schedule(registry);
    gyre_hold_free(self->target_hold);
    self->target_hold = nullptr;
}

/* Step 3. It runs on another thread only if the target has terminated, and so has no reservation.
 */
static void finish_on_target(gyre__completion *step) {
    gyre_migration *self = get_migration(step);
    if (self->target_hold) end_reservation(self, 0);
    gyre_promise *promise = self->promise;
    int error = self->error;
    gyre_channel_release(self->channel);
    gyre__migration_free_items(self);
    pthread_mutex_destroy(&self->lock);
    gyre__free(&self->target->options.allocator, self, sizeof *self);
    error ? gyre_promise_fail(promise, error) : gyre_promise_succeed(promise, nullptr, nullptr);
    gyre_promise_release(promise);
}

static void leave_source(gyre_migration *self, int error) {
    self->error = error;
    post_step(self, self->target, finish_on_target);
}

static int check_channel_state(const gyre_channel *channel) {
    if (!gyre_channel_is_open(channel) || channel->flags & GYRE__CHANNEL_ERROR_PENDING)
        return GYRE_ECLOSED;
    return channel->flags & (GYRE__CHANNEL_DRAIN_PENDING | GYRE__CHANNEL_DRAINING) ? GYRE_ESHUTDOWN
                                                                                   : 0;
}

static bool has_pending_io(gyre_channel *channel) {
    gyre__selector *selector = gyre__channel_get_loop(channel)->selector;
    const gyre__registration *registration = &gyre__as_socket_channel(channel)->registration;
    if (channel->output && channel->output->send_state == GYRE__SEND_IN_PROGRESS) return true;
    return selector->methods->is_receiving && gyre__registration_is_active(registration) &&
           selector->methods->is_receiving(selector, &registration->io);
}

static int schedule_retry(gyre_migration *self) {
    int64_t now = gyre_loop_now(gyre__channel_get_loop(self->channel));
    if (++self->attempt_count > MIN_ATTEMPT_COUNT && now >= self->expiry_time) return -EBUSY;
    int error = gyre__socket_set_reading(self->channel, false);
    if (!error) error = gyre_timer_start_at(&self->retry_timer, now + self->retry_delay);
    self->retry_delay = gyre__next_backoff(self->retry_delay, MIN_RETRY_DELAY, MAX_RETRY_DELAY);
    return error ? error : GYRE_EPENDING;
}

/* Returns 0 if the channel has left, or GYRE_EPENDING if `retry_timer` is active. */
static int try_detach(gyre_migration *self) {
    int error = check_channel_state(self->channel);
    if (error) return error;
    if (has_pending_io(self->channel)) return schedule_retry(self);
    /* Checked again, because the pipeline may have changed. */
    error = gyre__migration_check_support(self->channel);
    if (!error) error = gyre__migration_collect_items(self);
    if (error) return error == GYRE_EPENDING ? -EBUSY : error;

    pthread_mutex_lock(&self->lock);
    if (self->is_refused)
        error = GYRE_ESHUTDOWN;
    else if (gyre_promise_set_uncancellable(self->promise))
        error = -ECANCELED;
    else
        error = gyre__migration_detach_channel(self);
    self->is_detached = !error;
    pthread_mutex_unlock(&self->lock);
    return error;
}

static void continue_on_source(void *arg, int status) {
    gyre_migration *self = arg;
    int error = status ? GYRE_ESHUTDOWN : try_detach(self);
    if (error == GYRE_EPENDING) return;
    if (error) {
        self->channel->flags &= ~GYRE__CHANNEL_MIGRATING;
        gyre__channel_schedule_events(self->channel, 0); /* which restarts reading */
    }
    leave_source(self, error);
}

/* Step 2. */
static void start_on_source(gyre__completion *step) {
    gyre_migration *self = get_migration(step);
    gyre_channel *channel = self->channel;
    if (gyre__channel_forward_completion(channel, step)) return;
    gyre_loop *source = gyre__channel_get_loop(channel);
    int error = check_channel_state(channel);
    if (!error && channel->flags & GYRE__CHANNEL_MIGRATING) error = -EALREADY;
    if (!error && source != self->target) error = gyre__migration_check_support(channel);
    if (error || source == self->target) {
        leave_source(self, error);
        return;
    }
    channel->flags |= GYRE__CHANNEL_MIGRATING;
    self->expiry_time = gyre_time_after(gyre_loop_now(source), PENDING_IO_TIMEOUT);
    gyre_timer_init(&self->retry_timer, source, continue_on_source, self);
    continue_on_source(self, 0);
}

/* Step 1. */
static void reserve_target(gyre__completion *step) {
    gyre_migration *self = get_migration(step);
    gyre_loop *target = self->target;
    int error = gyre__loop_get_phase(target) >= GYRE__LOOP_DRAINING
                    ? GYRE_ESHUTDOWN
                    : gyre__channel_registry_ensure(target);
    if (!error) error = gyre_hold_new(target, end_reservation, self, &self->target_hold);
    if (error) {
        self->error = error;
        finish_on_target(step);
        return;
    }
    target->channels->reservation_count++;
    post_step(self, gyre_channel_loop(self->channel), start_on_source);
}

/* Memory is freed, and deadlines are compared, on another loop than that which created them. */
static int validate_loops(gyre_loop *source, const gyre_loop *target) {
    gyre__validator validator = {.function = "gyre_channel_migrate"};
    gyre__validate_not_null(&validator, "target", target);
    if (!target) return gyre__validator_report(&validator, source);
    const gyre_loop_options *expected = &source->options, *actual = &target->options;
    const char *option = nullptr;
    if (actual->allocator.allocate != expected->allocator.allocate ||
        actual->allocator.free != expected->allocator.free ||
        actual->allocator.context != expected->allocator.context)
        option = "allocator";
    else if (actual->clock.now != expected->clock.now ||
             actual->clock.context != expected->clock.context)
        option = "clock";
    else if (target->buffers->leak_tracker.is_enabled != source->buffers->leak_tracker.is_enabled)
        option = "track_leaks";
    if (option)
        gyre__validator_fail(&validator,
                             "target has another %s; expected that of the channel's loop", option);
    return gyre__validator_report(&validator, source);
}

int gyre_channel_migrate(gyre_channel *channel, gyre_loop *target, gyre_future **migrated) {
    gyre_promise *promise = nullptr;
    int error = validate_loops(gyre_channel_loop(channel), target);
    if (!error && !gyre_channel_is_open(channel)) error = GYRE_ECLOSED;
    if (!error) error = gyre_promise_new(target, &promise);
    if (error) return error;
    gyre_migration *self = gyre__allocate_zeroed(&target->options.allocator, sizeof *self);
    if (!self) {
        gyre_promise_release(promise);
        return -ENOMEM;
    }
    self->channel = gyre_channel_retain(channel);
    self->target = target;
    self->promise = promise;
    pthread_mutex_init(&self->lock, nullptr);
    if (migrated) *migrated = gyre_future_retain(gyre_promise_future(promise));
    post_step(self, target, reserve_target);
    return 0;
}
