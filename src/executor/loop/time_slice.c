#include "executor/loop/time_slice.h"

static constexpr int64_t MIN_DURATION = GYRE_US(100);

/* At this spacing, clock readings cost a few percent. */
static constexpr int64_t TARGET_READING_SPACING = GYRE_US(1);

/* One completion can run several listeners. The total must stay within 32 (contract: fairness). */
enum { MAX_CHECK_INTERVAL = 16, INTERVAL_GROWTH = 4 };

static gyre__task_slice create_slice(int64_t deadline) {
    return (gyre__task_slice){.deadline = deadline, .check_interval = 1, .remaining_count = 1};
}

gyre__task_slice gyre__task_slice_start(const gyre_loop *loop, int64_t duration) {
    return create_slice(gyre_time_after(loop->now, GYRE__MAX(duration, MIN_DURATION)));
}

void gyre__task_slice_restart(gyre_loop *loop, gyre__task_slice *slice) {
    int64_t min_deadline = gyre_time_after(gyre__loop_refresh_now(loop), MIN_DURATION);
    *slice = create_slice(GYRE__MAX(slice->deadline, min_deadline));
}

bool gyre__task_slice_check_clock(gyre_loop *loop, gyre__task_slice *slice) {
    int64_t previous = loop->now, now = gyre__loop_refresh_now(loop);
    slice->is_expired = now >= slice->deadline && slice->deadline != GYRE_FOREVER;
    if (slice->is_expired) return false;
    if (now - previous > 2 * INTERVAL_GROWTH * TARGET_READING_SPACING)
        slice->check_interval = 1;
    else if (now - previous < TARGET_READING_SPACING && slice->check_interval < MAX_CHECK_INTERVAL)
        slice->check_interval *= INTERVAL_GROWTH;
    slice->remaining_count = slice->check_interval;
    return true;
}
