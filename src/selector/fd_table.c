#include "selector/fd_table.h"

#include "base/allocator.h"
#include <string.h>

enum { MIN_CAPACITY = 64 };

int gyre__fd_table_reserve(gyre__fd_table *table, const gyre_allocator *allocator, int fd) {
    if ((size_t)fd < table->capacity) return 0;
    size_t capacity = MIN_CAPACITY;
    while (capacity <= (size_t)fd) capacity *= 2;
    gyre__io **by_fd = gyre__allocate_zeroed(allocator, capacity * sizeof(gyre__io *));
    if (!by_fd) return -ENOMEM;
    if (table->by_fd) memcpy(by_fd, table->by_fd, table->capacity * sizeof(gyre__io *));
    gyre__fd_table_destroy(table, allocator);
    table->by_fd = by_fd;
    table->capacity = capacity;
    return 0;
}

void gyre__fd_table_insert(gyre__fd_table *table, gyre__io *io) {
    table->count += !table->by_fd[io->fd];
    table->by_fd[io->fd] = io;
}

bool gyre__fd_table_remove(gyre__fd_table *table, const gyre__io *io) {
    if (!gyre__fd_table_contains(table, io)) return false;
    table->by_fd[io->fd] = nullptr;
    table->count--;
    return true;
}

void gyre__fd_table_destroy(gyre__fd_table *table, const gyre_allocator *allocator) {
    gyre__free(allocator, table->by_fd, table->capacity * sizeof(gyre__io *));
}
