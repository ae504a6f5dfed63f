/* One turn of a loop. gyre__loop_run_turn is at the end, and its steps come before it in execution
 * order:
 *
 * 1. Select: ask the strategy, then poll or block.
 * 2. I/O: dispatch the selector's events.
 * 3. Timers: apply other threads' timer requests, and fire the timers that are due.
 * 4. Completions and tasks, in passes.
 * 5. End of turn: end-of-turn tasks, then end-of-turn completions, which flush the channels.
 * 6. Housekeeping: selector health, shutdown, memory, statistics.
 *
 * Steps 3 and 4 share one task slice, whose duration follows from the time of step 2 and the I/O
 * ratio. Timers, completions and tasks each get at least the minimum duration. */
#include "executor/loop/turn.h"

#include "executor/future/future.h"
#include "executor/instrumentation/span_recorder.h"
#include "executor/io/selector_rebuild.h"
#include "executor/loop/completion_queue.h"
#include "executor/loop/time_slice.h"
#include "executor/shutdown/shutdown.h"
#include "executor/timer/timer.h"

/* Long enough that a few hundred short events are not split over two turns. */
static constexpr int64_t DISPATCH_SLICE = GYRE_MS(4);

/* Ends a turn on a custom clock that does not advance, where the task slice never expires. */
enum { MAX_LOCAL_PASS_COUNT = 4096 };

enum { COMPLETION_HIGH_WATER_MARK = 1 << 16 };

static void set_stall_deadline(gyre_loop *loop, int64_t deadline) {
    /* Relaxed: see gyre__loop_is_stalled. */
    atomic_store_explicit(&loop->stall.deadline, deadline, memory_order_relaxed);
}

static void renew_stall_deadline(gyre_loop *loop) {
    set_stall_deadline(loop, gyre_time_after(loop->now, GYRE__STALL_THRESHOLD));
}

/* Step 1: select. */

static gyre_select ask_strategy(gyre_loop *loop) {
    bool has_work = gyre__loop_has_pending_work(loop) || loop->selector->has_work ||
                    gyre__timer_wheel_get_next_deadline(&loop->wheel) <= loop->now;
    return loop->options.strategy.decide(loop->options.strategy.context, loop, has_work);
}

static gyre__wait_result poll_selector(gyre_loop *loop) {
    gyre__wait_result wait = {.start_time = loop->now};
    wait.error = loop->selector->methods->wait(loop->selector, loop->now, loop->now, &wait.report);
    return wait;
}

static gyre__wait_result block_on_selector(gyre_loop *loop) {
    int64_t deadline = gyre__loop_get_sleep_deadline(loop);
    /* A stale `loop->now` would lengthen the sleep by the time that the strategy took. */
    if (deadline != GYRE_FOREVER) gyre__loop_refresh_now(loop);
    if (deadline <= loop->now) return poll_selector(loop);
    if (deadline < loop->timer_coalescing_deadline)
        deadline = GYRE__MIN(loop->timer_coalescing_deadline, loop->turn_deadline);
    if (!gyre__loop_prepare_to_sleep(loop)) {
        gyre__loop_finish_sleep(loop);
        return poll_selector(loop);
    }
    int64_t start_time = loop->now;
    gyre__wait_result wait = {.start_time = start_time, .is_blocking = true};
    set_stall_deadline(loop, 0);
    loop->stall.recovery_time = INT64_MIN;
    gyre__stats_begin_sleep(&loop->stats, start_time);
    wait.error = loop->selector->methods->wait(loop->selector, start_time, deadline, &wait.report);
    bool was_woken = gyre__loop_finish_sleep(loop);
    wait.has_timed_out = gyre__loop_refresh_now(loop) >= deadline;
    wait.report.has_internal_event |= was_woken;
    gyre__stats_end_sleep(&loop->stats, loop->now);
    renew_stall_deadline(loop);
    if (gyre__loop_is_instrumented(loop)) gyre__span_record(loop, GYRE__SPAN_SLEEP, start_time);
    loop->spin.last_sleep_time = was_woken ? loop->now - start_time : GYRE_FOREVER;
    return wait;
}

/* Step 2: I/O. */

/* Returns the time that the callbacks took. */
static int64_t dispatch_io(gyre_loop *loop, const gyre__wait_result *wait) {
    /* The slice starts even without events, because tasks and listeners can deliver input too. */
    gyre__time_slice_begin(&loop->io_slice, &loop->options.clock, &loop->now, DISPATCH_SLICE);
    if (wait->error || !wait->report.completion_count) return 0;
    int64_t start_time = loop->now;
    GYRE__CALL_IN_SPAN(loop, GYRE__SPAN_IO, 0,
                       loop->selector->methods->dispatch(loop->selector, &loop->io_slice));
    /* A selector that used the slice has read the clock after its last callback. */
    return (loop->io_slice.is_used ? loop->now : gyre__loop_refresh_now(loop)) - start_time;
}

/* Uses the start time of the wait, because the thread may have been preempted after the wait. */
static void advance_io_served_time(gyre_loop *loop, const gyre__wait_result *wait) {
    if (GYRE__UNLIKELY(wait->error)) {
        /* If waits keep failing, no input will be served, and timeouts must still expire. */
        if (loop->selector_health.wait_error) loop->io_served_until = wait->start_time;
        return;
    }
    loop->io_collected_until =
        wait->report.has_backlog ? GYRE__MAX(loop->io_collected_until, wait->report.collected_until)
                                 : wait->start_time;
    if (!loop->selector->has_undispatched) loop->io_served_until = loop->io_collected_until;
}

/* Step 3: timers. */

static gyre__task_slice start_task_slice(const gyre_loop *loop, int64_t io_time, int io_ratio) {
    if (io_ratio == 100) return gyre__task_slice_start(loop, GYRE_FOREVER);
    /* Only one slow callback makes I/O exceed its slice, which should not give tasks more time. */
    io_time = GYRE__MIN(io_time, DISPATCH_SLICE);
    return gyre__task_slice_start(loop, io_time * (100 - io_ratio) / io_ratio);
}

/* Returns whether any timer fired. */
static bool run_timers(gyre_loop *loop, gyre__task_slice *slice) {
    gyre__timer_requests_set_time_slice(loop, GYRE__FIXED_SLICE);
    return gyre__timers_run(loop, slice);
}

/* Step 4: completions and tasks.
 *
 * A pass runs the completions, and then the tasks, that are pending when the pass starts. It reads
 * the task queue's tail before it collects completions. So a listener that was due when a task was
 * submitted runs before that task, unless the slice expires. */

static inline void run_first_completion(gyre_loop *loop, gyre__completion_list *list) {
    gyre__completion *completion = gyre__completion_list_pop(list);
    /* A future records a span for each listener itself. */
    GYRE__CALL_IN_SPAN_IF(gyre__loop_is_instrumented(loop) &&
                              completion->run != gyre__future_run_listeners,
                          loop, GYRE__SPAN_INTERNAL, completion->run, completion->run(completion));
}

static void run_ready_completions(gyre_loop *loop, gyre__task_slice *slice) {
    auto queue = &loop->completions;
    uint64_t end = queue->posted_count, initial_count = end - queue->run_count;
    while (queue->run_count < end && gyre__task_slice_try_acquire(loop, slice)) {
        queue->run_count++;
        run_first_completion(loop, &queue->ready);
        if (GYRE__LIKELY(!loop->extra_listener_count)) continue;
        slice->remaining_count -= GYRE__MIN(slice->remaining_count, loop->extra_listener_count);
        loop->extra_listener_count = 0;
    }
    uint64_t count = gyre__loop_get_ready_completion_count(loop);
    queue->is_amplifying = count && (queue->is_amplifying || count > initial_count);
}

/* Completions that these post wait for the next pass, unless a deferred listener follows them. */
static GYRE__SLOW_PATH void run_completions(gyre_loop *loop, gyre__task_slice *slice) {
    loop->completion_slice = slice;
    do {
        gyre__loop_move_deferred_listeners(loop);
        run_ready_completions(loop, slice);
    } while (loop->completions.deferred_listeners.first && !slice->is_expired);
    loop->completion_slice = nullptr;
}

/* Tasks normally run ahead of completions that did not fit in the slice. Under backpressure, tasks
 * wait for the completions that earlier tasks posted, as in a single FIFO queue. While completions
 * post more completions, their count understates the pending work, so any count is too high. */
static bool must_tasks_wait(const gyre_loop *loop) {
    return loop->completions.run_count < loop->completions.task_barrier &&
           (loop->completions.is_amplifying ||
            gyre__loop_get_ready_completion_count(loop) > COMPLETION_HIGH_WATER_MARK);
}

/* Runs the tasks before position `end`. Returns false if it stopped early, because `slice` expired
 * or a producer has not yet published its slot. `is_local_pass` only selects the code layout: a
 * chain of local tasks is about 30% faster if the local queue is the fall-through path. */
static GYRE__ALWAYS_INLINE bool run_tasks(gyre_loop *loop, gyre__task_queue *queue, uint64_t end,
                                          gyre__task_slice *slice, bool is_local_pass) {
    for (uint64_t pending_count = end - gyre__queue_get_head(queue); pending_count;) {
        unsigned count = gyre__task_slice_acquire(loop, slice, pending_count);
        if (!count) return false;
        for (pending_count -= count; count; count--) {
            gyre_task task;
            bool has_task = is_local_pass && gyre__queue_try_pop_local(queue, &task);
            if (!has_task && !gyre__queue_try_pop(queue, &task)) return false;
            int status = gyre__loop_get_task_status(loop);
            if (GYRE__UNLIKELY(status)) loop->cancelled_task_count++;
            GYRE__CALL_IN_SPAN(loop, GYRE__SPAN_TASK, task.fn, task.fn(task.arg, status));
        }
    }
    return true;
}

static GYRE__ALWAYS_INLINE bool run_pass_tasks(gyre_loop *loop, uint64_t end,
                                               gyre__task_slice *slice, bool is_local_pass) {
    uint64_t posted_count = loop->completions.posted_count;
    bool has_run_all = run_tasks(loop, &loop->tasks, end, slice, is_local_pass);
    if (loop->completions.posted_count != posted_count)
        loop->completions.task_barrier = loop->completions.posted_count;
    return has_run_all;
}

/* Returns the position after the pass's last task. */
static inline uint64_t begin_pass(gyre_loop *loop) {
    loop->has_claimed_own_slot = false;
    return gyre__queue_get_tail(&loop->tasks);
}

static inline bool has_submitted_to_itself(const gyre_loop *loop) {
    return !gyre__local_queue_is_empty(&loop->tasks.local) || loop->has_claimed_own_slot;
}

/* Runs more passes for as long as the loop creates work for itself. Other threads' tasks wait for
 * the next turn, because following a producer slot by slot would contend for its cache lines. */
static GYRE__SLOW_PATH void run_local_passes(gyre_loop *loop, gyre__task_slice *slice) {
    for (int i = 0; i < MAX_LOCAL_PASS_COUNT && !slice->is_expired; i++) {
        if (!has_submitted_to_itself(loop) && !loop->completions.ready.first) return;
        uint64_t end = begin_pass(loop);
        if (GYRE__UNLIKELY(atomic_load(&loop->remote_completions) ||
                           loop->completions.ready.first)) {
            if (gyre__timer_requests_collect_and_run(loop))
                gyre__task_slice_force_clock_check(slice);
            if (gyre__loop_has_completions(loop)) run_completions(loop, slice);
        }
        if (!run_pass_tasks(loop, end, slice, true)) return;
    }
}

/* Returns whether any completion or task was pending. */
static bool run_passes(gyre_loop *loop, gyre__task_slice *slice, int io_ratio) {
    if (slice->is_used) gyre__task_slice_restart(loop, slice);
    uint64_t end = begin_pass(loop), task_count = end - gyre__queue_get_head(&loop->tasks);
    loop->first_pass.start_time = loop->now;
    loop->first_pass.remote_task_count = 0;
    if (gyre__timer_requests_collect_and_run(loop)) gyre__task_slice_restart(loop, slice);
    bool has_completions = gyre__loop_has_completions(loop);
    if (has_completions) run_completions(loop, slice);
    /* At ratio 100 the slice never expires, so a turn has only one pass. */
    bool may_repeat = !slice->is_expired && io_ratio < 100;
    if (task_count) {
        if (must_tasks_wait(loop)) return true;
        if (slice->is_used) gyre__task_slice_restart(loop, slice);
        if (!run_pass_tasks(loop, end, slice, false)) return true;
        if (!has_submitted_to_itself(loop)) loop->first_pass.remote_task_count = task_count;
    } else if (!has_completions) {
        return false;
    }
    if (may_repeat) run_local_passes(loop, slice);
    return true;
}

/* Step 5: end of turn. */

/* These tasks include flushes, so they have their own slice and never wait for completions. Returns
 * whether any was pending. */
static bool run_end_of_turn_tasks(gyre_loop *loop, int io_ratio) {
    gyre__task_queue *queue = &loop->end_of_turn_tasks;
    if (gyre__queue_is_empty(queue)) return false;
    gyre__loop_refresh_now(loop);
    auto slice = gyre__task_slice_start(loop, io_ratio == 100 ? GYRE_FOREVER : GYRE__FIXED_SLICE);
    run_tasks(loop, queue, gyre__queue_get_tail(queue), &slice, false);
    return true;
}

void gyre__loop_run_end_of_turn_completions(gyre_loop *loop) {
    gyre__completion_list pending = loop->end_of_turn_completions;
    loop->end_of_turn_completions.first = nullptr;
    while (pending.first) run_first_completion(loop, &pending);
}

/* Step 6: housekeeping. */

static void record_turn(gyre_loop *loop, int64_t busy_since, int64_t io_time) {
    int64_t busy_time = gyre__loop_refresh_now(loop) - busy_since;
    gyre__stats_record_turn(&loop->stats, busy_time, io_time);
    gyre__stats_publish(&loop->stats, loop->wheel.count);
    loop->stall.total_time = gyre__loop_get_stalled_time(loop, loop->now);
    loop->stall.busy_since = GYRE_FOREVER;
    if (GYRE__UNLIKELY(busy_time > GYRE__STALL_THRESHOLD))
        loop->stall.recovery_time = gyre_time_after(loop->now, GYRE__STALL_THRESHOLD);
    else if (GYRE__LIKELY(loop->now >= loop->stall.recovery_time))
        renew_stall_deadline(loop);
    if (gyre__loop_is_instrumented(loop)) gyre__span_record(loop, GYRE__SPAN_TURN, busy_since);
}

bool gyre__loop_run_turn(gyre_loop *loop, int64_t timeout) {
    /* On the loop's own thread, `loop->now` is still current from the end of the previous turn. */
    if (loop->options.caller_run || !gyre__counter_get(&loop->stats.turns)) {
        gyre__loop_refresh_now(loop);
        renew_stall_deadline(loop);
    }
    gyre__counter_increment(&loop->stats.turns);
    loop->turn_deadline = gyre_time_after(loop->now, timeout);

    gyre_select decision = ask_strategy(loop);
    int64_t busy_since = loop->now, io_time = 0;
    bool has_run_tasks = false; /* or completions */
    if (decision != GYRE_SELECT_AGAIN) {
        auto wait = decision == GYRE_SELECT_BLOCK ? block_on_selector(loop) : poll_selector(loop);
        loop->stall.busy_since = busy_since = loop->now;

        io_time = dispatch_io(loop, &wait);
        advance_io_served_time(loop, &wait);

        /* Relaxed: `io_ratio` publishes no other data. */
        int io_ratio = atomic_load_explicit(&loop->io_ratio, memory_order_relaxed);
        gyre__task_slice slice = start_task_slice(loop, io_time, io_ratio);
        bool has_run_timers = run_timers(loop, &slice);

        has_run_tasks = run_passes(loop, &slice, io_ratio);

        has_run_tasks |= run_end_of_turn_tasks(loop, io_ratio);
        gyre__loop_run_end_of_turn_completions(loop);
        gyre__selector *selector = loop->selector;
        if (selector->has_work && selector->methods->submit) selector->methods->submit(selector);

        gyre__loop_check_selector_health(loop, &wait, has_run_timers || has_run_tasks);
    }
    bool should_terminate = gyre__loop_advance_shutdown(loop, has_run_tasks);
    gyre__loop_trim_memory(loop);
    record_turn(loop, busy_since, io_time);
    if (GYRE__UNLIKELY(should_terminate)) gyre__loop_terminate(loop);
    return !should_terminate;
}

void gyre__loop_flush_completions(gyre_loop *loop) {
    gyre__task_slice unlimited = gyre__task_slice_start(loop, GYRE_FOREVER);
    gyre__timer_requests_set_time_slice(loop, GYRE_FOREVER);
    gyre__timer_requests_collect_and_run(loop);
    run_completions(loop, &unlimited);
}

static void flush_task_queue(gyre_loop *loop, gyre__task_queue *queue) {
    gyre__task_slice unlimited = gyre__task_slice_start(loop, GYRE_FOREVER);
    while (!run_tasks(loop, queue, gyre__queue_get_tail(queue), &unlimited, false)) continue;
}

void gyre__loop_flush_tasks(gyre_loop *loop) {
    flush_task_queue(loop, &loop->tasks);
    flush_task_queue(loop, &loop->end_of_turn_tasks);
}
