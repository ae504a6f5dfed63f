/* A FIFO queue of bytes on the C library's heap. A zeroed queue is empty. */
#pragma once

#include "testing/sim/state.h"
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *memory;
    size_t start_offset, size, capacity;
} gyre__sim_byte_queue;

static inline const char *gyre__sim_byte_queue_peek(const gyre__sim_byte_queue *queue) {
    return queue->memory + queue->start_offset;
}

static inline void gyre__sim_byte_queue_consume(gyre__sim_byte_queue *queue, size_t size) {
    queue->start_offset += size;
    queue->size -= size;
}

static inline void gyre__sim_byte_queue_append(gyre__sim_byte_queue *queue, const void *data,
                                               size_t size) {
    if (!size) return;
    if (queue->start_offset + queue->size + size > queue->capacity) {
        /* Keeping the capacity at twice the size amortizes the memmove over later appends. */
        if (queue->capacity < 2 * (queue->size + size)) {
            queue->capacity = 2 * (queue->size + size);
            queue->memory = gyre__sim_check_allocation(realloc(queue->memory, queue->capacity));
        }
        memmove(queue->memory, gyre__sim_byte_queue_peek(queue), queue->size);
        queue->start_offset = 0;
    }
    memcpy(queue->memory + queue->start_offset + queue->size, data, size);
    queue->size += size;
}
