/* Callbacks of each type that record how they were called. */
#pragma once

#include "support/test.h"

/* Zero-initialize. Another thread may read the other fields after it has seen `calls` change. */
typedef struct {
    atomic_long calls;
    atomic_int status;
    unsigned events;
    atomic_long order; /* sequence number of the last call, among all spies */
    _Atomic pthread_t thread;
    gyre_loop *_Atomic loop;
    fake_clock *clock; /* if set, each call stores `call_time` and advances the clock by `cost` */
    int64_t cost, call_time;
} spy;

/* `arg` is a spy. */
void spy_task(void *arg, int status);
void spy_listener(void *arg, gyre_future *future);
void spy_destructor(void *arg);
int spy_call(void *arg, gyre_value *result); /* `result->pointer` is the spy */
void spy_watcher(void *arg, int status, unsigned events);
void spy_signal(void *arg, int status, int number); /* stores `number` in `events` */

#define assert_called_once(recorder, expected)                                                     \
    (assert_int_equal((recorder).calls, 1), assert_status((recorder).status, expected))
#define assert_not_called(recorder) assert_int_equal((recorder).calls, 0)

/* Each appends the string `text` to a global trace. */
void trace_task(void *text, int status);
int trace_call(void *text, gyre_value *result);

/* Returns the trace and starts a new one. The result is valid until the next append. */
const char *take_trace();
#define assert_trace(expected) assert_string_equal(take_trace(), expected)
