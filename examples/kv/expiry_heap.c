#include "expiry_heap.h"

#include <stdlib.h>

enum { MIN_CAPACITY = 16 };

static bool resize_heap(expiry_heap *self, size_t capacity) {
    expiry_node *nodes = reallocarray(self->nodes, capacity + 1, sizeof *nodes);
    if (!nodes) return false;
    self->nodes = nodes;
    self->capacity = capacity;
    return true;
}

bool expiry_heap_reserve(expiry_heap *self) {
    return self->count < self->capacity ||
           resize_heap(self, self->capacity ? 2 * self->capacity : MIN_CAPACITY);
}

static void set_node(expiry_heap *self, size_t index, expiry_node node) {
    self->nodes[index] = node;
    node.entry->heap_index = index;
}

/* Sifts up or down from the vacant `index`, and stores `node` where the heap order holds. */
static void sift_node(expiry_heap *self, size_t index, expiry_node node) {
    const expiry_node *nodes = self->nodes;
    for (; index > 1 && nodes[index / 2].time > node.time; index /= 2)
        set_node(self, index, nodes[index / 2]);
    for (size_t child; (child = 2 * index) <= self->count; index = child) {
        if (child < self->count && nodes[child + 1].time < nodes[child].time) child++;
        if (nodes[child].time >= node.time) break;
        set_node(self, index, nodes[child]);
    }
    set_node(self, index, node);
}

void expiry_heap_set(expiry_heap *self, kv_entry *entry, int64_t time) {
    size_t index = entry->heap_index;
    if (time != NO_EXPIRY_TIME) {
        sift_node(self, index ? index : ++self->count, (expiry_node){time, entry});
    } else if (index) {
        entry->heap_index = 0;
        expiry_node last = self->nodes[self->count--];
        if (index <= self->count) sift_node(self, index, last);
        if (self->capacity > MIN_CAPACITY && self->count < self->capacity / 4)
            resize_heap(self, self->capacity / 2);
    }
}
