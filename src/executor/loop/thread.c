#include "executor/loop/thread.h"

#include "buffer/buffer_pool.h"
#include "executor/loop/completion_queue.h"
#include "executor/loop/simulator_hooks.h"
#include "executor/loop/turn.h"
#include "executor/shutdown/shutdown.h"
#include <gyre/embed.h>
#include <gyre/future.h>

GYRE__THREAD_LOCAL gyre_loop *gyre__current_loop;
GYRE__THREAD_LOCAL gyre__thread_context gyre__this_thread;

gyre_loop *gyre_loop_current() {
    return gyre__current_loop;
}

void gyre__loop_make_current(gyre_loop *loop) {
    gyre__current_loop = loop;
    /* Leak tracking bypasses the buffer cache, so that the tracker sees every block. */
    gyre__current_buffer_pool =
        loop && !loop->buffers->leak_tracker.is_enabled ? loop->buffers : nullptr;
}

static gyre__thread_state exchange_thread_state(gyre__thread_state state) {
    gyre__thread_state previous = {gyre__current_loop, gyre__this_thread};
    gyre__loop_make_current(state.loop);
    gyre__this_thread = state.context;
    return previous;
}

static void set_os(const gyre__os_table *os) {
    gyre__os = os;
}

const gyre__simulator_hooks *gyre__get_simulator_hooks() {
    static const gyre__simulator_hooks hooks = {&gyre__linux, set_os, exchange_thread_state};
    return &hooks;
}

static int fork_handler_error;

static void on_fork_in_child() {
    gyre__fork_generation++;
    /* After a fork inside a callback, the fast paths for the loop's thread must not apply. */
    exchange_thread_state((gyre__thread_state){});
}

static void call_pthread_atfork() {
    fork_handler_error = -pthread_atfork(nullptr, nullptr, on_fork_in_child);
}

int gyre__register_fork_handler() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, call_pthread_atfork);
    return fork_handler_error;
}

static pthread_t get_owner(const gyre_loop *loop) {
    /* Relaxed, as every access to `owner`: only the thread that it names acts on a match. */
    return atomic_load_explicit(&loop->owner, memory_order_relaxed);
}

bool gyre_loop_is_thread(const gyre_loop *loop, pthread_t thread) {
    /* The C library reuses the ID of a thread that has exited. */
    return pthread_equal(get_owner(loop), thread) && !gyre__loop_is_terminated(loop) &&
           !gyre__loop_is_inherited(loop);
}

bool gyre_loop_in_thread(const gyre_loop *loop) {
    return gyre__current_loop == loop || gyre_loop_is_thread(loop, gyre__os->pthread_self());
}

bool gyre__loop_try_become_owner(gyre_loop *loop) {
    pthread_t no_owner = 0;
    gyre__this_thread.may_own_loop = true;
    if (!get_owner(loop))
        atomic_compare_exchange_strong_explicit(&loop->owner, &no_owner, gyre__os->pthread_self(),
                                                memory_order_relaxed, memory_order_relaxed);
    return gyre_loop_in_thread(loop);
}

bool gyre__loop_is_owned_by_this_thread(const gyre_loop *loop) {
    pthread_t owner = get_owner(loop);
    if (!owner && loop->options.caller_run) owner = loop->creator;
    return pthread_equal(owner, gyre__os->pthread_self());
}

int gyre__loop_check_thread_slow(const gyre_loop *loop, const char *function) {
    if (gyre__loop_check_fork(loop)) return GYRE_EFORKED;
    if (gyre__loop_is_terminated(loop)) return GYRE_ESHUTDOWN;
    if (gyre__loop_is_owned_by_this_thread(loop)) return 0;
    gyre__log_write(&loop->log, GYRE_LOG_ERROR, "%s was called off the loop's thread", function);
    return GYRE_EWRONGTHREAD;
}

/* Also runs if a callback calls pthread_exit, so that no thread waits for the loop forever. */
static void on_loop_thread_exit(void *arg) {
    gyre_loop *loop = arg;
    if (!gyre__loop_is_terminated(loop) && !gyre__loop_is_inherited(loop)) {
        gyre__log_write(&loop->log, GYRE_LOG_ERROR, "a callback ended the loop's thread");
        loop->error = GYRE_ETHREADEXIT;
        gyre_loop_shutdown_now(loop);
        gyre__loop_terminate(loop);
    }
    gyre_loop_release_weak(loop);
}

static void *run_loop_thread(void *arg) {
    gyre_loop *loop = arg;
    gyre__thread_set_name(loop->log.name);
    gyre__thread_set_signal_mask(&loop->creator_signal_mask);
    gyre__loop_try_become_owner(loop);
    gyre__loop_make_current(loop);
    pthread_cleanup_push(on_loop_thread_exit, loop);
    while (gyre__loop_run_turn(loop, GYRE_FOREVER)) continue;
    pthread_cleanup_pop(true);
    return nullptr;
}

int gyre__loop_start_thread(gyre_loop *loop) {
    gyre__thread_options options = gyre__get_loop_thread_options(&loop->options);
    gyre_loop_retain_weak(loop);
    int error = gyre__thread_start(&options, run_loop_thread, loop, &loop->thread);
    if (error) gyre_loop_release_weak(loop);
    /* Relaxed: the caller sets `phase` next, which publishes this store. */
    atomic_store_explicit(&loop->is_joinable, !error, memory_order_relaxed);
    return error;
}

int gyre__loop_ensure_started_slow(gyre_loop *loop, gyre__phase rejecting_phase) {
    int error = gyre__loop_check_fork(loop);
    if (error) return error;
    if (gyre__loop_get_phase(loop) == GYRE__LOOP_NOT_STARTED && !loop->options.caller_run) {
        pthread_mutex_lock(&loop->lock);
        if (gyre__loop_get_phase(loop) == GYRE__LOOP_NOT_STARTED) {
            error = gyre__loop_start_thread(loop);
            if (!error) gyre__loop_set_phase(loop, GYRE__LOOP_RUNNING);
        }
        pthread_mutex_unlock(&loop->lock);
    }
    return gyre__loop_get_phase(loop) >= rejecting_phase ? GYRE_ESHUTDOWN : error;
}

int gyre__loop_wait_for_termination(gyre_loop *loop) {
    if (loop->options.caller_run && gyre__loop_try_become_owner(loop)) gyre_loop_run(loop);
    int status = gyre_future_wait(&loop->terminated, GYRE_FOREVER);
    /* Relaxed: the exchange only selects one joiner. `terminated` published `thread`. */
    if (!pthread_equal(loop->thread, gyre__os->pthread_self()) &&
        atomic_exchange_explicit(&loop->is_joinable, false, memory_order_relaxed))
        gyre__os->pthread_join(loop->thread, nullptr);
    return status;
}
