/* Waiting for a future, and detecting that it needs the waiting thread in order to complete. */
#include "executor/future/future.h"
#include "executor/future/state_word.h"

/* Promises can follow one another in a cycle, and inputs can be shared, so the search is bounded.
 * Beyond these bounds the wait blocks. */
enum { MAX_SEARCH_DEPTH = 64, MAX_SEARCHED_FUTURES = 1 << 16 };

/* A future may start to follow another during the wait, and an input whose lock is contended is
 * skipped, so the search is repeated. */
static constexpr int64_t FIRST_SEARCH_INTERVAL = GYRE_MS(1);
static constexpr int64_t MAX_SEARCH_INTERVAL = GYRE_SECONDS(1);

/* A loop that is awake completes a short call within this time. That saves a system call on each
 * thread, and the two calls together take about as long. */
static constexpr int64_t MAX_SPIN_TIME = GYRE_US(2);

typedef struct {
    unsigned depth, future_count;
} search_state;

static bool needs_this_thread(gyre_future *future, search_state *search);

/* Releases `input`. A combined future observes a completed input through a listener on the input's
 * loop. */
// NOLINTNEXTLINE(misc-no-recursion): up to MAX_SEARCH_DEPTH
static bool input_needs_this_thread(gyre_future *input, search_state *search) {
    uint64_t state = lock_state(input);
    unlock_state(input, state);
    bool is_needed = state & FUTURE_COMPLETED
                         ? is_unfinished(state) && gyre_loop_in_thread(input->loop)
                         : needs_this_thread(input, search);
    gyre_future_release(input);
    return is_needed;
}

/* Returns a new reference to the source of `future`, or NULL. */
static gyre_future *retain_source(gyre_future *future) {
    if (!future->vtable->get_source) return nullptr;
    uint64_t state = lock_state(future);
    gyre_future *source = state & FUTURE_COMPLETED
                              ? nullptr
                              : gyre__future_try_retain(future->vtable->get_source(future));
    unlock_state(future, state);
    return source;
}

/* Returns NULL unless `future` has exactly one dependency, since any one of several can complete
 * it. */
static gyre__dependency *find_dependency(gyre_future *future) {
    gyre__dependency *found = nullptr;
    size_t count = 0;
    uint64_t state = lock_state(future);
    GYRE__LIST_EACH (link, &future->listeners) {
        gyre__listener *listener = get_listener(future, link);
        if (!listener || !listener->is_dependency) continue;
        found = GYRE__CONTAINER(listener, gyre__dependency, listener);
        count++;
    }
    unlock_state(future, state);
    return count == 1 ? found : nullptr;
}

// NOLINTNEXTLINE(misc-no-recursion): as above
static bool inputs_need_this_thread(gyre_future *future, gyre__dependency *dependency,
                                    search_state *search) {
    for (size_t index = 0;; index++) {
        /* `dependency` is valid for as long as `future` is pending. */
        uint64_t state = lock_state(future);
        bool needs_every_input = state & FUTURE_COMPLETED || dependency->needs_every_input;
        gyre_future *input = nullptr;
        bool has_input =
            !(state & FUTURE_COMPLETED) && dependency->retain_input(dependency, index, &input);
        unlock_state(future, state);
        if (!has_input) return !needs_every_input;
        bool is_needed = input && input_needs_this_thread(input, search);
        if (is_needed == needs_every_input) return is_needed;
    }
}

static bool directly_needs_this_thread(const gyre_future *future) {
    return gyre_loop_in_thread(future->loop) ||
           (future->vtable->needs_this_thread && future->vtable->needs_this_thread(future));
}

/* `future` was pending when the caller checked. */
// NOLINTNEXTLINE(misc-no-recursion): as above
static bool needs_this_thread(gyre_future *future, search_state *search) {
    if (directly_needs_this_thread(future)) return true;
    if (search->depth == MAX_SEARCH_DEPTH || search->future_count == MAX_SEARCHED_FUTURES)
        return false;
    gyre__dependency *dependency = find_dependency(future);
    gyre_future *source = dependency ? nullptr : retain_source(future);
    if (!dependency && !source) return false;
    search->future_count++;
    search->depth++;
    bool is_needed = source ? input_needs_this_thread(source, search)
                            : inputs_need_this_thread(future, dependency, search);
    search->depth--;
    return is_needed;
}

/* Returns whether `future` completed before `deadline`. */
static bool spin_until_complete(const gyre_future *future, int64_t deadline) {
    for (; load_status(future) == GYRE_EPENDING; gyre__cpu_relax())
        if (gyre_now() >= deadline) return false;
    return true;
}

int gyre_future_wait(gyre_future *future, int64_t timeout) {
    /* An inline completion that this thread has deferred may complete `future`. */
    if (load_status(future) == GYRE_EPENDING) gyre__run_inline_completions();
    if (load_status(future) != GYRE_EPENDING) return gyre_future_status(future);
    if (gyre__loop_check_fork(future->loop)) return GYRE_EFORKED;
    if (directly_needs_this_thread(future)) return -EDEADLK;
    bool can_be_needed =
        gyre__current_loop || gyre__this_thread.may_own_loop || gyre__this_thread.job;
    /* A simulation detects a deadlock by the absence of any deadline. */
    int64_t interval =
        can_be_needed && gyre__os->is_parallel ? FIRST_SEARCH_INTERVAL : GYRE_FOREVER;
    int64_t start_time = gyre_now(), deadline = gyre_time_after(start_time, timeout);
    if (future->loop->can_spin &&
        spin_until_complete(future, GYRE__MIN(deadline, start_time + MAX_SPIN_TIME)))
        return gyre_future_status(future);
    unlock_state(future, lock_state(future) | FUTURE_HAS_WAITERS);
    while (load_status(future) == GYRE_EPENDING) {
        if (can_be_needed && needs_this_thread(future, &(search_state){}) &&
            load_status(future) == GYRE_EPENDING)
            return -EDEADLK;
        int64_t now = gyre_now();
        if (now >= deadline) break;
        gyre__futex_wait(&future->status, GYRE_EPENDING,
                         GYRE__MIN(deadline, gyre_time_after(now, interval)));
        if (interval < MAX_SEARCH_INTERVAL) interval *= 2;
    }
    return gyre_future_status(future);
}
