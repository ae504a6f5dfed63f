#include "os/file/memory.h"

#include <gyre/services.h>
#include <stdckdint.h>

typedef struct {
    gyre_buffer_pool *pool;
    size_t size;
} block_header;

void *gyre__fs_allocate(gyre_loop *loop, size_t size) {
    if (ckd_add(&size, size, sizeof(block_header))) return nullptr;
    gyre_buffer_pool *pool = gyre_loop_buffers(loop);
    block_header *header = gyre_buffer_pool_allocate(pool, size);
    if (!header) return nullptr;
    *header = (block_header){pool, size};
    return header + 1;
}

void gyre_fs_free_result(void *result) {
    if (!result) return;
    block_header *header = (block_header *)result - 1;
    gyre_buffer_pool_free(header->pool, header, header->size);
}
