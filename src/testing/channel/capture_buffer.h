/* Accumulates bytes until a test takes them. It uses the C library's heap, so that a test's
 * allocator sees only the allocations of the code under test. */
#pragma once

#include <gyre/buffer.h>

/* A zeroed capture buffer is empty. */
typedef struct {
    gyre_buffer *pending, *taken;
} gyre__capture_buffer;

/* Returns the buffer to append to, or null if allocation fails. */
static inline gyre_buffer *gyre__capture_buffer_get_pending(gyre__capture_buffer *capture) {
    if (!capture->pending) capture->pending = gyre_buffer_new(nullptr, 0);
    return capture->pending;
}

/* Returns the bytes appended since the previous call, null-terminated and valid until the next
 * call. Returns "" if allocation fails. `size` may be null. */
static inline const char *gyre__capture_buffer_take(gyre__capture_buffer *capture, size_t *size) {
    if (size) *size = 0;
    if (gyre_buffer_append(capture->pending, "", 1)) return "";
    gyre_buffer_release(capture->taken);
    *capture = (gyre__capture_buffer){.taken = capture->pending};
    if (size) *size = gyre_buffer_size(capture->taken) - 1;
    return (const char *)gyre_buffer_data(capture->taken);
}

static inline void gyre__capture_buffer_clear(gyre__capture_buffer *capture) {
    gyre_buffer_release(capture->pending);
    gyre_buffer_release(capture->taken);
}
