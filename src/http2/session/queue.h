/* A stream's body bytes, in order. A zeroed queue is empty. */
#pragma once

#include <gyre/message.h>

/* Up to this size a copy costs less than a reference. */
static constexpr size_t GYRE__HTTP2_MAX_COPY_SIZE = 2048;

typedef struct gyre__http2_chunk {
    struct gyre__http2_chunk *next;
    gyre_message message; /* a buffer or a file region; zeroed if the bytes are in `storage` */
    const uint8_t *bytes; /* the first that is not consumed; null for a file region */
    uint64_t size;
    size_t capacity;
    uint8_t storage[];
} gyre__http2_chunk;

typedef struct {
    gyre__http2_chunk *first, *last;
    uint64_t size;
    int64_t counted_size; /* a file region counts as its gyre_message_size */
} gyre__http2_queue;

/* These return 0 or -ENOMEM, after which the queue may have some of the bytes. */

/* Copies `bytes`. `is_last` means that no room is needed for more. */
[[nodiscard]] int gyre__http2_queue_copy(gyre__http2_queue *self, gyre_buffer_pool *pool,
                                         const uint8_t *bytes, size_t size, bool is_last);

/* As gyre__http2_queue_copy, but every chunk is a buffer. */
[[nodiscard]] int gyre__http2_queue_copy_to_buffers(gyre__http2_queue *self, gyre_buffer_pool *pool,
                                                    const uint8_t *bytes, size_t size);

/* Takes a buffer or a file region, also on failure. */
[[nodiscard]] int gyre__http2_queue_add(gyre__http2_queue *self, gyre_buffer_pool *pool,
                                        gyre_message message);

/* If the first chunk is a file region, reads its first part into a chunk before it.
 * Returns 0 or an error of gyre_file_region_read. */
[[nodiscard]] int gyre__http2_queue_load(gyre__http2_queue *self, gyre_buffer_pool *pool);

/* Returns how many bytes precede the first file region, or `limit` if that is less. */
size_t gyre__http2_queue_get_loaded_size(const gyre__http2_queue *self, size_t limit);

/* Removes `size` bytes, all of which are in the first chunk and in memory. */
void gyre__http2_queue_consume(gyre__http2_queue *self, gyre_buffer_pool *pool, size_t size);

void gyre__http2_queue_clear(gyre__http2_queue *self, gyre_buffer_pool *pool);
