#include "base/leak_tracker.h"

#include "base/symbolizer.h"
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#if __has_include(<execinfo.h>)
#include <execinfo.h>
#else
#define backtrace(frames, size) 0
#endif

enum { MAX_FRAMES = 16, MAX_SKIPPED_FRAMES = 4, MAX_REPORTED_ORIGINS = 32 };

typedef struct {
    uintptr_t kind;
    void *frames[MAX_FRAMES]; /* return addresses, padded with NULL */
} allocation_origin;

typedef struct {
    gyre__list link;
    size_t size;
    allocation_origin origin;
    max_align_t object[];
} tracked_allocation;

/* The totals of the live objects with one origin. */
typedef struct {
    allocation_origin origin;
    size_t count, bytes;
} allocation_summary;

void gyre__leak_tracker_init(gyre__leak_tracker *tracker, const gyre_allocator *allocator,
                             bool is_enabled) {
    tracker->allocator = *allocator;
    tracker->is_enabled = is_enabled;
    pthread_mutex_init(&tracker->lock, nullptr);
    gyre__list_init(&tracker->entries);
}

void gyre__leak_tracker_destroy(gyre__leak_tracker *tracker) {
    pthread_mutex_destroy(&tracker->lock);
}

/* Records the stack from `caller` outwards. The number of inner frames varies with sanitizers. */
static void record_stack(allocation_origin *origin, void *caller) {
    void *frames[MAX_SKIPPED_FRAMES + MAX_FRAMES];
    int count = backtrace(frames, MAX_SKIPPED_FRAMES + MAX_FRAMES), first = 0;
    while (first < count && frames[first] != caller) first++;
    origin->frames[0] = caller;
    for (int i = 1; i < MAX_FRAMES && first + i < count; i++) origin->frames[i] = frames[first + i];
}

GYRE__SLOW_PATH void *gyre__leak_tracker_add(gyre__leak_tracker *tracker, gyre__object_kind kind,
                                             size_t size) {
    tracked_allocation *entry = gyre__allocate_zeroed(&tracker->allocator, sizeof *entry + size);
    if (!entry) return nullptr;
    entry->size = size;
    entry->origin.kind = kind;
    record_stack(&entry->origin, __builtin_return_address(0));
    pthread_mutex_lock(&tracker->lock);
    gyre__list_append(&tracker->entries, &entry->link);
    pthread_mutex_unlock(&tracker->lock);
    return entry->object;
}

void gyre__leak_tracker_remove(gyre__leak_tracker *tracker, void *memory) {
    tracked_allocation *entry = GYRE__CONTAINER(memory, tracked_allocation, object);
    pthread_mutex_lock(&tracker->lock);
    gyre__list_remove(&entry->link);
    pthread_mutex_unlock(&tracker->lock);
    gyre__free(&tracker->allocator, entry, sizeof *entry + entry->size);
}

void gyre__leak_tracker_transfer(gyre__leak_tracker *source, gyre__leak_tracker *target,
                                 void *memory) {
    if (!source->is_enabled) return;
    tracked_allocation *entry = GYRE__CONTAINER(memory, tracked_allocation, object);
    pthread_mutex_lock(&source->lock);
    gyre__list_remove(&entry->link);
    pthread_mutex_unlock(&source->lock);
    pthread_mutex_lock(&target->lock);
    gyre__list_append(&target->entries, &entry->link);
    pthread_mutex_unlock(&target->lock);
}

/* Returns one summary for each object, so that the logger is not called under the lock. Returns
 * NULL if there is no object or no memory. */
static allocation_summary *copy_summaries(gyre__leak_tracker *tracker, size_t *count) {
    pthread_mutex_lock(&tracker->lock);
    GYRE__LIST_EACH (link, &tracker->entries) ++*count;
    allocation_summary *copies =
        *count ? gyre__allocate(&tracker->allocator, *count * sizeof *copies) : nullptr;
    gyre__list *link = tracker->entries.next;
    for (size_t i = 0; copies && i < *count; i++, link = link->next) {
        const tracked_allocation *entry = GYRE__CONTAINER(link, tracked_allocation, link);
        copies[i] = (allocation_summary){entry->origin, 1, entry->size};
    }
    pthread_mutex_unlock(&tracker->lock);
    return copies;
}

static int compare_origins(const void *left, const void *right) {
    return memcmp(&((const allocation_summary *)left)->origin,
                  &((const allocation_summary *)right)->origin, sizeof(allocation_origin));
}

static int compare_bytes_descending(const void *left, const void *right) {
    size_t a = ((const allocation_summary *)left)->bytes,
           b = ((const allocation_summary *)right)->bytes;
    return (a < b) - (a > b);
}

/* Returns the number of merged summaries. */
static size_t merge_by_origin(allocation_summary *summaries, size_t count) {
    qsort(summaries, count, sizeof *summaries, compare_origins);
    allocation_summary *last = summaries;
    for (const allocation_summary *next = summaries + 1; next < summaries + count; next++) {
        if (compare_origins(last, next)) {
            *++last = *next;
        } else {
            last->count += next->count;
            last->bytes += next->bytes;
        }
    }
    return (size_t)(last - summaries) + 1;
}

static void log_summary(const gyre__log *log, const allocation_summary *summary) {
    static const char *const kind_names[] = {[GYRE__OBJECT_BUFFER] = "buffer",
                                             [GYRE__OBJECT_FUTURE] = "future",
                                             [GYRE__OBJECT_CHANNEL] = "channel",
                                             [GYRE__OBJECT_BLOCK] = "pool block"};
    gyre__log_write(
        log, GYRE_LOG_WARNING, "%zu unreleased %s%s (%zu bytes), made in:", summary->count,
        kind_names[summary->origin.kind], summary->count == 1 ? "" : "s", summary->bytes);
    for (size_t i = 0; i < MAX_FRAMES && summary->origin.frames[i]; i++) {
        gyre__symbol symbol;
        /* Subtracts 1 because a return address may belong to the next line or function. */
        gyre__symbol_find((uintptr_t)summary->origin.frames[i] - 1, &symbol);
        if (strncmp(symbol.name, "gyre__", strlen("gyre__")) != 0)
            gyre__log_write(log, GYRE_LOG_WARNING, "    %s (%s)",
                            symbol.name[0] ? symbol.name : "?", symbol.location);
    }
}

int64_t gyre__leak_tracker_report(gyre__leak_tracker *tracker, const gyre__log *log) {
    size_t count = 0;
    allocation_summary *summaries = tracker->is_enabled ? copy_summaries(tracker, &count) : nullptr;
    if (!count) return 0;
    if (!summaries) {
        gyre__log_write(log, GYRE_LOG_WARNING, "no memory to list %zu unreleased objects", count);
        return -ENOMEM;
    }
    size_t origin_count = merge_by_origin(summaries, count);
    qsort(summaries, origin_count, sizeof *summaries, compare_bytes_descending);
    for (size_t i = 0; i < origin_count && i < MAX_REPORTED_ORIGINS; i++)
        log_summary(log, &summaries[i]);
    if (origin_count > MAX_REPORTED_ORIGINS)
        gyre__log_write(log, GYRE_LOG_WARNING, "and smaller amounts made in %zu more places",
                        origin_count - MAX_REPORTED_ORIGINS);
    gyre__free(&tracker->allocator, summaries, count * sizeof *summaries);
    return (int64_t)count;
}
