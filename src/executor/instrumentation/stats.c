#include "executor/instrumentation/stats.h"

#include "buffer/buffer_pool.h"
#include "executor/loop/loop.h"

/* Includes the current sleep. Otherwise an idle loop would appear never to sleep. */
static int64_t get_sleep_time(const gyre_loop *loop) {
    uint64_t encoded = gyre__counter_get(&loop->stats.encoded_sleep_time);
    if (encoded % 2) encoded += 2 * (uint64_t)gyre__loop_read_clock(loop);
    /* The loop may have woken just before that reading, and the result must never decrease. */
    _Atomic uint64_t *max_reported = (_Atomic uint64_t *)&loop->stats.max_reported_sleep_time;
    /* Relaxed: a statistic. */
    uint64_t previous = atomic_load_explicit(max_reported, memory_order_relaxed);
    uint64_t total = encoded / 2;
    while (previous < total &&
           !atomic_compare_exchange_weak_explicit(max_reported, &previous, total,
                                                  memory_order_relaxed, memory_order_relaxed))
        continue;
    return (int64_t)GYRE__MAX(previous, total);
}

size_t gyre_loop_get_pending_task_count(const gyre_loop *loop) {
    return gyre__queue_get_length(&loop->tasks) + gyre__queue_get_length(&loop->end_of_turn_tasks);
}

void gyre_loop_get_stats_sized(const gyre_loop *loop, gyre_loop_stats *result, size_t size) {
    const gyre__stats *stats = &loop->stats;
    gyre_loop_stats snapshot = {
        .turns = gyre__counter_get(&stats->turns),
        .wakeups = gyre__counter_get(&stats->wakeups),
        .spins = gyre__counter_get(&stats->spins),
        .tasks_run = gyre__queue_get_popped_count(&loop->tasks) +
                     gyre__queue_get_popped_count(&loop->end_of_turn_tasks),
        .tasks_waiting = gyre_loop_get_pending_task_count(loop),
        .rebuilds = gyre__counter_get(&stats->rebuilds),
        .timers_fired = gyre__counter_get(&stats->timers_fired),
        .timers_waiting = gyre__counter_get(&stats->timers_waiting),
        .channels_opened = gyre__counter_get(&stats->channels_opened),
        .channels_open = gyre__counter_get(&stats->channels_open),
        .bytes_received = gyre__counter_get(&stats->published_received_bytes),
        .bytes_sent = gyre__counter_get(&stats->published_sent_bytes),
        .buffer_bytes = gyre__buffer_pool_get_bytes(loop->buffers),
        .io_time = (int64_t)gyre__counter_get(&stats->io_time),
        .task_time = (int64_t)gyre__counter_get(&stats->task_time),
        .sleep_time = get_sleep_time(loop),
    };
    for (size_t i = 0; i < GYRE_LAG_BUCKETS; i++)
        snapshot.lag[i] = gyre__counter_get(&stats->lag[i]);
    gyre_options_copy(result, size, &snapshot, sizeof snapshot);
}
