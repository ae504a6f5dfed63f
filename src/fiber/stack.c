/* The process's stack allocator. `lock` guards everything here.
 *
 * Stacks are carved from slabs, because unmapping single stacks would split the address space into
 * more mappings than vm.max_map_count allows. Each slot of a slab has a guard, the stack and one
 * more page. That page lets the tops lie at different offsets and makes the slot's page count odd,
 * so that the tops do not compete for the same sets of the cache and the TLB. */
#include "fiber/stack.h"

#include "context/context.h"
#include "util/list.h"
#include <gyre/services.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102 /* Linux 6.13 */
#endif

enum {
    /* GCC's stack probes on aarch64 assume this much. It is a multiple of every page size. */
    GUARD_SIZE = 64 << 10,
    MAX_SLAB_STACK_COUNT = 32,
    TOP_OFFSET_STEP = 64,
    SLAB_STACK_BYTES = 32 << 20,
    /* Empty slabs stay mapped up to this size, which costs 1 MiB of page tables. Otherwise each
     * burst of spawns from another thread would map slabs and install guards again. */
    MAX_EMPTY_SLAB_BYTES = 512 << 20,
    MAX_STACK_COUNT = 1 << 22,
};

typedef struct gyre__stack_slab {
    gyre__list link; /* in `available_slabs` unless every stack is in use */
    char *memory;
    size_t slot_size;
    unsigned capacity, guarded_count, used_count;
    gyre__stack *free_stacks;
    gyre__stack stacks[];
} stack_slab;

static pthread_mutex_t lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
static gyre__list available_slabs[GYRE__STACK_CLASS_COUNT];
static size_t used_stack_count, empty_slab_bytes;
static bool has_verified_guard;

static void lock_allocator() {
    pthread_mutex_lock(&lock);
}

static void unlock_allocator() {
    pthread_mutex_unlock(&lock);
}

static void init_allocator() {
    for (size_t i = 0; i < GYRE__STACK_CLASS_COUNT; i++) gyre__list_init(&available_slabs[i]);
    /* A forked child may create loops of its own, so it must not inherit a held lock. */
    (void)pthread_atfork(lock_allocator, unlock_allocator, unlock_allocator);
}

static char *get_guard(const gyre__stack *stack) {
    return stack->slab->memory + (size_t)(stack - stack->slab->stacks) * stack->slab->slot_size;
}

char *gyre__stack_get_bottom(const gyre__stack *stack) {
    return get_guard(stack) + GUARD_SIZE;
}

bool gyre__stack_guard_contains(const gyre__stack *stack, const void *address) {
    return (uintptr_t)address - (uintptr_t)get_guard(stack) < GUARD_SIZE;
}

static size_t get_slab_size(const stack_slab *slab) {
    return slab->capacity * slab->slot_size;
}

static stack_slab *create_slab(unsigned size_class) {
    size_t stack_size = gyre__get_stack_class_size(size_class);
    size_t slot_size = GUARD_SIZE + stack_size + (size_t)sysconf(_SC_PAGESIZE);
    size_t capacity = GYRE__MAX(SLAB_STACK_BYTES / stack_size, 1U);
    capacity = GYRE__MIN(capacity, (size_t)MAX_SLAB_STACK_COUNT);
    char *memory = mmap(nullptr, capacity * slot_size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED) return nullptr;
    /* MAP_STACK implies this only from Linux 6.7 on. */
    (void)madvise(memory, capacity * slot_size, MADV_NOHUGEPAGE);
    stack_slab *slab = malloc(sizeof *slab + capacity * sizeof *slab->stacks);
    if (!slab) {
        munmap(memory, capacity * slot_size);
        return nullptr;
    }
    *slab = (stack_slab){.memory = memory, .slot_size = slot_size, .capacity = (unsigned)capacity};
    gyre__list_append(&available_slabs[size_class], &slab->link);
    empty_slab_bytes += get_slab_size(slab);
    return slab;
}

static void free_slab(stack_slab *slab) {
    for (const gyre__stack *stack = slab->free_stacks; stack; stack = stack->next)
        gyre__context_unregister_stack(stack->identifier, gyre__stack_get_bottom(stack),
                                       slab->slot_size - GUARD_SIZE);
    munmap(slab->memory, get_slab_size(slab));
    free(slab);
}

/* MADV_GUARD_INSTALL needs no mapping of its own, whereas mprotect needs two for each stack. */
static bool install_guard(char *guard) {
    if (madvise(guard, GUARD_SIZE, MADV_GUARD_INSTALL) == 0) {
        /* QEMU's user mode reports success for advice that it ignores. */
        has_verified_guard = has_verified_guard ||
                             (madvise(guard, GUARD_SIZE, MADV_POPULATE_READ) && errno == EFAULT);
        if (has_verified_guard) return true;
    }
    return mprotect(guard, GUARD_SIZE, PROT_NONE) == 0;
}

static bool add_free_stack(stack_slab *slab, unsigned size_class) {
    unsigned index = slab->guarded_count;
    gyre__stack *stack = &slab->stacks[index];
    *stack = (gyre__stack){.slab = slab, .size_class = (unsigned char)size_class};
    if (!install_guard(get_guard(stack))) return false;
    stack->top = get_guard(stack) + slab->slot_size - (size_t)index * TOP_OFFSET_STEP;
    stack->identifier =
        gyre__context_register_stack(gyre__stack_get_bottom(stack), slab->slot_size - GUARD_SIZE);
    slab->guarded_count++;
    slab->free_stacks = stack;
    return true;
}

/* Returns NULL on success, and otherwise the cause. */
static const char *take_stack(unsigned size_class, gyre__stack **stack) {
    if (used_stack_count == MAX_STACK_COUNT) return "this is the limit for a process";
    gyre__list *slabs = &available_slabs[size_class];
    if (gyre__list_is_empty(slabs) && !create_slab(size_class))
        return "mapping more failed; check vm.max_map_count, RLIMIT_AS and vm.overcommit_memory";
    stack_slab *slab = GYRE__CONTAINER(slabs->next, stack_slab, link);
    if (!slab->free_stacks && !add_free_stack(slab, size_class))
        return "no guard can be installed; raise vm.max_map_count, or use Linux 6.13 or later";
    *stack = slab->free_stacks;
    slab->free_stacks = (*stack)->next;
    if (!slab->used_count) empty_slab_bytes -= get_slab_size(slab);
    if (++slab->used_count == slab->capacity) gyre__list_remove(&slab->link);
    used_stack_count++;
    return nullptr;
}

gyre__stack *gyre__stack_allocate(gyre_loop *loop, unsigned size_class) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_allocator);
    gyre__stack *stack = nullptr;
    lock_allocator();
    const char *cause = take_stack(size_class, &stack);
    size_t count = used_stack_count;
    unlock_allocator();
    if (cause)
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR,
                              "cannot spawn a fiber with %zu stacks in use: %s", count, cause);
    return stack;
}

void gyre__stack_free(gyre__stack *stack, bool is_dirty) {
    stack_slab *slab = stack->slab;
    if (is_dirty)
        (void)madvise(gyre__stack_get_bottom(stack), slab->slot_size - GUARD_SIZE, MADV_DONTNEED);
    gyre__list *slabs = &available_slabs[stack->size_class];
    lock_allocator();
    used_stack_count--;
    stack->next = slab->free_stacks;
    slab->free_stacks = stack;
    if (slab->used_count-- == slab->capacity) gyre__list_append(slabs, &slab->link);
    bool should_unmap =
        !slab->used_count && empty_slab_bytes + get_slab_size(slab) > MAX_EMPTY_SLAB_BYTES;
    if (should_unmap)
        gyre__list_remove(&slab->link);
    else if (!slab->used_count)
        empty_slab_bytes += get_slab_size(slab);
    unlock_allocator();
    if (should_unmap) free_slab(slab);
}
