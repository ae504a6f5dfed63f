/* A loop's options, construction, reference counts, accessors and logging. */
#include "executor/loop/loop.h"

#include "base/allocator.h"
#include "buffer/buffer_pool.h"
#include "executor/future/future.h"
#include "executor/io/selector_rebuild.h"
#include "executor/loop/thread.h"
#include "executor/shutdown/shutdown.h"
#include "util/validator.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_TASK_LIMIT = 1 << 24, DEFAULT_IO_RATIO = 50, DEFAULT_REBUILD_THRESHOLD = 512 };

/* A request needs ten times the memory of a task, and a shutdown cannot cancel a listener, so their
 * limits are lower. The minimum allows for gyre's internal futures under a very low task_limit. */
enum { MIN_REQUEST_LIMIT = 1 << 10, MAX_LISTENER_LIMIT = 1 << 18, MAX_TIMER_LIMIT = 1 << 20 };

int gyre__loop_resolve_options(const char *function, gyre_loop_options *options,
                               const gyre_loop_options *user_options, size_t size) {
    gyre__validator validator = {.function = function};
    gyre__copy_options(&validator, options, sizeof *options, user_options, size);
    if (!options->name) options->name = "gyre";
    if (!options->strategy.decide) options->strategy.decide = gyre_select_default;
    gyre__validate_range(&validator, "backend", options->backend, 0, GYRE_BACKEND_IO_URING, "");
    GYRE__RESOLVE_LIMIT(&validator, options, task_limit, DEFAULT_TASK_LIMIT);
    GYRE__RESOLVE_OPTION(&validator, options, io_ratio, DEFAULT_IO_RATIO, 1, 100);
    options->rebuild_threshold =
        (int)gyre__resolve_optional(&validator, "rebuild_threshold", options->rebuild_threshold,
                                    DEFAULT_REBUILD_THRESHOLD, GYRE_OFF);
    if (options->caller_run &&
        (options->cpu || options->stack_size || options->thread_factory.create))
        gyre__validator_fail(&validator, "cpu, stack_size or thread_factory is set; expected none "
                                         "of them, because a caller-run loop has no thread");
    gyre__thread_options thread_options = gyre__get_loop_thread_options(options);
    gyre__validate_allocator(&validator, &options->allocator);
    gyre__validate_thread_options(&validator, &thread_options);
    return gyre__validator_report_to_logger(&validator, options->logger, options->name);
}

static size_t get_request_limit(int64_t task_limit, int64_t max_limit) {
    if (task_limit == INT64_MAX) return SIZE_MAX;
    return (size_t)GYRE__MAX(MIN_REQUEST_LIMIT, GYRE__MIN(task_limit, max_limit));
}

static bool should_track_leaks(const gyre_loop_options *options) {
    const char *setting = secure_getenv("GYRE_TRACK_LEAKS");
    return options->track_leaks || (setting && strcmp(setting, "1") == 0);
}

static bool termination_needs_this_thread(const gyre_future *terminated) {
    return gyre__this_thread.pool_owner == terminated->loop;
}

/* Runs when the last weak reference is released, which is after termination. */
static void dispose_loop(gyre_future *terminated) {
    gyre_loop *loop = terminated->loop;
    /* Relaxed: no other thread has a reference. */
    if (atomic_load_explicit(&loop->is_joinable, memory_order_relaxed))
        gyre__os->pthread_detach(loop->thread);
    if (loop->backend_fd >= 0) close(loop->backend_fd);
    gyre__queue_destroy(&loop->tasks);
    gyre__queue_destroy(&loop->end_of_turn_tasks);
    pthread_mutex_destroy(&loop->lock);
    pthread_mutex_destroy(&loop->span_recorder.lock);
    gyre__buffer_pool_release(loop->buffers);
    gyre__free(&loop->options.allocator, loop, sizeof *loop);
}

/* The part of construction that cannot fail. Fields that are not set here start as zero. */
static void init_loop(gyre_loop *loop) {
    static const gyre__future_vtable vtable = {.dispose = dispose_loop,
                                               .needs_this_thread = termination_needs_this_thread};
    const gyre_loop_options *options = &loop->options;
    atomic_init(&loop->io_ratio, options->io_ratio);
    atomic_init(&loop->shutdown_deadline, GYRE_FOREVER);
    atomic_init(&loop->strong_count, 1);
    loop->fork_generation = gyre__fork_generation;
    loop->creator = gyre__os->pthread_self();
    gyre__thread_get_signal_mask(&loop->creator_signal_mask);
    loop->timer_request_counter.limit = get_request_limit(options->task_limit, MAX_TIMER_LIMIT);
    loop->remote_listener_counter.limit =
        get_request_limit(options->task_limit, MAX_LISTENER_LIMIT);
    gyre__queue_init(&loop->tasks, &options->allocator, (uint64_t)options->task_limit);
    gyre__queue_init(&loop->end_of_turn_tasks, &options->allocator, (uint64_t)options->task_limit);
    gyre__future_init(&loop->terminated, loop, &vtable, GYRE__FUTURE_REFERENCE);
    gyre_promise_set_uncancellable(gyre__as_promise(&loop->terminated));
    pthread_mutex_init(&loop->lock, nullptr);
    pthread_mutex_init(&loop->span_recorder.lock, nullptr);
    gyre__list_init(&loop->hooks);
    gyre__list_init(&loop->registrations);
    gyre__list_init(&loop->signal_watchers);
    gyre__list_init(&loop->pending_holds);
    gyre__list_init(&loop->notified_holds);
    gyre__timer_wheel_init(&loop->wheel);
    loop->quiet_period = loop->shutdown.next_step_deadline = loop->trim.deadline = GYRE_FOREVER;
    loop->stall.busy_since = loop->spin.last_sleep_time = GYRE_FOREVER;
    loop->can_spin = gyre__can_spin();
    loop->backend_fd = -1;
}

int gyre__loop_new(const gyre_loop_options *user_options, size_t size,
                   const gyre__selector_provider *provider, gyre_loop **loop) {
    gyre_loop_options options;
    int error = gyre__loop_resolve_options("gyre_loop_new", &options, user_options, size);
    if (!error) error = gyre__register_fork_handler();
    if (error) return error;
    gyre_loop *new_loop = gyre__allocate_zeroed(&options.allocator, sizeof *new_loop);
    if (!new_loop) return -ENOMEM;
    gyre__log_init(&new_loop->log, options.logger, options.name);
    new_loop->options = options;
    new_loop->options.name = new_loop->log.name;
    new_loop->selector_provider = provider;
    new_loop->buffers = gyre__buffer_pool_new(&options.allocator, should_track_leaks(&options));
    error = new_loop->buffers ? gyre__loop_open_first_selector(new_loop) : -ENOMEM;
    if (error) {
        if (new_loop->buffers) gyre__buffer_pool_release(new_loop->buffers);
        gyre__free(&options.allocator, new_loop, sizeof *new_loop);
        return error;
    }
    init_loop(new_loop);
    *loop = new_loop;
    return 0;
}

int gyre_loop_new_sized(const gyre_loop_options *options, size_t size, gyre_loop **loop) {
    return gyre__loop_new(options, size, gyre__os->selector, loop);
}

gyre_loop *gyre_loop_retain_weak(gyre_loop *loop) {
    gyre_future_retain(&loop->terminated);
    return loop;
}

void gyre_loop_release_weak(gyre_loop *loop) {
    if (loop) gyre_future_release(&loop->terminated);
}

gyre_loop *gyre_loop_retain(gyre_loop *loop) {
    /* Relaxed: the caller's reference keeps the loop. That reference may be weak, as through
     * gyre_future_loop, so `strong_count` may be 0. */
    if (atomic_fetch_add_explicit(&loop->strong_count, 1, memory_order_relaxed) == 0)
        gyre_loop_retain_weak(loop);
    return loop;
}

void gyre_loop_release(gyre_loop *loop) {
    if (!loop || gyre__loop_is_inherited(loop)) return;
    /* Sequentially consistent: see caller_run.c. This also orders the other holders' calls before
     * the shutdown. */
    if (atomic_fetch_sub(&loop->strong_count, 1) > 1) return;
    gyre__loop_request_default_shutdown(loop);
    gyre__loop_finish_if_abandoned(loop);
    gyre_loop_release_weak(loop);
}

int gyre_loop_free(gyre_loop *loop) {
    if (!loop) return 0;
    if (gyre__loop_check_fork(loop)) return GYRE_EFORKED;
    if (gyre_loop_in_thread(loop) && (!loop->options.caller_run || loop->is_in_turn))
        return -EDEADLK;
    if (termination_needs_this_thread(&loop->terminated)) return -EDEADLK;
    gyre__loop_request_default_shutdown(loop);
    int status = gyre__loop_wait_for_termination(loop);
    gyre__leak_tracker_report(&loop->buffers->leak_tracker, &loop->log);
    gyre_loop_release(loop);
    return status;
}

gyre_group *gyre_loop_group(const gyre_loop *loop) {
    /* Relaxed: set before gyre_group_new returns, and afterwards only cleared. */
    return atomic_load_explicit(&loop->group, memory_order_relaxed);
}

const char *gyre_loop_name(const gyre_loop *loop) {
    return loop->log.name;
}

gyre_buffer_pool *gyre_loop_buffers(const gyre_loop *loop) {
    return loop->buffers;
}

int64_t gyre_loop_now(const gyre_loop *loop) {
    return GYRE__LIKELY(gyre__current_loop == loop) ? loop->now : gyre__loop_read_clock(loop);
}

int gyre_loop_set_io_ratio(gyre_loop *loop, int ratio) {
    if (ratio < 1 || ratio > 100) return -EINVAL;
    /* Relaxed, here and below: `io_ratio` publishes no other data. */
    atomic_store_explicit(&loop->io_ratio, ratio, memory_order_relaxed);
    return 0;
}

int gyre_loop_io_ratio(const gyre_loop *loop) {
    return atomic_load_explicit(&loop->io_ratio, memory_order_relaxed);
}

void gyre_loop_log(gyre_loop *loop, gyre_log_level level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    gyre__log_vwrite(&loop->log, level, format, arguments);
    va_end(arguments);
}

void gyre_loop_log_limited(gyre_loop *loop, gyre_log_level level, const char *format, ...) {
    if (gyre__current_loop == loop &&
        !gyre__log_try_acquire(&loop->log, &loop->services_log_limit, loop->now))
        return;
    va_list arguments;
    va_start(arguments, format);
    gyre__log_vwrite(&loop->log, level, format, arguments);
    va_end(arguments);
}

int gyre_loop_check_result(gyre_loop *loop, const char *callback_name, int result) {
    if (result <= 0) return result;
    gyre_loop_log_limited(loop, GYRE_LOG_ERROR,
                          "%s returned %d; expected 0 or a negative error code, such as -errno",
                          callback_name, result);
    return -EINVAL;
}
