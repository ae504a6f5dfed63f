/* Loops that run on the caller's thread.
 *
 * A loop with no strong reference must still terminate, although its owner may never run it again.
 * So the thread that finds it unreferenced and not being run takes it over. `is_being_run` and
 * `strong_count` are sequentially consistent: if one thread finishes a turn while another releases
 * the last reference, at least one sees the other's write. */
#include "executor/io/selector_rebuild.h"
#include "executor/loop/thread.h"
#include "executor/loop/turn.h"
#include "executor/loop/wakeup.h"
#include "selector/backend_fd.h"
#include <gyre/embed.h>
#include <gyre/future.h>
#include <limits.h>

static int check_caller_run(const gyre_loop *loop, const char *function) {
    return loop->options.caller_run ? gyre__loop_check_thread(loop, function) : -EINVAL;
}

static int check_can_run(gyre_loop *loop, const char *function) {
    if (loop->options.caller_run) gyre__loop_try_become_owner(loop);
    int error = check_caller_run(loop, function);
    return !error && loop->is_in_turn ? -EDEADLK : error;
}

static bool try_begin_running(gyre_loop *loop) {
    return !atomic_exchange(&loop->is_being_run, true);
}

/* Between turns the host loop sleeps in place of this loop, so senders must wake `backend_fd`. */
static void prepare_for_host_sleep(gyre_loop *loop) {
    if (loop->backend_fd >= 0 && (!gyre__loop_prepare_to_sleep(loop) || loop->selector->has_work))
        gyre__loop_wake(loop);
}

/* Returns the previous gyre__current_loop, for leave_loop. */
static gyre_loop *enter_loop(gyre_loop *loop) {
    gyre_loop *outer_loop = gyre__current_loop;
    gyre__loop_make_current(loop);
    loop->is_in_turn = true;
    return outer_loop;
}

static void leave_loop(gyre_loop *loop, gyre_loop *outer_loop) {
    loop->is_in_turn = false;
    gyre__loop_make_current(outer_loop);
}

/* Requires a weak reference. Returns false if the loop has terminated. */
static bool run_turn_for_caller(gyre_loop *loop, int64_t timeout) {
    if (gyre__loop_get_phase(loop) == GYRE__LOOP_NOT_STARTED) {
        pthread_mutex_lock(&loop->lock);
        if (gyre__loop_get_phase(loop) == GYRE__LOOP_NOT_STARTED)
            gyre__loop_set_phase(loop, GYRE__LOOP_RUNNING);
        pthread_mutex_unlock(&loop->lock);
    }
    gyre__loop_finish_sleep(loop);
    gyre_loop *outer_loop = enter_loop(loop);
    bool is_alive = gyre__loop_run_turn(loop, timeout);
    leave_loop(loop, outer_loop);
    return is_alive;
}

bool gyre__loop_finish_if_abandoned(gyre_loop *loop) {
    if (!loop->options.caller_run || atomic_load(&loop->strong_count) || !try_begin_running(loop))
        return false;
    pthread_t self = gyre__os->pthread_self();
    /* Relaxed: see get_owner in thread.c. */
    pthread_t previous_owner = atomic_exchange_explicit(&loop->owner, self, memory_order_relaxed);
    /* A selector with requests in flight is bound to the thread that submitted them. */
    if (previous_owner && !pthread_equal(previous_owner, self) &&
        loop->selector->methods->quiesce) {
        gyre_loop *outer_loop = enter_loop(loop);
        gyre__loop_rebuild_selector(loop, loop->requested_backend);
        leave_loop(loop, outer_loop);
    }
    while (run_turn_for_caller(loop, GYRE_FOREVER)) continue;
    return true;
}

int gyre_loop_run_once(gyre_loop *loop, int64_t timeout) {
    int error = check_can_run(loop, __func__);
    if (error) return error;
    if (!try_begin_running(loop)) return GYRE_ESHUTDOWN;
    gyre_loop_retain_weak(loop); /* A callback may release the caller's reference. */
    bool is_alive = run_turn_for_caller(loop, timeout);
    if (is_alive) {
        prepare_for_host_sleep(loop);
        atomic_store(&loop->is_being_run, false);
        is_alive = !gyre__loop_finish_if_abandoned(loop);
    }
    gyre_loop_release_weak(loop);
    return is_alive ? 0 : GYRE_ESHUTDOWN;
}

int gyre_loop_run(gyre_loop *loop) {
    int error = check_can_run(loop, __func__);
    if (error && error != GYRE_ESHUTDOWN) return error;
    gyre_loop_retain_weak(loop);
    if (!error && try_begin_running(loop))
        while (run_turn_for_caller(loop, GYRE_FOREVER)) continue;
    int status = gyre_future_wait(&loop->terminated, GYRE_FOREVER);
    gyre_loop_release_weak(loop);
    return status;
}

int gyre_loop_fd(gyre_loop *loop) {
    int error = check_caller_run(loop, __func__);
    if (error) return error;
    if (loop->backend_fd >= 0) return loop->backend_fd;
    if (!loop->selector) return GYRE_ESHUTDOWN;
    int fd = gyre__backend_fd_open(loop->selector);
    if (fd < 0) return fd;
    loop->backend_fd = fd;
    if (!loop->is_in_turn) prepare_for_host_sleep(loop);
    return fd;
}

static int64_t get_host_deadline(const gyre_loop *loop, const char *function) {
    if (check_caller_run(loop, function) || gyre__loop_has_pending_work(loop) || !loop->selector ||
        loop->selector->has_work)
        return 0;
    return GYRE__MAX(gyre__loop_get_next_deadline(loop), 0);
}

int64_t gyre_loop_next_deadline(gyre_loop *loop) {
    return get_host_deadline(loop, __func__);
}

int gyre_loop_timeout_ms(gyre_loop *loop) {
    int64_t deadline = get_host_deadline(loop, __func__);
    if (deadline == GYRE_FOREVER) return -1;
    int64_t timeout = gyre__get_remaining_time(deadline, gyre__loop_read_clock(loop));
    return (int)GYRE__MIN(timeout / GYRE_MS(1) + (timeout % GYRE_MS(1) != 0), INT_MAX);
}
