/* An allocator that, if enabled, records the call stack of each live allocation. Thread-safe. */
#pragma once

#include "base/allocator.h"
#include "base/log.h"
#include "util/list.h"
#include <pthread.h>

typedef enum {
    GYRE__OBJECT_BUFFER,
    GYRE__OBJECT_FUTURE,
    GYRE__OBJECT_CHANNEL,
    GYRE__OBJECT_BLOCK, /* anything else from a buffer pool */
} gyre__object_kind;

typedef struct {
    gyre_allocator allocator;
    bool is_enabled; /* never changes */
    pthread_mutex_t lock;
    gyre__list entries;
} gyre__leak_tracker;

void gyre__leak_tracker_init(gyre__leak_tracker *tracker, const gyre_allocator *allocator,
                             bool is_enabled);
void gyre__leak_tracker_destroy(gyre__leak_tracker *tracker);

/* These two require `is_enabled`. The returned memory is zeroed. */
void *gyre__leak_tracker_add(gyre__leak_tracker *tracker, gyre__object_kind kind, size_t size);
void gyre__leak_tracker_remove(gyre__leak_tracker *tracker, void *memory);

/* `memory` must be freed through `target` afterwards. Both trackers have the same settings. */
void gyre__leak_tracker_transfer(gyre__leak_tracker *source, gyre__leak_tracker *target,
                                 void *memory);

static inline void *gyre__leak_tracker_allocate(gyre__leak_tracker *tracker, gyre__object_kind kind,
                                                size_t size) {
    return GYRE__UNLIKELY(tracker->is_enabled) ? gyre__leak_tracker_add(tracker, kind, size)
                                               : gyre__allocate(&tracker->allocator, size);
}

static inline void *gyre__leak_tracker_allocate_zeroed(gyre__leak_tracker *tracker,
                                                       gyre__object_kind kind, size_t size) {
    return GYRE__UNLIKELY(tracker->is_enabled) ? gyre__leak_tracker_add(tracker, kind, size)
                                               : gyre__allocate_zeroed(&tracker->allocator, size);
}

static inline void gyre__leak_tracker_free(gyre__leak_tracker *tracker, void *memory, size_t size) {
    if (GYRE__UNLIKELY(tracker->is_enabled))
        gyre__leak_tracker_remove(tracker, memory);
    else
        gyre__free(&tracker->allocator, memory, size);
}

/* Logs the live objects, grouped by call stack. Returns their number, or -ENOMEM. */
int64_t gyre__leak_tracker_report(gyre__leak_tracker *tracker, const gyre__log *log);
