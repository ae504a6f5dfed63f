#include "web/files/snapshot.h"

#include "util/math.h"
#include <gyre/memory_budget.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

static constexpr uint64_t MAX_SIZE = 16 << 20;
static constexpr uint64_t MAX_TOTAL_COST = 64 << 20;
/* Limits the number of descriptors. */
static constexpr uint64_t MIN_COST = 1 << 20;

static constexpr uint64_t HUGE_PAGE_SIZE = 2 << 20;
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

/* Of all snapshots. Relaxed: it orders no other data. */
static _Atomic uint64_t total_cost;

/* Returns the size of the huge pages that `size` bytes fill at least by half. */
static uint64_t get_huge_size(uint64_t size) {
    return (size + HUGE_PAGE_SIZE / 2) / HUGE_PAGE_SIZE * HUGE_PAGE_SIZE;
}

static uint64_t get_memory_size(uint64_t size) {
    return GYRE__MAX(size, get_huge_size(size));
}

/* Each page costs sendfile a lookup and a fragment. After a failure the pages are small. */
static void allocate_huge_pages(int fd, uint64_t size) {
    if (!size || ftruncate(fd, (off_t)size)) return;
    /* The kernel collapses only an aligned mapping, and no range that is empty. */
    for (uint64_t offset = 0; offset < size; offset += HUGE_PAGE_SIZE)
        if (pwrite(fd, "", 1, (off_t)offset) != 1) return;
    char *area =
        mmap(nullptr, size + HUGE_PAGE_SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED) return;
    char *start = area + -(uintptr_t)area % HUGE_PAGE_SIZE;
    if (mmap(start, size, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED)
        madvise(start, size, MADV_COLLAPSE);
    munmap(area, size + HUGE_PAGE_SIZE);
}

static uint64_t get_cost(uint64_t size) {
    return GYRE__MAX(size, MIN_COST);
}

static bool fits_limits(uint64_t size, uint64_t other_cost) {
    gyre_memory_budget_stats budget;
    gyre_memory_budget_get_stats(&budget);
    struct rlimit file_size; /* A write beyond it raises SIGXFSZ. */
    return size <= MAX_SIZE &&
           other_cost + get_cost(size) <= GYRE__MIN(MAX_TOTAL_COST, budget.limit_bytes / 8) &&
           budget.used_bytes < budget.limit_bytes / 2 && !getrlimit(RLIMIT_FSIZE, &file_size) &&
           size <= file_size.rlim_cur;
}

bool gyre__web_has_snapshot_capacity(uint64_t size) {
    return fits_limits(get_memory_size(size),
                       atomic_load_explicit(&total_cost, memory_order_relaxed));
}

gyre__web_snapshot *gyre__web_snapshot_new(uint64_t size) {
    gyre__web_snapshot *self = size <= MAX_SIZE ? malloc(sizeof *self) : nullptr;
    if (!self) return nullptr;
    size = get_memory_size(size);
    uint64_t other_cost =
        atomic_fetch_add_explicit(&total_cost, get_cost(size), memory_order_relaxed);
    self->size = size;
    self->digest = 0;
    self->fd = fits_limits(size, other_cost) ? memfd_create("gyre-snapshot", MFD_CLOEXEC) : -1;
    gyre__refcount_init(&self->ref_count, 1);
    gyre_memory_budget_count_shared((int64_t)size);
    if (self->fd >= 0) {
        allocate_huge_pages(self->fd, get_huge_size(size));
        return self;
    }
    gyre__web_snapshot_release(self);
    return nullptr;
}

void gyre__web_snapshot_release(gyre__web_snapshot *snapshot) {
    if (!gyre__refcount_decrement(&snapshot->ref_count)) return;
    if (snapshot->fd >= 0) close(snapshot->fd);
    gyre_memory_budget_count_shared(-(int64_t)snapshot->size);
    atomic_fetch_sub_explicit(&total_cost, get_cost(snapshot->size), memory_order_relaxed);
    free(snapshot);
}
