/* A selector's operations, indexed by descriptor. A zeroed table is empty.
 *
 * The kernel is given a key, made of the descriptor and a generation number, and never a pointer.
 * The kernel can keep reporting an operation that was cancelled, or a file whose descriptor was
 * closed or reused. The generation of such an event no longer matches. */
#pragma once

#include "selector/selector.h"

typedef struct {
    gyre__io **by_fd;
    size_t capacity, count;
} gyre__fd_table;

static inline uint64_t gyre__io_get_key(const gyre__io *io) {
    return (uint64_t)io->generation << 32 | (uint32_t)io->fd;
}

static inline gyre__io *gyre__fd_table_find(const gyre__fd_table *table, uint64_t key) {
    uint32_t fd = (uint32_t)key;
    gyre__io *io = fd < table->capacity ? table->by_fd[fd] : nullptr;
    return io && io->generation == key >> 32 ? io : nullptr;
}

static inline bool gyre__fd_table_contains(const gyre__fd_table *table, const gyre__io *io) {
    return (size_t)io->fd < table->capacity && table->by_fd[io->fd] == io;
}

/* Grows the table to include `fd`. Returns 0 or -ENOMEM. */
int gyre__fd_table_reserve(gyre__fd_table *table, const gyre_allocator *allocator, int fd);

/* Requires gyre__fd_table_reserve. Replaces any operation with the same `fd`, whose descriptor must
 * have been closed without a cancel. */
void gyre__fd_table_insert(gyre__fd_table *table, gyre__io *io);

/* Returns whether `io` was in the table. */
bool gyre__fd_table_remove(gyre__fd_table *table, const gyre__io *io);

void gyre__fd_table_destroy(gyre__fd_table *table, const gyre_allocator *allocator);
