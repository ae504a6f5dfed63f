/* The priority queue of a run's future events, ordered by virtual time. */
#pragma once

#include "testing/sim/state.h"

/* A zeroed event is not scheduled. */
typedef struct gyre__sim_event {
    void (*callback)(struct gyre__sim_event *event);
    int64_t time;
    size_t heap_index; /* 0 while the event is not scheduled */
} gyre__sim_event;

static inline bool gyre__sim_event_is_scheduled(const gyre__sim_event *event) {
    return event->heap_index != 0;
}

/* Reschedules `event` if it is already scheduled. A `time` of GYRE_FOREVER only cancels it. */
void gyre__sim_event_schedule(gyre__sim_event *event, int64_t time);
void gyre__sim_event_cancel(gyre__sim_event *event);

/* Returns GYRE_FOREVER if the queue is empty. */
int64_t gyre__sim_get_next_event_time();

/* Removes the earliest event, advances the clock to its time, and invokes its callback. */
void gyre__sim_run_next_event();

void gyre__sim_free_event_queue();
