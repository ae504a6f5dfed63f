/* The workload sizes, clocks and random sequence that gyre-bench shares with the C and C++ peers.
 * The Go, Java and Rust peers repeat the sizes. */
#ifndef BENCH_MEASURE_H
#define BENCH_MEASURE_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static constexpr int SUBMIT_TASK_COUNT = 4'000'000;
static constexpr int MAX_PRODUCER_COUNT = 4;
static constexpr int CHAIN_COUNT = 1000;
static constexpr int CHAIN_TASK_COUNT = 10'000'000;
static constexpr int ROUND_TRIP_COUNT = 50'000;
static constexpr int SPARSE_TASK_COUNT = 3000;
static constexpr int SPARSE_INTERVAL_US = 200;
static constexpr int WAITED_CALL_COUNT = 10'000;
static constexpr int IN_FLIGHT_COUNT = 1000;
static constexpr int POOL_JOB_COUNT = 200'000;
static constexpr int POOL_ROUND_TRIP_COUNT = 10'000;
static constexpr int PENDING_TIMER_COUNT = 100'000;
static constexpr int TIMER_RESET_COUNT = 4'000'000;
static constexpr int FIRED_TIMER_COUNT = 1'000'000;
static constexpr int POSTPONED_TIMER_COUNT = 5'000'000;
static constexpr int PAUSE_WINDOW_MS = 200;
static constexpr int PERIODIC_TIMER_COUNT = 10'000;
static constexpr int PERIODIC_RUN_COUNT = 200'000;
static constexpr int PERIOD_MS = 10;
static constexpr int LATENESS_SAMPLE_COUNT = 1000;
static constexpr int LATENESS_DELAY_NS = 250'000;
static constexpr int SIGNAL_COUNT = 100'000;
static constexpr int SPAWN_BATCH_SIZE = 1000;
static constexpr int SPAWN_BATCH_COUNT = 1000;
static constexpr int YIELDING_FIBER_COUNT = 100;
static constexpr int YIELDS_PER_FIBER = 50'000;
static constexpr int QUEUE_ROUND_TRIP_COUNT = 1'000'000;
static constexpr int AWAIT_COUNT = 1'000'000;
static constexpr int IDLE_FIBER_COUNT = 100'000;
static constexpr int MAX_SIZE_ARGUMENT = 100'000'000;

/* Padded to prevent false sharing with the producer threads. It takes two cache lines, because
 * processors prefetch lines in pairs. */
typedef struct padded_counter {
    alignas(128) long value;
} padded_counter;

/* Truncates "NAME=SIZE" to NAME. Returns SIZE, 0 if it is absent, or -1 if it is invalid. */
static inline int split_size_argument(char *argument) {
    char *end = strchr(argument, '=');
    if (!end) return 0;
    *end = '\0';
    long size = strtol(end + 1, &end, 10);
    return *end == '\0' && size > 0 && size <= MAX_SIZE_ARGUMENT ? (int)size : -1;
}

/* Exits if `count` is wrong, so that a faulty run produces no result. */
static inline void check_count(const char *name, long count, long expected_count) {
    if (count == expected_count) return;
    (void)fprintf(stderr, "the %s is %ld; expected %ld\n", name, count, expected_count);
    _exit(1);
}

static inline double read_clock_ns(clockid_t clock) {
    struct timespec now;
    if (clock_gettime(clock, &now) != 0) abort();
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline double read_wall_ns() {
    return read_clock_ns(CLOCK_MONOTONIC);
}

static inline double read_cpu_ns() {
    return read_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
}

/* xorshift32 with a fixed seed. */
static inline uint32_t draw_random() {
    static uint32_t state = 2463534242U;
    state ^= state << 13;
    state ^= state >> 17;
    state ^= state << 5;
    return state;
}

/* Multiplies, because `% count` would add a division to each measured operation. */
static inline uint32_t draw_index(int count) {
    return (uint32_t)((uint64_t)draw_random() * (uint32_t)count >> 32);
}

/* The delay of a timer that must not fire during the run. */
static inline uint32_t draw_pending_delay_ms() {
    return 30'000 + draw_random() % 30'000;
}

static inline uint32_t draw_firing_delay_ms() {
    return 1 + draw_random() % 1000;
}

static inline uint32_t draw_pause_delay_ms() {
    return 1 + draw_random() % PAUSE_WINDOW_MS;
}

/* Finds the longest interval between two calls of record_pause. It uses the thread's CPU time,
 * which excludes the pauses that other processes cause. */
typedef struct pause_tracker {
    double previous_time, end_time, max_pause_ns;
} pause_tracker;

static inline void start_pause_tracker(pause_tracker *tracker) {
    tracker->previous_time = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    tracker->end_time = tracker->previous_time + PAUSE_WINDOW_MS * 1e6;
    tracker->max_pause_ns = 0;
}

/* Returns false once PAUSE_WINDOW_MS has elapsed. */
static inline bool record_pause(pause_tracker *tracker) {
    double now = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    double pause_ns = now - tracker->previous_time;
    if (pause_ns > tracker->max_pause_ns) tracker->max_pause_ns = pause_ns;
    tracker->previous_time = now;
    return now < tracker->end_time;
}

static inline void sleep_sparse_interval() {
    if (usleep(SPARSE_INTERVAL_US) != 0) abort();
}

static inline int compare_doubles(const void *first, const void *second) {
    double x = *(const double *)first;
    double y = *(const double *)second;
    return (x > y) - (x < y);
}

/* Sorts `values`. `percentile` is from 0 to 99. */
static inline double compute_percentile(double *values, size_t count, size_t percentile) {
    qsort(values, count, sizeof *values, compare_doubles);
    return values[count * percentile / 100];
}

#endif
