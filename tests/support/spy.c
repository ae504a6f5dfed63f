#include "support/spy.h"

#include <stdio.h>
#include <string.h>

void spy_task(void *arg, int status) {
    static atomic_long next_order;
    spy *self = arg;
    self->status = status;
    /* Relaxed, so that ThreadSanitizer sees no synchronization between different spies. */
    self->order = atomic_fetch_add_explicit(&next_order, 1, memory_order_relaxed);
    self->thread = pthread_self();
    self->loop = gyre_loop_current();
    if (self->clock) self->call_time = atomic_fetch_add(&self->clock->now, self->cost);
    self->calls++;
}

void spy_listener(void *arg, gyre_future *future) {
    spy_task(arg, gyre_future_status(future));
}

void spy_destructor(void *arg) {
    spy_task(arg, 0);
}

int spy_call(void *arg, gyre_value *result) {
    spy_task(arg, 0);
    result->pointer = arg;
    return 0;
}

void spy_watcher(void *arg, int status, unsigned events) {
    ((spy *)arg)->events = events;
    spy_task(arg, status);
}

void spy_signal(void *arg, int status, int number) {
    spy_watcher(arg, status, (unsigned)number);
}

static char trace[256];
static size_t trace_length;

void trace_task(void *text, int) {
    (void)snprintf(trace + trace_length, sizeof trace - trace_length, "%s", (const char *)text);
    trace_length = strlen(trace);
}

int trace_call(void *text, gyre_value *) {
    trace_task(text, 0);
    return 0;
}

const char *take_trace() {
    trace[trace_length] = '\0';
    trace_length = 0;
    return trace;
}
