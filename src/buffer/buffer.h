/* A buffer is a range of bytes (`data`, `size`) in some storage. The storage follows the header in
 * the same block, is wrapped memory of the caller, or belongs to `parent`. A parent never has a
 * parent: slices and reallocated buffers point directly to the owner of the storage. */
#pragma once

#include "buffer/buffer_pool.h"
#include "util/refcount.h"

struct gyre_buffer {
    uint8_t *data;
    size_t size;
    gyre__refcount refcount;
    gyre_buffer_pool *pool;
    size_t block_size;
    gyre_buffer *parent;
    void (*release)(void *arg); /* set for wrapped memory */
    void *release_arg;
    size_t storage_size;
    uint8_t storage[];
};

static_assert(sizeof(gyre_buffer) + GYRE_BUFFER_HEADROOM == GYRE__BLOCK_OVERHEAD,
              "a power-of-two capacity must fill its block exactly");

static inline bool gyre__buffer_is_shared(const gyre_buffer *buffer) {
    return !gyre__refcount_is_unique(&buffer->refcount);
}

/* Returns the free bytes after the data. `buffer` must have its own storage. */
static inline size_t gyre__buffer_get_tailroom(const gyre_buffer *buffer) {
    return (size_t)(buffer->storage + buffer->storage_size - buffer->data) - buffer->size;
}

/* Empties a buffer from gyre_buffer_new for reuse. Returns false if it is shared or reallocated. */
static inline bool gyre__buffer_recycle(gyre_buffer *buffer) {
    if (gyre__buffer_is_shared(buffer) || buffer->parent) return false;
    buffer->data = buffer->storage + GYRE_BUFFER_HEADROOM;
    buffer->size = 0;
    return true;
}

/* A receive buffer is reused without returning to its pool. These two enclose its delivery to the
 * handlers, so that AddressSanitizer reports a later use of its bytes. Code other than the kernel
 * must call the first before refilling the buffer. */
static inline void gyre__buffer_unpoison([[maybe_unused]] gyre_buffer *buffer) {
    GYRE__UNPOISON(buffer->storage, buffer->storage_size);
}

static inline void gyre__buffer_poison_if_unique([[maybe_unused]] gyre_buffer *buffer) {
#ifdef GYRE__ASAN
    if (!gyre__buffer_is_shared(buffer)) GYRE__POISON(buffer->storage, buffer->storage_size);
#endif
}

/* Returns whether retaining `buffer` would keep far more memory alive than a copy would. */
static inline bool gyre__buffer_should_compact(const gyre_buffer *buffer) {
    const gyre_buffer *owner = buffer->parent ? buffer->parent : buffer;
    return buffer->size < (16 << 10) && 4 * buffer->size + 256 < owner->storage_size;
}
