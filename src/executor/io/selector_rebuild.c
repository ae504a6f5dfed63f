#include "executor/io/selector_rebuild.h"

#include "executor/io/registration.h"
#include "executor/loop/thread.h"
#include "executor/loop/wakeup.h"
#include "selector/backend_fd.h"
#include <sys/resource.h>

static constexpr int64_t MIN_REBUILD_BACKOFF = GYRE_MS(50);
static constexpr int64_t MAX_REBUILD_BACKOFF = GYRE_SECONDS(60);
static constexpr int64_t BACKOFF_RESET_TIME = GYRE_SECONDS(1);
static constexpr int64_t THROTTLE_SLEEP_TIME = GYRE_MS(1);
enum { EMPTY_WAITS_PER_SLEEP = 8 };

[[gnu::cold, gnu::format(printf, 3, 4)]] static void
log_rate_limited(gyre_loop *loop, gyre_log_level level, const char *format, ...) {
    if (!gyre__log_try_acquire(&loop->log, &loop->selector_log_limit, loop->now)) return;
    va_list arguments;
    va_start(arguments, format);
    gyre__log_vwrite(&loop->log, level, format, arguments);
    va_end(arguments);
}

static int open_selector(gyre_loop *loop, gyre_backend backend, gyre__selector **selector,
                         const gyre__backend_selection **selection) {
    static const gyre__backend_selection custom = {GYRE_BACKEND_EPOLL, "the selector is replaced"};
    const gyre__selector_provider *provider = loop->selector_provider;
    const gyre_allocator *allocator = &loop->options.allocator;
    const char *error_message = nullptr;
    *selection = &custom;
    int error = provider ? provider->open(provider, allocator, loop->buffers, selector)
                         : gyre__backend_select(backend, allocator, loop->buffers, selector,
                                                selection, &error_message);
    if (error == -EMFILE) {
        struct rlimit limit = {};
        (void)getrlimit(RLIMIT_NOFILE, &limit);
        log_rate_limited(loop, GYRE_LOG_ERROR,
                         "a loop needs 3 file descriptors, and the process has reached "
                         "RLIMIT_NOFILE, which is %ju; raise it (ulimit -n) or use fewer loops",
                         (uintmax_t)limit.rlim_cur);
    } else if (error_message) {
        log_rate_limited(loop, GYRE_LOG_ERROR, "%s", error_message);
    }
    return error;
}

int gyre__loop_open_first_selector(gyre_loop *loop) {
    const gyre__backend_selection *selection = nullptr;
    loop->requested_backend = loop->options.backend;
    int error = open_selector(loop, loop->requested_backend, &loop->selector, &selection);
    atomic_init(&loop->backend_selection, selection);
    return error;
}

gyre_backend gyre_loop_backend(const gyre_loop *loop, const char **reason) {
    /* Relaxed, here and below: `backend_selection` points to a constant. */
    auto selection = atomic_load_explicit(&loop->backend_selection, memory_order_relaxed);
    if (reason) *reason = selection->reason;
    return selection->backend;
}

int gyre__loop_rebuild_selector(gyre_loop *loop, gyre_backend backend) {
    gyre__selector *old_selector = loop->selector, *new_selector = nullptr;
    const gyre__backend_selection *selection = nullptr;
    int error = open_selector(loop, backend, &new_selector, &selection);
    if (!error && loop->backend_fd >= 0) {
        error = gyre__backend_fd_switch(loop->backend_fd, old_selector, new_selector);
        if (error) new_selector->methods->close(new_selector);
    }
    if (error) {
        log_rate_limited(loop, GYRE_LOG_ERROR, "could not open a new selector: %s",
                         gyre_strerror(error));
        return error;
    }

    /* Input that the old selector has not received after this stays in the socket. */
    if (old_selector->methods->quiesce) old_selector->methods->quiesce(old_selector);
    gyre__list failed;
    gyre__list_init(&failed);
    gyre__registrations_move(loop, new_selector, &failed);
    gyre__loop_wait_for_senders(loop);
    loop->selector = new_selector;
    loop->io_collected_until = loop->io_served_until; /* Undispatched events are collected again. */
    loop->requested_backend = backend;
    atomic_store_explicit(&loop->backend_selection, selection, memory_order_relaxed);
    old_selector->methods->close(old_selector);
    loop->selector_health.empty_wait_count = loop->selector_health.stale_event_count = 0;
    gyre__counter_increment(&loop->stats.rebuilds);
    gyre__registrations_notify(&failed);
    return 0;
}

/* `arg` points to the backend, or is NULL to keep `requested_backend`. */
static int run_rebuild_call(void *arg, gyre_value *) {
    gyre_loop *loop = gyre__current_loop;
    return gyre__loop_rebuild_selector(loop, arg ? *(gyre_backend *)arg : loop->requested_backend);
}

int gyre_loop_rebuild(gyre_loop *loop, gyre_future **done) {
    return gyre_loop_try_call(loop, run_rebuild_call, nullptr, done);
}

int gyre_loop_switch_backend(gyre_loop *loop, gyre_backend backend, gyre_future **done) {
    static const gyre_backend backends[] = {GYRE_BACKEND_AUTO, GYRE_BACKEND_EPOLL,
                                            GYRE_BACKEND_IO_URING};
    if ((unsigned)backend > GYRE_BACKEND_IO_URING) return -EINVAL;
    return gyre_loop_try_call(loop, run_rebuild_call, (void *)&backends[backend], done);
}

/* Returns the fault's description, or NULL if the selector needs no rebuild. */
static const char *find_rebuild_reason(const gyre_loop *loop) {
    int threshold = loop->options.rebuild_threshold;
    if (threshold == GYRE_OFF) return nullptr;
    if (loop->selector_health.wait_error) return "the last wait failed";
    if (loop->selector_health.empty_wait_count >= threshold)
        return "consecutive waits returned early with no event";
    if (loop->selector_health.stale_event_count >= threshold)
        return "events keep arriving for a descriptor that was closed while it was watched";
    return nullptr;
}

/* Returns false if the rebuild failed, or the backoff since the previous attempt has not passed. */
static bool try_rebuild_selector(gyre_loop *loop, const char *reason) {
    auto health = &loop->selector_health;
    int64_t elapsed_time = loop->now - health->last_rebuild_time;
    if (elapsed_time < health->rebuild_backoff) return false;
    if (elapsed_time > health->rebuild_backoff + BACKOFF_RESET_TIME) health->rebuild_backoff = 0;
    health->rebuild_backoff =
        gyre__next_backoff(health->rebuild_backoff, MIN_REBUILD_BACKOFF, MAX_REBUILD_BACKOFF);
    health->last_rebuild_time = loop->now;
    log_rate_limited(loop, GYRE_LOG_WARNING,
                     "rebuilding the selector (rebuild_threshold is %d): %s",
                     loop->options.rebuild_threshold, reason);
    return gyre__loop_rebuild_selector(loop, loop->requested_backend) == 0;
}

/* Sleeps in place of a selector that does not block. New work waits for the end of the sleep. */
static void throttle_loop(gyre_loop *loop) {
    auto health = &loop->selector_health;
    if (++health->unthrottled_wait_count < EMPTY_WAITS_PER_SLEEP && !health->wait_error) return;
    health->unthrottled_wait_count = 0;
    if (gyre__loop_has_pending_work(loop)) return;
    int64_t timeout = gyre__get_remaining_time(gyre__loop_get_sleep_deadline(loop), loop->now);
    gyre__sleep_ns(GYRE__MIN(THROTTLE_SLEEP_TIME, timeout));
}

void gyre__loop_check_selector_health(gyre_loop *loop, const gyre__wait_result *wait,
                                      bool did_work) {
    auto health = &loop->selector_health;
    const gyre__wait_report *report = &wait->report;
    did_work |= report->completion_count > 0;
    if (did_work || (wait->is_blocking && (wait->has_timed_out || report->has_internal_event)))
        health->empty_wait_count = 0;
    else if (wait->is_blocking && !report->stale_event_count && !wait->error)
        health->empty_wait_count++;
    health->stale_event_count += report->stale_event_count;
    health->wait_error = wait->error;
    if (wait->error)
        log_rate_limited(loop, GYRE_LOG_ERROR, "could not wait for events: %s",
                         gyre_strerror(wait->error));

    const char *reason = find_rebuild_reason(loop);
    if (GYRE__LIKELY(!reason && !wait->error)) return;
    if (reason && try_rebuild_selector(loop, reason)) return;
    if (wait->is_blocking && !did_work) throttle_loop(loop);
}
