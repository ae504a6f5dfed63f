#include "support/counting_allocator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef union {
    size_t size;
    max_align_t alignment;
} block_header;

/* Relaxed, so that ThreadSanitizer sees no synchronization that malloc lacks. */
static long add_relaxed(atomic_long *counter, long amount) {
    return atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static void *allocate_block(void *context, size_t size) {
    counting_allocator *allocator = context;
    if (atomic_load_explicit(&allocator->fail_all, memory_order_relaxed) ||
        (add_relaxed(&allocator->fail_in, 0) > 0 && add_relaxed(&allocator->fail_in, -1) == 1)) {
        add_relaxed(&allocator->failures, 1);
        return nullptr;
    }
    block_header *block = malloc(sizeof *block + size);
    if (!block) return nullptr;
    block->size = size;
    add_relaxed(&allocator->allocations, 1);
    add_relaxed(&allocator->live_bytes, (long)size);
    /* Exposes reads of uninitialized fields. */
    return memset(block + 1, 0xa5, size);
}

static void free_block(void *context, void *memory, size_t size) {
    block_header *block = (block_header *)memory - 1;
    if (block->size != size) {
        (void)fprintf(stderr, "a block of %zu bytes was freed with size %zu\n", block->size, size);
        abort();
    }
    free(block);
    /* Release, so that a test that has read live_bytes == 0 may free the allocator. */
    atomic_fetch_sub_explicit(&((counting_allocator *)context)->live_bytes, (long)size,
                              memory_order_release);
}

gyre_allocator get_allocator_interface(counting_allocator *allocator) {
    return (gyre_allocator){allocate_block, free_block, allocator};
}
