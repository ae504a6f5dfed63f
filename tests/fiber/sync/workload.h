/* Workloads in which fibers of several loops, and a pool's threads, share two queues, a semaphore
 * and a mutex. They run unchanged on real threads and in the simulator. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

typedef enum {
    WAIT_SEND,
    WAIT_RECEIVE,
    WAIT_SELECT,
    WAIT_ACQUIRE,
    WAIT_LOCK,
    WAIT_RETRY,
    WAIT_KIND_COUNT
} wait_kind;

/* How the fibers' waits ended. A late success took effect although its fiber was interrupted. */
typedef struct {
    atomic_long successes, late_successes, cancellations, timeouts;
} wait_outcomes;

typedef struct {
    size_t operation_count; /* for each worker */
    wait_outcomes outcomes[WAIT_KIND_COUNT];
} workload;

/* Each takes a workload, and returns 0 or the line number of the first check that failed. */

/* Random operations, with timeouts, cancels, closes and loop shutdowns at random times. Checks that
 * no item or permit is lost or duplicated, and that each sender's items stay in order. */
int run_interrupted_workload(void *arg);

/* Senders and receivers that nothing interrupts, so that a lost wake-up is a hang. */
int run_uninterrupted_workload(void *arg);
