/* Creating, slicing and releasing buffers. */
#include "buffer/buffer.h"

#include "buffer/memory_budget.h"
#include "util/formatted_text.h"
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static inline gyre_buffer *allocate_header(gyre_buffer_pool *pool, size_t block_size) {
    gyre_buffer *buffer = gyre__block_acquire_as(pool, block_size, GYRE__OBJECT_BUFFER);
    if (!buffer) return nullptr;
    gyre__refcount_init(&buffer->refcount, 1);
    buffer->pool = pool;
    buffer->block_size = block_size;
    buffer->parent = nullptr;
    buffer->release = nullptr;
    buffer->storage_size = 0;
    return buffer;
}

gyre_buffer *gyre_buffer_new(gyre_buffer_pool *pool, size_t capacity) {
    if (capacity > PTRDIFF_MAX - GYRE__BLOCK_OVERHEAD) return nullptr;
    size_t block_size = gyre__block_round_size(GYRE__BLOCK_OVERHEAD + capacity);
    gyre_buffer *buffer = allocate_header(pool, block_size);
    if (!buffer) return nullptr;
    buffer->storage_size = block_size - sizeof *buffer;
    buffer->data = buffer->storage + GYRE_BUFFER_HEADROOM;
    buffer->size = 0;
    return buffer;
}

gyre_buffer *gyre_buffer_copy(gyre_buffer_pool *pool, const void *bytes, size_t size) {
    gyre_buffer *buffer = gyre_buffer_new(pool, size);
    if (!buffer) return nullptr;
    if (size) memcpy(buffer->data, bytes, size);
    buffer->size = size;
    return buffer;
}

gyre_buffer *gyre_buffer_wrap(gyre_buffer_pool *pool, const void *bytes, size_t size,
                              void (*release)(void *arg), void *arg) {
    gyre_buffer *buffer = allocate_header(pool, sizeof *buffer + sizeof size);
    if (!buffer) {
        if (release) release(arg);
        return nullptr;
    }
    buffer->data = size ? (uint8_t *)bytes : buffer->storage;
    buffer->size = size;
    buffer->release = release;
    buffer->release_arg = arg;
    /* The original `size` is stored after the header, because gyre_buffer_narrow can change
     * `buffer->size`. Memory without a `release` function does not count in the budget. */
    memcpy(buffer->storage, &size, sizeof size);
    if (release) gyre__memory_budget_count_allocated((int64_t)size);
    return buffer;
}

static void release_wrapped_memory(const gyre_buffer *buffer) {
    size_t size = 0;
    memcpy(&size, buffer->storage, sizeof size);
    gyre__memory_budget_count_allocated(-(int64_t)size);
    buffer->release(buffer->release_arg);
}

static inline bool has_range(const gyre_buffer *buffer, size_t offset, size_t size) {
    return buffer && offset <= buffer->size && size <= buffer->size - offset;
}

gyre_buffer *gyre_buffer_slice(gyre_buffer *buffer, size_t offset, size_t size) {
    if (!has_range(buffer, offset, size)) return nullptr;
    gyre_buffer *slice = allocate_header(buffer->pool, sizeof *slice);
    if (!slice) return nullptr;
    slice->data = buffer->data + offset;
    slice->size = size;
    slice->parent = gyre_buffer_retain(buffer->parent ? buffer->parent : buffer);
    return slice;
}

static GYRE__SLOW_PATH gyre_buffer *replace_slice(gyre_buffer *slice, gyre_buffer *buffer,
                                                  size_t offset, size_t size) {
    gyre_buffer *new_slice = gyre_buffer_slice(buffer, offset, size);
    gyre_buffer_release(slice);
    return new_slice;
}

gyre_buffer *gyre_buffer_reslice(gyre_buffer *slice, gyre_buffer *buffer, size_t offset,
                                 size_t size) {
    if (GYRE__UNLIKELY(!slice || !has_range(buffer, offset, size) ||
                       slice->parent != (buffer->parent ? buffer->parent : buffer) ||
                       gyre__buffer_is_shared(slice)))
        return replace_slice(slice, buffer, offset, size);
    slice->data = buffer->data + offset;
    slice->size = size;
    return slice;
}

gyre_buffer *gyre_buffer_retain(gyre_buffer *buffer) {
    gyre__refcount_increment(&buffer->refcount);
    return buffer;
}

gyre_buffer *gyre_buffer_keep(gyre_buffer *buffer) {
    return gyre__buffer_should_compact(buffer)
               ? gyre_buffer_copy(buffer->pool, buffer->data, buffer->size)
               : gyre_buffer_retain(buffer);
}

/* Returns whether the reference was the last. */
static inline bool release_reference(gyre_buffer *buffer) {
    /* The only reference needs no atomic read-modify-write. */
    return !gyre__buffer_is_shared(buffer) || gyre__refcount_decrement(&buffer->refcount);
}

static GYRE__SLOW_PATH void destroy_buffer(gyre_buffer *buffer) {
    do {
        gyre_buffer *parent = buffer->parent;
        if (buffer->release) release_wrapped_memory(buffer);
        gyre__block_release(buffer->pool, buffer, buffer->block_size);
        buffer = parent;
    } while (buffer && release_reference(buffer));
}

void gyre_buffer_release(gyre_buffer *buffer) {
    if (buffer && release_reference(buffer)) destroy_buffer(buffer);
}

const uint8_t *gyre_buffer_data(const gyre_buffer *buffer) {
    return buffer->data;
}

size_t gyre_buffer_size(const gyre_buffer *buffer) {
    return buffer->size;
}

gyre_cursor gyre_buffer_cursor(const gyre_buffer *buffer) {
    return gyre_cursor_on(buffer->data, buffer->size);
}

gyre_buffer *gyre_buffer_format(gyre_buffer_pool *pool, const char *format, ...) {
    gyre__formatted_text text;
    va_list arguments;
    va_start(arguments, format);
    int error = gyre__format_text(&text, pool, format, arguments);
    va_end(arguments);
    if (error) return nullptr;
    gyre_buffer *buffer = gyre_buffer_copy(pool, text.data, text.size);
    gyre__formatted_text_destroy(&text);
    return buffer;
}
