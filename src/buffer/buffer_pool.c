#include "buffer/buffer_pool.h"

#include "base/allocator.h"
#include "buffer/memory_budget.h"
#include "util/math.h"

/* Each size class retains this much when trimmed. */
enum { RETAINED_BYTES = 16 << 10, RETAINED_BLOCK_COUNT = 2 };

/* Returning 100 MiB to the kernel takes over 10 ms. So after a burst, large blocks are discarded
 * as they are freed, and cached ones in steps, which leaves little for the heap's trim. */
enum { LARGE_BLOCK_SIZE = 16 << 10, BURST_BYTES = 32 << 20, TRIM_STEP_BYTES = 4 << 20 };

GYRE__THREAD_LOCAL gyre_buffer_pool *gyre__current_buffer_pool;

static gyre__leak_tracker *get_leak_tracker(gyre_buffer_pool *pool) {
    static gyre__leak_tracker heap_tracker;
    return pool ? &pool->leak_tracker : &heap_tracker;
}

static void release_pool_references(gyre_buffer_pool *pool, size_t count) {
    /* Acquire-release: every thread's accesses happen before the pool is freed. */
    if (atomic_fetch_sub_explicit(&pool->ref_count, count, memory_order_acq_rel) > count) return;
    gyre__leak_tracker_destroy(&pool->leak_tracker);
    gyre__free(&pool->leak_tracker.allocator, pool, sizeof *pool);
}

gyre_buffer_pool *gyre__buffer_pool_new(const gyre_allocator *allocator, bool track_leaks) {
    gyre_buffer_pool *pool = gyre__allocate_zeroed(allocator, sizeof *pool);
    if (!pool) return nullptr;
    gyre__leak_tracker_init(&pool->leak_tracker, allocator, track_leaks);
    atomic_init(&pool->ref_count, 1);
    return pool;
}

size_t gyre__buffer_pool_get_bytes(const gyre_buffer_pool *pool) {
    /* Relaxed: a statistic. */
    return atomic_load_explicit(&pool->ref_count, memory_order_relaxed) - 1;
}

void gyre__buffer_pool_reset_peak_bytes(gyre_buffer_pool *pool) {
    atomic_store_explicit(&pool->peak_bytes, gyre__buffer_pool_get_bytes(pool),
                          memory_order_relaxed);
}

void *gyre__block_allocate(gyre_buffer_pool *pool, size_t size, gyre__object_kind kind) {
    size = gyre__block_round_size(size);
    char *block =
        gyre__leak_tracker_allocate(get_leak_tracker(pool), kind, GYRE__BLOCK_PREFIX + size);
    if (!block) return nullptr;
    gyre__memory_budget_count_allocated((int64_t)size);
    /* Relaxed: the caller's loop or block keeps the pool valid. */
    if (pool) {
        size_t bytes =
            atomic_fetch_add_explicit(&pool->ref_count, size, memory_order_relaxed) - 1 + size;
        if (bytes > gyre__buffer_pool_get_peak_bytes(pool))
            atomic_store_explicit(&pool->peak_bytes, bytes, memory_order_relaxed);
    }
    if (pool && pool == gyre__current_buffer_pool &&
        gyre__get_size_class(size) < GYRE__SIZE_CLASS_COUNT) {
        gyre__free_list *list = &pool->classes[gyre__get_size_class(size)];
        /* The minimum excludes blocks that other threads have freed in the meantime. */
        list->max_count = GYRE__MIN(list->max_count + 1, gyre__buffer_pool_get_bytes(pool) / size);
    }
    return block + GYRE__BLOCK_PREFIX;
}

static bool is_after_burst(const gyre_buffer_pool *pool) {
    return gyre__buffer_pool_get_peak_bytes(pool) >=
               gyre__buffer_pool_get_bytes(pool) + BURST_BYTES &&
           gyre__allocator_uses_malloc(&pool->leak_tracker.allocator);
}

void gyre__block_free(gyre_buffer_pool *pool, void *block, size_t size) {
    size = gyre__block_round_size(size);
    GYRE__UNPOISON(block, size); /* The caller's allocator may reuse the memory. */
    if (size >= LARGE_BLOCK_SIZE && pool && is_after_burst(pool)) gyre__heap_discard(block, size);
    gyre__leak_tracker_free(get_leak_tracker(pool), (char *)block - GYRE__BLOCK_PREFIX,
                            GYRE__BLOCK_PREFIX + size);
    gyre__memory_budget_count_allocated(-(int64_t)size);
    if (pool) release_pool_references(pool, size);
}

void gyre__block_transfer(gyre_buffer_pool *source, gyre_buffer_pool *target, void *block,
                          size_t size) {
    size = gyre__block_round_size(size);
    gyre__leak_tracker_transfer(&source->leak_tracker, &target->leak_tracker,
                                (char *)block - GYRE__BLOCK_PREFIX);
    /* Relaxed: the caller's reference to the loop keeps `target` valid. */
    atomic_fetch_add_explicit(&target->ref_count, size, memory_order_relaxed);
    release_pool_references(source, size);
}

void *gyre_buffer_pool_allocate(gyre_buffer_pool *pool, size_t size) {
    return size <= PTRDIFF_MAX ? gyre__block_acquire(pool, size) : nullptr;
}

void gyre_buffer_pool_free(gyre_buffer_pool *pool, void *memory, size_t size) {
    if (memory) gyre__block_release(pool, memory, size);
}

static size_t get_retained_count(unsigned size_class) {
    return RETAINED_BLOCK_COUNT + RETAINED_BYTES / gyre__get_class_size(size_class);
}

static void shrink_free_list(gyre_buffer_pool *pool, unsigned size_class, size_t count) {
    gyre__free_list *list = &pool->classes[size_class];
    size_t size = gyre__get_class_size(size_class);
    if (list->count > count) list->max_count = count;
    while (list->count > count) gyre__block_free(pool, gyre__free_list_pop(list, size), size);
    list->min_count = list->count;
}

bool gyre__buffer_pool_has_excess(gyre_buffer_pool *pool) {
    for (unsigned i = 0; pool->has_grown && i < GYRE__SIZE_CLASS_COUNT; i++)
        if (pool->classes[i].count > RETAINED_BLOCK_COUNT &&
            pool->classes[i].count > get_retained_count(i))
            return true;
    pool->has_grown = false;
    return false;
}

bool gyre__buffer_pool_trim_large_blocks(gyre_buffer_pool *pool, bool is_idle) {
    if (!gyre__allocator_uses_malloc(&pool->leak_tracker.allocator)) return true;
    size_t freed_bytes = 0;
    for (unsigned i = gyre__get_size_class(LARGE_BLOCK_SIZE); i < GYRE__SIZE_CLASS_COUNT; i++) {
        gyre__free_list *list = &pool->classes[i];
        size_t size = gyre__get_class_size(i);
        for (; (is_idle ? list->count : list->min_count) > get_retained_count(i);
             freed_bytes += size) {
            if (freed_bytes >= TRIM_STEP_BYTES) return false;
            if (list->min_count) list->min_count--;
            gyre__block_free(pool, gyre__free_list_pop(list, size), size);
            list->max_count = list->count;
        }
    }
    return true;
}

void gyre__buffer_pool_trim(gyre_buffer_pool *pool, bool is_idle) {
    for (unsigned i = 0; i < GYRE__SIZE_CLASS_COUNT; i++) {
        size_t used_count = is_idle ? 0 : pool->classes[i].count - pool->classes[i].min_count;
        shrink_free_list(pool, i, used_count + get_retained_count(i));
    }
}

void gyre__buffer_pool_clear(gyre_buffer_pool *pool) {
    for (unsigned i = 0; i < GYRE__SIZE_CLASS_COUNT; i++) shrink_free_list(pool, i, 0);
}

void gyre__buffer_pool_release(gyre_buffer_pool *pool) {
    gyre__buffer_pool_clear(pool);
    release_pool_references(pool, 1);
}
