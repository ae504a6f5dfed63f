/* Helpers that run loops and wait for other threads. */
#pragma once

#include <gyre/gyre.h>
#include <stdatomic.h>

/* Long enough that only a hang reaches it. */
#define TEST_TIMEOUT GYRE_SECONDS(60)

/* Reduces the size of a test that would be too slow under ThreadSanitizer. */
#define TSAN_SCALED(count) ((count) / (__has_feature(thread_sanitizer) ? 10 : 1))

void sleep_for(int64_t duration);

/* Polls `condition`, and fails the test if it is still false after TEST_TIMEOUT. */
#define wait_until(condition)                                                                      \
    for (int64_t wait_deadline = gyre_now() + TEST_TIMEOUT; !(condition); sleep_for(GYRE_US(100))) \
        if (gyre_now() > wait_deadline) fail_msg("timed out waiting for: %s", #condition)

/* Runs `fn` on a loop that has its own thread, and returns the result of `fn`. */
int run_on_loop(gyre_loop *loop, gyre_call_fn fn, void *arg);

/* Runs `fn` on a new thread, joins the thread, and returns the result of `fn`. */
int run_on_new_thread(int (*fn)(void *arg), void *arg);

/* Runs `count` turns of a caller-run loop, each with `timeout`. */
void run_turns(gyre_loop *loop, long count, int64_t timeout);

/* Returns after the tasks submitted so far have run. */
void flush_tasks(gyre_loop *loop);

/* Returns when the loop has set its sleeping flag, so it is blocked or about to block. */
void wait_for_sleep(gyre_loop *loop);

gyre_loop_stats get_loop_stats(const gyre_loop *loop);

/* Closed when zero-initialized. */
typedef struct {
    atomic_int waiter_count; /* calls of wait_for_latch so far */
    atomic_bool open;
} latch;

/* A gyre_call_fn that blocks until the latch `arg` is open. Returns -ETIME after TEST_TIMEOUT. */
int wait_for_latch(void *arg, gyre_value *result);
