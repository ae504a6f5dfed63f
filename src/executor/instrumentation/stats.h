/* A loop's statistics. They are always on, so they reuse the clock readings that a turn makes
 * anyway. The loop's thread writes them, and gyre_loop_get_stats reads them on any thread. */
#pragma once

#include "executor/loop/counter.h"
#include "util/math.h"
#include <gyre/loop.h>

typedef struct {
    /* Updated for every receive and send, where an atomic would cost extra instructions. The
     * channel layer counts stream bytes, and a datagram transport counts its own. */
    uint64_t received_bytes, sent_bytes;

    gyre__counter published_received_bytes, published_sent_bytes;
    gyre__counter turns, wakeups, spins, rebuilds;
    gyre__counter timers_fired, timers_waiting, channels_opened, channels_open;
    gyre__counter io_time, task_time, lag[GYRE_LAG_BUCKETS];
    /* Twice the total sleep time, modulo 2^64. During a sleep the value is odd, and a reader must
     * add twice the current time. */
    gyre__counter encoded_sleep_time;
    _Atomic uint64_t max_reported_sleep_time; /* written by readers */
} gyre__stats;

static inline void gyre__stats_begin_sleep(gyre__stats *stats, int64_t now) {
    gyre__counter_add(&stats->encoded_sleep_time, 1 - 2 * (uint64_t)now);
}

static inline void gyre__stats_end_sleep(gyre__stats *stats, int64_t now) {
    gyre__counter_add(&stats->encoded_sleep_time, 2 * (uint64_t)now - 1);
}

/* Makes the non-atomic counts visible to other threads. */
static inline void gyre__stats_publish(gyre__stats *stats, uint64_t timer_count) {
    gyre__counter_set(&stats->published_received_bytes, stats->received_bytes);
    gyre__counter_set(&stats->published_sent_bytes, stats->sent_bytes);
    gyre__counter_set(&stats->timers_waiting, timer_count);
}

/* The inverse of gyre_lag_bound. */
static inline unsigned gyre__get_lag_bucket(int64_t lag) {
    if (lag <= GYRE_US(1)) return 0;
    int bucket = 64 - __builtin_clzll((uint64_t)((lag - 1) / GYRE_US(1)));
    return (unsigned)GYRE__MIN(bucket, GYRE_LAG_BUCKETS - 1);
}

/* `busy_time` is the duration of the turn after its wait, `io_time` included. */
static inline void gyre__stats_record_turn(gyre__stats *stats, int64_t busy_time, int64_t io_time) {
    gyre__counter_add(&stats->io_time, (uint64_t)io_time);
    gyre__counter_add(&stats->task_time, (uint64_t)(busy_time - io_time));
    gyre__counter_increment(&stats->lag[gyre__get_lag_bucket(busy_time)]);
}
