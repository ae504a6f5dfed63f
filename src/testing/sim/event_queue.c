#include "testing/sim/event_queue.h"

#include <stdlib.h>

enum { MIN_CAPACITY = 64 };

/* A binary min-heap ordered by `time`. The root has index 1. */
static gyre__sim_event **heap;
static size_t event_count, capacity;

static void store_event(gyre__sim_event *event, size_t index) {
    heap[index] = event;
    event->heap_index = index;
}

/* Inserts `event` at the vacant `index`, and sifts it up or down to restore the heap order. */
static void sift_event(gyre__sim_event *event, size_t index) {
    for (; index > 1 && event->time < heap[index / 2]->time; index /= 2)
        store_event(heap[index / 2], index);
    for (size_t child = 2 * index; child <= event_count; index = child, child *= 2) {
        if (child < event_count && heap[child + 1]->time < heap[child]->time) child++;
        if (heap[child]->time >= event->time) break;
        store_event(heap[child], index);
    }
    store_event(event, index);
}

void gyre__sim_event_cancel(gyre__sim_event *event) {
    if (!event->heap_index) return;
    gyre__sim_event *last = heap[event_count--];
    if (last != event) sift_event(last, event->heap_index);
    event->heap_index = 0;
}

void gyre__sim_event_schedule(gyre__sim_event *event, int64_t time) {
    gyre__sim_event_cancel(event);
    if (time == GYRE_FOREVER) return;
    if (event_count + 1 >= capacity) {
        capacity = capacity ? 2 * capacity : MIN_CAPACITY;
        heap = gyre__sim_check_allocation(reallocarray(heap, capacity, sizeof(gyre__sim_event *)));
    }
    event->time = time;
    sift_event(event, ++event_count);
}

int64_t gyre__sim_get_next_event_time() {
    return event_count ? heap[1]->time : GYRE_FOREVER;
}

void gyre__sim_run_next_event() {
    gyre__sim_event *event = heap[1];
    gyre__sim_event_cancel(event);
    gyre__sim.now = GYRE__MAX(gyre__sim.now, event->time);
    gyre__sim_update_fingerprint((uint64_t)gyre__sim.now);
    event->callback(event);
}

void gyre__sim_free_event_queue() {
    free(heap);
    heap = nullptr;
    event_count = capacity = 0;
}
