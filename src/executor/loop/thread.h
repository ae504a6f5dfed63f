/* Which thread runs a loop, and the thread-local state. All thread-local state that affects
 * behaviour is declared here, so that the simulator can keep a copy for each simulated thread. */
#pragma once

#include "executor/loop/loop.h"

/* The loop whose callbacks this thread is running, or null. */
extern GYRE__THREAD_LOCAL gyre_loop *gyre__current_loop;

typedef struct {
    bool may_own_loop;           /* this thread has run a loop, or tried to */
    const void *pool, *job;      /* on a thread pool's worker: the pool, and the running job */
    const gyre_loop *pool_owner; /* the loop that joins this worker when it terminates, or null */
    gyre__completion_list inline_completions; /* see completion_queue.h */
    unsigned inline_deferral_depth;
} gyre__thread_context;

extern GYRE__THREAD_LOCAL gyre__thread_context gyre__this_thread;

/* Both thread-local variables. Zeroed for a new thread. */
typedef struct {
    gyre_loop *loop;
    gyre__thread_context context;
} gyre__thread_state;

/* Sets gyre__current_loop. `loop` may be NULL. */
void gyre__loop_make_current(gyre_loop *loop);

/* Call before creating a loop or thread pool. A forked child then starts with a zeroed
 * gyre__thread_state and the next gyre__fork_generation. Returns 0 or -ENOMEM. */
[[nodiscard]] int gyre__register_fork_handler();

/* Whether this thread may call loop-only functions. `loop` must not have terminated. */
bool gyre__loop_is_owned_by_this_thread(const gyre_loop *loop);

/* Makes this thread the owner if `loop` has none. Returns gyre_loop_in_thread(loop). */
bool gyre__loop_try_become_owner(gyre_loop *loop);

int gyre__loop_check_thread_slow(const gyre_loop *loop, const char *function);

/* The check at the start of a loop-only function. Returns 0 on the loop's thread; GYRE_ESHUTDOWN
 * after termination; GYRE_EFORKED; or GYRE_EWRONGTHREAD, with a log line that names `function`. */
static inline int gyre__loop_check_thread(const gyre_loop *loop, const char *function) {
    return GYRE__LIKELY(gyre__current_loop == loop) ? 0
                                                    : gyre__loop_check_thread_slow(loop, function);
}

/* As gyre__loop_check_thread, but returns 0 after termination. For functions that stop or free. */
static inline int gyre__loop_check_can_stop(const gyre_loop *loop, const char *function) {
    int error = gyre__loop_check_thread(loop, function);
    return error == GYRE_ESHUTDOWN ? 0 : error;
}

/* As gyre__loop_check_thread, and also returns GYRE_ESHUTDOWN from `rejecting_phase` on. */
static inline int gyre__loop_check_can_start(const gyre_loop *loop, gyre__phase rejecting_phase,
                                             const char *function) {
    int error = gyre__loop_check_thread(loop, function);
    return !error && gyre__loop_get_phase(loop) >= rejecting_phase ? GYRE_ESHUTDOWN : error;
}

static inline gyre__thread_options gyre__get_loop_thread_options(const gyre_loop_options *options) {
    return (gyre__thread_options){options->thread_factory, options->stack_size, options->cpu};
}

/* Requires `loop->lock`, and an unstarted loop that is not caller-run. The caller sets `phase`. */
[[nodiscard]] int gyre__loop_start_thread(gyre_loop *loop);

int gyre__loop_ensure_started_slow(gyre_loop *loop, gyre__phase rejecting_phase);

/* Any thread. Starts the loop's thread on first use, unless the loop is caller-run. Returns 0;
 * GYRE_ESHUTDOWN from `rejecting_phase` on; GYRE_EFORKED; or the error of the thread's creation. */
static inline int gyre__loop_ensure_started(gyre_loop *loop, gyre__phase rejecting_phase) {
    return GYRE__LIKELY(gyre__loop_get_phase(loop) == GYRE__LOOP_RUNNING &&
                        !gyre__loop_is_inherited(loop))
               ? 0
               : gyre__loop_ensure_started_slow(loop, rejecting_phase);
}

/* After a shutdown request, waits until the loop has terminated and its thread has exited. Runs a
 * caller-run loop if this thread may. Returns the status of `loop->terminated`. */
int gyre__loop_wait_for_termination(gyre_loop *loop);

/* Any thread, with a weak reference. Runs a caller-run loop until it terminates, if it has no
 * strong reference and no thread is running it. Returns whether it did. */
bool gyre__loop_finish_if_abandoned(gyre_loop *loop);
