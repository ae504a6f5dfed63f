#include "testing/sim/allocator.h"

#include <search.h>
#include <stdlib.h>

/* tsearch trees of block addresses. `leaked_blocks` is never read. It keeps the blocks reachable,
 * so that LeakSanitizer does not report a failed run's leaks again. */
static void *live_blocks, *leaked_blocks;
static size_t live_bytes;

static int compare_addresses(const void *a, const void *b) {
    return ((uintptr_t)a > (uintptr_t)b) - ((uintptr_t)a < (uintptr_t)b);
}

static void *allocate_block(size_t size, bool zeroed) {
    if (gyre__sim_should_inject_fault(GYRE_SIM_NO_MEMORY)) {
        gyre_sim_note("fault: allocating %zu bytes fails", size);
        return nullptr;
    }
    void *memory = gyre__sim.hooks->real->allocate(size, zeroed);
    if (!memory) return nullptr;
    gyre__sim_check_allocation(tsearch(memory, &live_blocks, compare_addresses));
    live_bytes += size;
    return memory;
}

static void free_block(void *memory, size_t size) {
    /* A block that was allocated before the run is not in the tree. */
    if (tdelete(memory, &live_blocks, compare_addresses)) live_bytes -= size;
    gyre__sim.hooks->real->free(memory, size);
}

void gyre__sim_install_allocator(gyre__os_table *system) {
    system->allocate = allocate_block;
    system->free = free_block;
}

static void record_leaked_block(void *memory) {
    tsearch(memory, &leaked_blocks, compare_addresses);
}

size_t gyre__sim_collect_leaked_bytes() {
    size_t leaked_bytes = live_bytes;
    tdestroy(live_blocks, record_leaked_block);
    live_blocks = nullptr;
    live_bytes = 0;
    return leaked_bytes;
}
