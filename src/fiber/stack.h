/* Guarded stacks. The process has one allocator, for any thread, whose free stacks take no memory.
 * Each loop has a cache in front of it, whose stacks keep their pages until they go unused. */
#pragma once

#include "util/compiler.h"
#include "util/math.h"
#include <gyre/timer.h>

/* The stacks of size class n have GYRE__MIN_STACK_SIZE << n bytes. */
enum { GYRE__MIN_STACK_SIZE = 64 << 10, GYRE__STACK_CLASS_COUNT = 15 };

typedef struct gyre__stack {
    struct gyre__stack *next; /* while the stack is free */
    struct gyre__stack_slab *slab;
    char *top;
    unsigned identifier; /* from gyre__context_register_stack */
    unsigned char size_class;
} gyre__stack;

static inline size_t gyre__get_stack_class_size(unsigned size_class) {
    return (size_t)GYRE__MIN_STACK_SIZE << size_class;
}

/* Any thread. Returns NULL, with a line in the log of `loop` that names the limit. */
gyre__stack *gyre__stack_allocate(gyre_loop *loop, unsigned size_class);

/* Any thread. `is_dirty` is false if no fiber has run on `stack` since its allocation. */
void gyre__stack_free(gyre__stack *stack, bool is_dirty);

/* Returns the lowest usable address, which is directly above the guard. */
char *gyre__stack_get_bottom(const gyre__stack *stack);

/* Async-signal-safe. */
bool gyre__stack_guard_contains(const gyre__stack *stack, const void *address);

/* A spawn only reserves a stack, and its fiber pops one when it starts. So fibers that start after
 * others have returned get a stack that is in the CPU's cache. */
typedef struct {
    gyre__stack *first;
    size_t available_count; /* stacks in the list, less reservations */
    size_t unused_count;    /* the minimum of `available_count` in this trim period */
} gyre__stack_list;

/* For the loop's thread. */
typedef struct {
    bool is_trim_scheduled;
    gyre__stack_list lists[GYRE__STACK_CLASS_COUNT];
    gyre_timer trim_timer;
} gyre__stack_cache;

/* `cache` must be zeroed. */
void gyre__stack_cache_init(gyre__stack_cache *cache, gyre_loop *loop);
void gyre__stack_cache_clear(gyre__stack_cache *cache);
void gyre__stack_cache_schedule_trim(gyre__stack_cache *cache);

[[nodiscard]] static inline bool gyre__stack_list_try_reserve(gyre__stack_list *list) {
    if (GYRE__UNLIKELY(!list->available_count)) return false;
    list->available_count--;
    list->unused_count = GYRE__MIN(list->unused_count, list->available_count);
    return true;
}

/* Adds `stack` together with a reservation. */
static inline void gyre__stack_list_push(gyre__stack_list *list, gyre__stack *stack) {
    stack->next = list->first;
    list->first = stack;
}

/* Exchanges a reservation for the most recently pushed stack. */
static inline gyre__stack *gyre__stack_list_pop(gyre__stack_list *list) {
    gyre__stack *stack = list->first;
    list->first = stack->next;
    return stack;
}

static inline void gyre__stack_cache_unreserve(gyre__stack_cache *cache, unsigned size_class) {
    cache->lists[size_class].available_count++;
    if (GYRE__UNLIKELY(!cache->is_trim_scheduled)) gyre__stack_cache_schedule_trim(cache);
}
