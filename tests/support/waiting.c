#include "executor/loop/completion_queue.h"
#include "support/test.h"
#include <stdlib.h>

void sleep_for(int64_t duration) {
    for (int64_t deadline = gyre_now() + duration; gyre_now() < deadline;)
        gyre__sleep_ns(gyre__get_remaining_time(deadline, gyre_now()));
}

int run_on_loop(gyre_loop *loop, gyre_call_fn fn, void *arg) {
    gyre_future *future = nullptr;
    int error = gyre_loop_call(loop, fn, arg, &future);
    if (!error) error = gyre_future_wait(future, TEST_TIMEOUT);
    gyre_future_release(future);
    return error;
}

static int do_nothing(void *, gyre_value *) {
    return 0;
}

void flush_tasks(gyre_loop *loop) {
    assert_ok(run_on_loop(loop, do_nothing, nullptr));
}

void wait_for_sleep(gyre_loop *loop) {
    wait_until(gyre__loop_is_sleeping(loop));
}

gyre_loop_stats get_loop_stats(const gyre_loop *loop) {
    gyre_loop_stats stats;
    gyre_loop_get_stats(loop, &stats);
    return stats;
}

typedef struct {
    int (*fn)(void *arg);
    void *arg;
    int result;
} thread_call;

static void *run_thread_call(void *arg) {
    thread_call *call = arg;
    call->result = call->fn(call->arg);
    return nullptr;
}

int run_on_new_thread(int (*fn)(void *arg), void *arg) {
    thread_call call = {.fn = fn, .arg = arg};
    pthread_t thread;
    if (pthread_create(&thread, nullptr, run_thread_call, &call)) abort();
    pthread_join(thread, nullptr);
    return call.result;
}

void run_turns(gyre_loop *loop, long count, int64_t timeout) {
    for (long i = 0; i < count; i++) assert_ok(gyre_loop_run_once(loop, timeout));
}

int wait_for_latch(void *arg, gyre_value *) {
    latch *self = arg;
    self->waiter_count++;
    for (int64_t deadline = gyre_now() + TEST_TIMEOUT; !self->open; sleep_for(GYRE_US(100)))
        if (gyre_now() > deadline) return -ETIME;
    return 0;
}
