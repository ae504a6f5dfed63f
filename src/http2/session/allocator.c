/* If nghttp2 1.52 cannot grow its priority queue, it frees a DATA item that a stream still points
 * to, and frees it again with the session. Only that queue and one buffer use realloc. So after a
 * failed realloc the session fails, and freed blocks are only listed until it is deleted. */
#include "http2/session/allocator.h"

#include "util/compiler.h"
#include "util/math.h"
#include <stdckdint.h>
#include <string.h>

typedef struct gyre__http2_block {
    size_t size; /* a pool needs the size of what it frees */
    union {
        struct gyre__http2_block *next; /* once it is listed */
        char first_byte;
    };
} memory_block;

static constexpr size_t HEADER_SIZE = offsetof(memory_block, first_byte);

/* A bit of `size`. */
static constexpr size_t IS_LISTED = ~(SIZE_MAX >> 1);

static void *allocate_memory(size_t size, void *arg) {
    const gyre__http2_session *session = arg;
    if (ckd_add(&size, GYRE__MAX(size, sizeof(memory_block *)), HEADER_SIZE)) return nullptr;
    memory_block *block = gyre_buffer_pool_allocate(session->pool, size);
    if (!block) return nullptr;
    block->size = size;
    return (char *)block + HEADER_SIZE;
}

static void free_memory(void *memory, void *arg) {
    gyre__http2_session *session = arg;
    if (!memory) return;
    memory_block *block = GYRE__CONTAINER(memory, memory_block, first_byte);
    if (GYRE__LIKELY(!session->delays_frees)) {
        gyre_buffer_pool_free(session->pool, block, block->size);
    } else if (!(block->size & IS_LISTED)) {
        block->size |= IS_LISTED;
        block->next = session->freed_blocks;
        session->freed_blocks = block;
    }
}

static void *allocate_zeroed(size_t count, size_t size, void *session) {
    void *memory = ckd_mul(&size, size, count) ? nullptr : allocate_memory(size, session);
    return memory ? memset(memory, 0, size) : nullptr;
}

static void *reallocate_memory(void *memory, size_t size, void *arg) {
    gyre__http2_session *session = arg;
    void *moved = allocate_memory(size, session);
    if (!moved) {
        session->delays_frees = true;
        gyre__http2_session_fail(session, -ENOMEM);
    } else if (memory) {
        size_t old_size = GYRE__CONTAINER(memory, memory_block, first_byte)->size - HEADER_SIZE;
        memcpy(moved, memory, GYRE__MIN(size, old_size));
        free_memory(memory, session);
    }
    return moved;
}

nghttp2_mem gyre__http2_get_allocator(gyre__http2_session *session) {
    return (nghttp2_mem){session, allocate_memory, free_memory, allocate_zeroed, reallocate_memory};
}

void gyre__http2_delete_nghttp2(gyre__http2_session *session) {
    nghttp2_session_del(session->nghttp2);
    session->nghttp2 = nullptr;
    for (memory_block *block; (block = session->freed_blocks);) {
        session->freed_blocks = block->next;
        gyre_buffer_pool_free(session->pool, block, block->size & ~IS_LISTED);
    }
}
