/* The default strategy spins within a time budget. A spin that finds work adds the cost of a sleep
 * and wake-up to the budget, and every spin subtracts its own duration. With no budget left the
 * loop sleeps. After a short sleep it retries spinning, with exponential backoff.
 *
 * Both busy waits use the real clock, because a custom clock may not advance. */
#include "executor/loop/thread.h"
#include "executor/loop/wakeup.h"

static constexpr int64_t MAX_SPIN_TIME = GYRE_US(20);
static constexpr int64_t MAX_SPIN_BUDGET = 4 * MAX_SPIN_TIME;
static constexpr int64_t SLEEP_COST = GYRE_US(10);

/* Two loops that reply to each other immediately still sleep for the length of two wake-ups, and on
 * a virtual machine each wake-up can take longer than MAX_SPIN_TIME. */
static constexpr int64_t MAX_SHORT_SLEEP_TIME = GYRE_US(100);

static constexpr int64_t TASK_BATCHING_INTERVAL = GYRE_US(4);
enum { MIN_TASK_COUNT_TO_BATCH = 4, MAX_RETRY_BACKOFF = 1024, POLLS_PER_CLOCK_READING = 4 };

/* Reading the queue takes cache lines from a thread that is submitting continuously, which slows
 * that thread tenfold. So turns are kept TASK_BATCHING_INTERVAL apart under such a load. */
static void wait_to_batch_tasks(gyre_loop *loop) {
    int64_t delay = TASK_BATCHING_INTERVAL - (loop->now - loop->first_pass.start_time);
    if (loop->first_pass.remote_task_count < MIN_TASK_COUNT_TO_BATCH || delay <= 0) return;
    for (int64_t deadline = gyre_now() + delay; gyre_now() < deadline;) gyre__cpu_relax();
    gyre__loop_refresh_now(loop);
}

static bool try_obtain_spin_budget(gyre_loop *loop) {
    if (loop->spin.budget > 0) return true;
    if (loop->spin.last_sleep_time > MAX_SHORT_SLEEP_TIME) return false;
    if (loop->spin.retries_to_skip) {
        loop->spin.retries_to_skip--;
        return false;
    }
    loop->spin.retries_to_skip = loop->spin.retry_backoff;
    if (loop->spin.retry_backoff < MAX_RETRY_BACKOFF)
        loop->spin.retry_backoff = 2 * loop->spin.retry_backoff + 1;
    loop->spin.budget = MAX_SPIN_TIME;
    return true;
}

/* Returns whether work arrived within `timeout`. */
static bool spin_until_work(gyre_loop *loop, int64_t timeout) {
    int64_t start_time = gyre_now(), spin_time = 0;
    bool has_work = false;
    for (unsigned i = 1; spin_time < timeout && !(has_work = gyre__loop_has_pending_work(loop));
         i++) {
        gyre__cpu_relax();
        if (i % POLLS_PER_CLOCK_READING == 0) spin_time = gyre_now() - start_time;
    }
    loop->spin.budget += (has_work ? SLEEP_COST : 0) - GYRE__MIN(spin_time, timeout);
    if (loop->spin.budget >= MAX_SPIN_BUDGET) {
        loop->spin.budget = MAX_SPIN_BUDGET;
        loop->spin.retries_to_skip = loop->spin.retry_backoff = 0;
    }
    gyre__counter_increment(&loop->stats.spins);
    gyre__loop_refresh_now(loop);
    return has_work;
}

gyre_select gyre_select_default(void *context, gyre_loop *loop, bool has_work) {
    if (gyre__loop_check_thread(loop, __func__) || !loop->can_spin)
        return gyre_select_no_spin(context, loop, has_work);
    if (has_work) {
        wait_to_batch_tasks(loop);
        return GYRE_SELECT_POLL;
    }
    if (loop->turn_deadline <= loop->now || !try_obtain_spin_budget(loop)) return GYRE_SELECT_BLOCK;
    int64_t timeout = gyre__get_remaining_time(gyre__loop_get_sleep_deadline(loop), loop->now);
    return spin_until_work(loop, GYRE__MIN(MAX_SPIN_TIME, timeout)) ? GYRE_SELECT_POLL
                                                                    : GYRE_SELECT_BLOCK;
}

gyre_select gyre_select_no_spin(void *, gyre_loop *, bool has_work) {
    return has_work ? GYRE_SELECT_POLL : GYRE_SELECT_BLOCK;
}

gyre_select gyre_select_busy(void *, gyre_loop *, bool) {
    return GYRE_SELECT_POLL;
}
