/* Functions that modify a buffer. They require that the caller has the only reference. */
#include "buffer/buffer.h"

#include "util/math.h"
#include <string.h>

enum { MAX_VARINT_SIZE = 10 };

static int check_writable(const gyre_buffer *buffer) {
    if (!buffer) return -ENOMEM;
    return gyre__buffer_is_shared(buffer) ? -EBUSY : 0;
}

/* Returns the buffer that owns the storage, or null if the storage is shared or wrapped. */
static const gyre_buffer *get_writable_storage(const gyre_buffer *buffer) {
    const gyre_buffer *owner = buffer->parent ? buffer->parent : buffer;
    return owner->storage_size && !gyre__buffer_is_shared(owner) ? owner : nullptr;
}

static size_t get_headroom(const gyre_buffer *buffer, const gyre_buffer *owner) {
    return owner ? (size_t)(buffer->data - owner->storage) : 0;
}

static size_t get_tailroom(const gyre_buffer *buffer, const gyre_buffer *owner) {
    return owner ? owner->storage_size - get_headroom(buffer, owner) - buffer->size : 0;
}

/* Returns the new free capacity at one end of a buffer of `size` bytes. The end that must grow gets
 * at least `size`, and the other keeps at most `size`, so any series of additions takes linear
 * time. */
static size_t compute_capacity(size_t required_size, size_t old_capacity, size_t size) {
    return required_size ? GYRE__MAX(required_size, size) : GYRE__MIN(old_capacity, size);
}

/* Moves the bytes to new storage with at least `headroom` and `tailroom` free bytes. */
static GYRE__SLOW_PATH int reallocate_storage(gyre_buffer *buffer, size_t headroom,
                                              size_t tailroom) {
    const size_t limit = PTRDIFF_MAX / 4;
    if (headroom > limit || tailroom > limit || buffer->size > limit) return -ENOMEM;
    const gyre_buffer *owner = get_writable_storage(buffer);
    size_t old_headroom = get_headroom(buffer, owner);
    /* gyre_buffer_new adds GYRE_BUFFER_HEADROOM again. */
    old_headroom -= GYRE__MIN(old_headroom, GYRE_BUFFER_HEADROOM);
    headroom = compute_capacity(headroom, old_headroom, buffer->size);
    tailroom = compute_capacity(tailroom, get_tailroom(buffer, owner), buffer->size);
    gyre_buffer *storage = gyre_buffer_new(buffer->pool, headroom + buffer->size + tailroom);
    if (!storage) return -ENOMEM;
    buffer->data = memcpy(storage->data + headroom, buffer->data, buffer->size);
    gyre_buffer_release(buffer->parent);
    buffer->parent = storage;
    return 0;
}

static inline int ensure_capacity(gyre_buffer *buffer, size_t headroom, size_t tailroom) {
    int error = check_writable(buffer);
    if (error) return error;
    const gyre_buffer *owner = get_writable_storage(buffer);
    if (owner && headroom <= get_headroom(buffer, owner) && tailroom <= get_tailroom(buffer, owner))
        return 0;
    return reallocate_storage(buffer, headroom, tailroom);
}

uint8_t *gyre_buffer_edit(gyre_buffer *buffer) {
    return !check_writable(buffer) && get_writable_storage(buffer) ? buffer->data : nullptr;
}

size_t gyre_buffer_room(const gyre_buffer *buffer) {
    return check_writable(buffer) ? 0 : get_tailroom(buffer, get_writable_storage(buffer));
}

static inline int extend_buffer(gyre_buffer *buffer, size_t size, uint8_t **added) {
    int error = ensure_capacity(buffer, 0, size);
    if (error) return error;
    *added = buffer->data + buffer->size;
    buffer->size += size;
    return 0;
}

int gyre_buffer_extend(gyre_buffer *buffer, size_t size, uint8_t **added) {
    return extend_buffer(buffer, size, added);
}

int gyre_buffer_narrow(gyre_buffer *buffer, size_t offset, size_t size) {
    int error = check_writable(buffer);
    if (error) return error;
    if (offset > buffer->size || size > buffer->size - offset) return -ERANGE;
    buffer->data += offset;
    buffer->size = size;
    return 0;
}

int gyre_buffer_append(gyre_buffer *buffer, const void *bytes, size_t size) {
    uint8_t *added = nullptr;
    if (!size) return check_writable(buffer);
    int error = extend_buffer(buffer, size, &added);
    if (!error) memcpy(added, bytes, size);
    return error;
}

int gyre_buffer_prepend(gyre_buffer *buffer, const void *bytes, size_t size) {
    if (!size) return check_writable(buffer);
    int error = ensure_capacity(buffer, size, 0);
    if (error) return error;
    buffer->data = memcpy(buffer->data - size, bytes, size);
    buffer->size += size;
    return 0;
}

static int encode_uint(uint8_t bytes[8], uint64_t value, size_t width, gyre_byte_order order) {
    if (width < 1 || width > 8) return -EINVAL;
    if (width < 8 && value >> 8 * width) return -ERANGE;
    for (size_t i = 0; i < width; i++)
        bytes[order == GYRE_LITTLE_ENDIAN ? i : width - 1 - i] = (uint8_t)(value >> 8 * i);
    return 0;
}

int gyre_buffer_append_uint(gyre_buffer *buffer, uint64_t value, size_t width,
                            gyre_byte_order order) {
    uint8_t bytes[8];
    int error = encode_uint(bytes, value, width, order);
    return error ? error : gyre_buffer_append(buffer, bytes, width);
}

int gyre_buffer_prepend_uint(gyre_buffer *buffer, uint64_t value, size_t width,
                             gyre_byte_order order) {
    uint8_t bytes[8];
    int error = encode_uint(bytes, value, width, order);
    return error ? error : gyre_buffer_prepend(buffer, bytes, width);
}

static size_t encode_varint(uint8_t bytes[MAX_VARINT_SIZE], uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7) bytes[size++] = (uint8_t)(value | 0x80);
    bytes[size] = (uint8_t)value;
    return size + 1;
}

int gyre_buffer_append_varint(gyre_buffer *buffer, uint64_t value) {
    uint8_t bytes[MAX_VARINT_SIZE];
    return gyre_buffer_append(buffer, bytes, encode_varint(bytes, value));
}

int gyre_buffer_prepend_varint(gyre_buffer *buffer, uint64_t value) {
    uint8_t bytes[MAX_VARINT_SIZE];
    return gyre_buffer_prepend(buffer, bytes, encode_varint(bytes, value));
}
