/* Free lists of blocks, by size class. Only the thread that is running the pool's loop uses them;
 * other threads call the allocator. A list caches no more blocks than the loop's thread has had to
 * allocate, or it would accumulate all blocks that other threads allocate. The pool stays valid
 * while its loop or any of its blocks exists. */
#pragma once

#include "base/leak_tracker.h"
#include "util/compiler.h"
#include <gyre/buffer.h>
#include <stdatomic.h>

enum {
    /* Added to each class's power of two, for a buffer's header and headroom. */
    GYRE__BLOCK_OVERHEAD = 88,
    GYRE__SMALLEST_CLASS_BITS = 5,
    GYRE__SIZE_CLASS_COUNT = 12, /* up to 64 KiB */
};

/* A free block's link is its first word. Under AddressSanitizer the link precedes the block,
 * because the whole block is poisoned and LeakSanitizer follows no pointer in poisoned memory. */
#ifdef GYRE__ASAN
#define GYRE__BLOCK_PREFIX sizeof(max_align_t)
#else
#define GYRE__BLOCK_PREFIX 0
#endif

typedef struct gyre__free_block {
    struct gyre__free_block *next;
} gyre__free_block;

typedef struct {
    gyre__free_block *top;
    size_t count, max_count;
    size_t min_count; /* the lowest `count` since the last trim: that many blocks were not needed */
} gyre__free_list;

struct gyre_buffer_pool {
    gyre__leak_tracker leak_tracker;
    atomic_size_t ref_count;  /* 1 for the loop, plus the bytes of all blocks; needs 64 bits */
    atomic_size_t peak_bytes; /* relaxed, since it is an estimate */
    gyre__cache_padding padding;
    bool has_grown; /* since gyre__buffer_pool_has_excess last returned false */
    gyre__free_list classes[GYRE__SIZE_CLASS_COUNT];
};

extern GYRE__THREAD_LOCAL gyre_buffer_pool *gyre__current_buffer_pool;

gyre_buffer_pool *gyre__buffer_pool_new(const gyre_allocator *allocator, bool track_leaks);

/* Any thread, while the loop exists. The size of all blocks, in use or not. */
size_t gyre__buffer_pool_get_bytes(const gyre_buffer_pool *pool);

/* The highest gyre__buffer_pool_get_bytes since the last reset. */
static inline size_t gyre__buffer_pool_get_peak_bytes(const gyre_buffer_pool *pool) {
    return atomic_load_explicit(&pool->peak_bytes, memory_order_relaxed);
}

void gyre__buffer_pool_reset_peak_bytes(gyre_buffer_pool *pool);

/* Frees the cached blocks and releases the loop's reference. No thread may have `pool` as current.
 */
void gyre__buffer_pool_release(gyre_buffer_pool *pool);

/* Frees all cached blocks. */
void gyre__buffer_pool_clear(gyre_buffer_pool *pool);

/* Returns whether the pool caches more blocks than it retains when idle. */
bool gyre__buffer_pool_has_excess(gyre_buffer_pool *pool);

/* A step of gyre__buffer_pool_trim for blocks of several pages, which are slow to return to the
 * kernel. Returns whether the step was the last. */
bool gyre__buffer_pool_trim_large_blocks(gyre_buffer_pool *pool, bool is_idle);

/* Frees all excess blocks if `is_idle`, and otherwise those not needed since the previous call. */
void gyre__buffer_pool_trim(gyre_buffer_pool *pool, bool is_idle);

/* GYRE__SIZE_CLASS_COUNT or more for a size that is not pooled. */
static inline unsigned gyre__get_size_class(size_t size) {
    if (size <= GYRE__BLOCK_OVERHEAD + (1 << GYRE__SMALLEST_CLASS_BITS)) return 0;
    return 64 - GYRE__SMALLEST_CLASS_BITS -
           (unsigned)__builtin_clzll(size - GYRE__BLOCK_OVERHEAD - 1);
}

static inline size_t gyre__get_class_size(unsigned size_class) {
    return GYRE__BLOCK_OVERHEAD + ((size_t)1 << GYRE__SMALLEST_CLASS_BITS << size_class);
}

/* Returns the usable size of a block that is acquired for `size` bytes. */
static inline size_t gyre__block_round_size(size_t size) {
    unsigned size_class = gyre__get_size_class(size);
    return size_class < GYRE__SIZE_CLASS_COUNT ? gyre__get_class_size(size_class) : size;
}

/* These two bypass the free lists. */
void *gyre__block_allocate(gyre_buffer_pool *pool, size_t size, gyre__object_kind kind);
void gyre__block_free(gyre_buffer_pool *pool, void *block, size_t size);

/* Any thread. `block` must be released to `target` afterwards. The pools have the same allocator.
 */
void gyre__block_transfer(gyre_buffer_pool *source, gyre_buffer_pool *target, void *block,
                          size_t size);

static inline void *gyre__free_list_pop(gyre__free_list *list, [[maybe_unused]] size_t size) {
    gyre__free_block *block = list->top;
    list->top = block->next;
    if (--list->count < list->min_count) list->min_count = list->count;
    void *memory = (char *)block + GYRE__BLOCK_PREFIX;
    GYRE__UNPOISON(memory, gyre__block_round_size(size));
    return memory;
}

static inline void *gyre__block_acquire_as(gyre_buffer_pool *pool, size_t size,
                                           gyre__object_kind kind) {
    unsigned size_class = gyre__get_size_class(size);
    if (GYRE__UNLIKELY(!pool || pool != gyre__current_buffer_pool ||
                       size_class >= GYRE__SIZE_CLASS_COUNT || !pool->classes[size_class].top))
        return gyre__block_allocate(pool, size, kind);
    return gyre__free_list_pop(&pool->classes[size_class], size);
}

static inline void *gyre__block_acquire(gyre_buffer_pool *pool, size_t size) {
    return gyre__block_acquire_as(pool, size, GYRE__OBJECT_BLOCK);
}

/* `size` is the size passed to gyre__block_acquire, or its gyre__block_round_size. */
static inline void gyre__block_release(gyre_buffer_pool *pool, void *memory, size_t size) {
    unsigned size_class = gyre__get_size_class(size);
    if (GYRE__UNLIKELY(!pool || pool != gyre__current_buffer_pool ||
                       size_class >= GYRE__SIZE_CLASS_COUNT ||
                       pool->classes[size_class].count >= pool->classes[size_class].max_count)) {
        gyre__block_free(pool, memory, size);
        return;
    }
    gyre__free_list *list = &pool->classes[size_class];
    gyre__free_block *block = (void *)((char *)memory - GYRE__BLOCK_PREFIX);
    block->next = list->top;
    list->top = block;
    list->count++;
    pool->has_grown = true;
    GYRE__POISON(memory, gyre__block_round_size(size));
}
