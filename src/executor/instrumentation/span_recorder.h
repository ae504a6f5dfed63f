/* Records which callbacks a loop is running, while a watchdog or a trace observes the loop.
 *
 * A caller that has called gyre__span_begin must call gyre__span_end, even if the last observer was
 * removed in between. */
#pragma once

#include "executor/loop/thread.h"

static inline bool gyre__loop_is_instrumented(const gyre_loop *loop) {
    /* Relaxed: `observer_count` publishes no data. A task's submission orders this load after the
     * addition of an earlier observer. */
    return GYRE__UNLIKELY(
        atomic_load_explicit(&loop->span_recorder.observer_count, memory_order_relaxed));
}

/* The next group of functions is for the loop's thread. `label` may be NULL. */

void gyre__span_begin(gyre_loop *loop, gyre__span_kind kind, uintptr_t function, const char *label);
void gyre__span_end(gyre_loop *loop);

/* Evaluates the expression `call`, which calls `function`, inside a span if `condition` is true. */
#define GYRE__CALL_IN_SPAN_IF(condition, loop, kind, function, call)                               \
    ((condition) ? (gyre__span_begin(loop, kind, (uintptr_t)(function), nullptr), call,            \
                    gyre__span_end(loop))                                                          \
                 : (call))
#define GYRE__CALL_IN_SPAN(loop, kind, function, call)                                             \
    GYRE__CALL_IN_SPAN_IF(gyre__loop_is_instrumented(loop), loop, kind, function, call)

/* For an internal callback that wraps the user's `function`: attributes the innermost span, if any,
 * to `function`. */
void gyre__span_set_function(gyre_loop *loop, gyre__span_kind kind, uintptr_t function);

/* The same for a listener, which may run on any thread after the loop has terminated. */
static inline void gyre__span_set_listener(gyre_loop *loop, uintptr_t function) {
    if (gyre__current_loop == loop) gyre__span_set_function(loop, GYRE__SPAN_LISTENER, function);
}

/* Adds a span from `start_time` to `loop->now` to the trace, if there is one. */
void gyre__span_record(gyre_loop *loop, gyre__span_kind kind, int64_t start_time);

/* The remaining functions are for any thread. */

void gyre__span_recorder_add_observer(gyre_loop *loop);
void gyre__span_recorder_remove_observer(gyre_loop *loop);

/* Returns false if the loop already has a ring. */
[[nodiscard]] bool gyre__span_recorder_attach_ring(gyre_loop *loop, gyre__span_ring *ring);

/* The loop does not access `ring` afterwards. Does nothing if `ring` is not attached. */
void gyre__span_recorder_detach_ring(gyre_loop *loop, gyre__span_ring *ring);

/* Copies `ring`, which is or was attached to `loop`, to `copy`, which has the same capacity.
 * Returns whether `ring` is still attached. */
bool gyre__span_recorder_copy_ring(gyre_loop *loop, const gyre__span_ring *ring,
                                   gyre__span_ring *copy);

/* The open spans, outermost first. A serial number is unique within its loop. */
typedef struct {
    size_t depth;
    gyre__span spans[GYRE__MAX_SPAN_DEPTH];
    uint64_t serials[GYRE__MAX_SPAN_DEPTH], last_serial;
} gyre__span_sample;

void gyre__span_recorder_take_sample(const gyre_loop *loop, gyre__span_sample *sample);

const char *gyre__span_kind_get_name(gyre__span_kind kind);

static inline bool gyre__span_is_callback(const gyre__span *span) {
    return span->kind >= GYRE__SPAN_TASK;
}
