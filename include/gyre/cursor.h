/** @file
 * Bounds-checked reading of bytes that the caller owns. Any thread.
 *
 * A read that fails returns 0 or NULL and sets `error`. All later reads also fail, so a parser can
 * read a whole header and check `error` once. */
#ifndef GYRE_CURSOR_H
#define GYRE_CURSOR_H

#include <gyre/error.h>
#include <stddef.h>
#include <stdint.h>

/** The byte order of an integer. Big-endian is network order. */
typedef enum gyre_byte_order { GYRE_BIG_ENDIAN, GYRE_LITTLE_ENDIAN } gyre_byte_order;

/** The unread bytes: `left` bytes, starting at `next`. */
typedef struct gyre_cursor {
    const uint8_t *next;
    size_t left;
    /** 0; GYRE_ETRUNCATED for a read past the end; GYRE_EMALFORMED for a varint above 64 bits;
     * -EINVAL for a `width` outside 1 to 8. */
    int error;
} gyre_cursor;

/** Returns a cursor at the start of `bytes`, which it borrows. */
static inline gyre_cursor gyre_cursor_on(const void *bytes, size_t size) {
    gyre_cursor cursor = {(const uint8_t *)bytes, size, 0};
    return cursor;
}

/** Skips `size` bytes, and returns their address. */
static inline const uint8_t *gyre_cursor_bytes(gyre_cursor *cursor, size_t size) {
    if (!cursor->error && size > cursor->left) cursor->error = GYRE_ETRUNCATED;
    if (cursor->error) return nullptr;
    const uint8_t *bytes = cursor->next;
    if (size) cursor->next += size;
    cursor->left -= size;
    return bytes;
}

/** Reads an unsigned integer of 1 to 8 bytes. */
static inline uint64_t gyre_cursor_uint(gyre_cursor *cursor, size_t width, gyre_byte_order order) {
    if (!cursor->error && (width < 1 || width > 8)) cursor->error = -EINVAL;
    const uint8_t *bytes = gyre_cursor_bytes(cursor, width);
    uint64_t value = 0;
    for (size_t i = 0; bytes && i < width; i++)
        value = value << 8 | bytes[order == GYRE_BIG_ENDIAN ? i : width - 1 - i];
    return value;
}

/** Reads a two's-complement integer of 1 to 8 bytes. */
static inline int64_t gyre_cursor_int(gyre_cursor *cursor, size_t width, gyre_byte_order order) {
    uint64_t value = gyre_cursor_uint(cursor, width, order);
    uint64_t sign = cursor->error ? 0 : UINT64_C(1) << (8 * width - 1);
    return (int64_t)((value ^ sign) - sign);
}

/** Reads an unsigned varint as in Protocol Buffers: seven bits a byte, the lowest first. */
static inline uint64_t gyre_cursor_varint(gyre_cursor *cursor) {
    uint64_t value = 0;
    for (unsigned shift = 0;; shift += 7) {
        const uint8_t *byte = gyre_cursor_bytes(cursor, 1);
        if (byte && shift == 63 && *byte > 1) cursor->error = GYRE_EMALFORMED;
        if (!byte || cursor->error) return 0;
        value |= (uint64_t)(*byte & 0x7f) << shift;
        if (*byte < 0x80) return value;
    }
}

#endif
