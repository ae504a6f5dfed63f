/* A binary min-heap of the entries that expire, ordered by expiry time. */
#ifndef KV_EXPIRY_HEAP_H
#define KV_EXPIRY_HEAP_H

#include "entry.h"

static constexpr int64_t NO_EXPIRY_TIME = INT64_MAX;

typedef struct expiry_node {
    int64_t time;
    kv_entry *entry;
} expiry_node;

/* A zero-initialized heap is empty. */
typedef struct expiry_heap {
    expiry_node *nodes; /* The root is at index 1. */
    size_t count, capacity;
} expiry_heap;

/* Reserves capacity for one more node, so that expiry_heap_set cannot fail. Returns false if the
 * allocation fails. */
bool expiry_heap_reserve(expiry_heap *self);

/* Inserts `entry` or updates its expiry time. A `time` of NO_EXPIRY_TIME removes it from the
 * heap. */
void expiry_heap_set(expiry_heap *self, kv_entry *entry, int64_t time);

static inline int64_t expiry_heap_get(const expiry_heap *self, const kv_entry *entry) {
    return entry->heap_index ? self->nodes[entry->heap_index].time : NO_EXPIRY_TIME;
}

/* Returns the entry with the earliest expiry time if that time is before `now`, or NULL. */
static inline kv_entry *expiry_heap_peek_expired(const expiry_heap *self, int64_t now) {
    return self->count && self->nodes[1].time < now ? self->nodes[1].entry : nullptr;
}

#endif
