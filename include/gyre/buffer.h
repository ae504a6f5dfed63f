/** @file
 * Reference-counted byte buffers.
 *
 * Any thread that has a reference may read, slice, retain and release a buffer. Modifying a buffer
 * requires the only reference: while the buffer is retained twice or has a slice, a modification
 * may fail with -EBUSY. A modification is never visible in a slice.
 *
 * Functions that return a buffer return NULL when memory runs out, and the caller releases the
 * result. Functions that modify or write a buffer treat NULL as -ENOMEM, so a message can be built
 * with one check at the end. */
#ifndef GYRE_BUFFER_H
#define GYRE_BUFFER_H

#include <gyre/cursor.h>

/** A reference-counted sequence of bytes; see gyre_buffer_retain. */
typedef struct gyre_buffer gyre_buffer;

/** An allocator for buffers; see gyre_loop_buffers. Any thread may use a pool, but only its loop's
 * thread reuses cached memory. A NULL pool means the C library's heap. */
typedef struct gyre_buffer_pool gyre_buffer_pool;

/** Allocates uninitialized memory from `pool`, or returns NULL. On the pool's loop, sizes up to 64
 * KiB reuse cached blocks. */
GYRE_API void *gyre_buffer_pool_allocate(gyre_buffer_pool *pool, size_t size);

/** Frees memory from gyre_buffer_pool_allocate, given the same `pool` and `size`. Any thread. The
 * pool stays valid while it has allocated memory. NULL is ignored. */
GYRE_API void gyre_buffer_pool_free(gyre_buffer_pool *pool, void *memory, size_t size);

/** A prefix of up to this many bytes can be prepended to a new buffer without a copy. */
#define GYRE_BUFFER_HEADROOM 16

/** Creates an empty buffer that can hold `capacity` bytes before it must grow. */
GYRE_API gyre_buffer *gyre_buffer_new(gyre_buffer_pool *pool, size_t capacity);

/** Creates a buffer with a copy of `bytes`. */
GYRE_API gyre_buffer *gyre_buffer_copy(gyre_buffer_pool *pool, const void *bytes, size_t size);

/** Creates a buffer with printf's output, without a terminating zero. Also NULL if printf fails. */
GYRE_API __attribute__((format(printf, 2, 3))) gyre_buffer *
gyre_buffer_format(gyre_buffer_pool *pool, const char *format, ...);

/** Creates a buffer on the caller's memory, which gyre never modifies. `release`, unless NULL, is
 * called with `arg` when gyre no longer needs the memory: on any thread, and immediately if this
 * function fails. `release` must not call channel functions. */
GYRE_API gyre_buffer *gyre_buffer_wrap(gyre_buffer_pool *pool, const void *bytes, size_t size,
                                       void (*release)(void *arg), void *arg);

/** Creates a buffer that shares a range of `buffer`. Also NULL if the range is out of bounds. */
GYRE_API gyre_buffer *gyre_buffer_slice(gyre_buffer *buffer, size_t offset, size_t size);

/** Releases `slice`, which may be NULL, and returns a new slice as gyre_buffer_slice does. If the
 * caller has the only reference to `slice`, it is reused, so this is the fast way to pass on
 * consecutive parts of `buffer`. */
GYRE_API gyre_buffer *gyre_buffer_reslice(gyre_buffer *slice, gyre_buffer *buffer, size_t offset,
                                          size_t size);

/** Takes another reference. Returns `buffer`. */
GYRE_API gyre_buffer *gyre_buffer_retain(gyre_buffer *buffer);

/** Returns a reference for long-term use. As gyre_buffer_retain, but a few bytes in a large block,
 * such as a short read, are copied so that the block can be freed. */
GYRE_API gyre_buffer *gyre_buffer_keep(gyre_buffer *buffer);

/** Releases a reference, on any thread. NULL is ignored. */
GYRE_API void gyre_buffer_release(gyre_buffer *buffer);

/** These return the bytes, which stay valid until the buffer is modified or released. */
GYRE_API const uint8_t *gyre_buffer_data(const gyre_buffer *buffer);
GYRE_API size_t gyre_buffer_size(const gyre_buffer *buffer);

/** Returns a cursor on all of the bytes. */
GYRE_API gyre_cursor gyre_buffer_cursor(const gyre_buffer *buffer);

/** Returns the bytes for modification in place, or NULL if they are shared or wrapped. */
GYRE_API uint8_t *gyre_buffer_edit(gyre_buffer *buffer);

/** Returns how many bytes can be appended without reallocation, or 0 if the bytes are shared or
 * wrapped. */
GYRE_API size_t gyre_buffer_room(const gyre_buffer *buffer);

/** The functions below grow the buffer as needed. `bytes` must not point into `buffer`. Each
 * returns 0, -ENOMEM or -EBUSY, and changes nothing if it fails. */
GYRE_API int gyre_buffer_append(gyre_buffer *buffer, const void *bytes, size_t size);
GYRE_API int gyre_buffer_prepend(gyre_buffer *buffer, const void *bytes, size_t size);

/** Writes an unsigned integer of `width` bytes.
 * @return Also -EINVAL unless `width` is 1 to 8; -ERANGE if the value does not fit. */
GYRE_API int gyre_buffer_append_uint(gyre_buffer *buffer, uint64_t value, size_t width,
                                     gyre_byte_order order);
GYRE_API int gyre_buffer_prepend_uint(gyre_buffer *buffer, uint64_t value, size_t width,
                                      gyre_byte_order order);

/** Writes a varint, as gyre_cursor_varint reads it. */
GYRE_API int gyre_buffer_append_varint(gyre_buffer *buffer, uint64_t value);
GYRE_API int gyre_buffer_prepend_varint(gyre_buffer *buffer, uint64_t value);

/** Appends `size` uninitialized bytes, and stores their address in `*added`. gyre_buffer_narrow
 * removes any that the caller does not fill. */
GYRE_API int gyre_buffer_extend(gyre_buffer *buffer, size_t size, uint8_t **added);

/** Reduces the buffer to part of its bytes, without a copy.
 * @return 0; -ERANGE if the range is out of bounds; -EBUSY. */
GYRE_API int gyre_buffer_narrow(gyre_buffer *buffer, size_t offset, size_t size);

#endif
