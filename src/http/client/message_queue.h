/* A queue of owned messages. A zeroed queue is empty. */
#pragma once

#include <errno.h>
#include <gyre/message.h>

typedef struct gyre__http_queued_message {
    struct gyre__http_queued_message *next;
    gyre_message message;
    uint64_t size;
} gyre__http_queued_message;

typedef struct {
    gyre__http_queued_message *first, *last;
} gyre__http_message_queue;

/* Takes ownership of `message`, also on failure. Returns -ENOMEM if its data is NULL. */
static inline int gyre__http_push_message(gyre__http_message_queue *queue, gyre_buffer_pool *pool,
                                          gyre_message message, uint64_t size) {
    gyre__http_queued_message *entry =
        message.data ? gyre_buffer_pool_allocate(pool, sizeof *entry) : nullptr;
    if (!entry) {
        gyre_message_destroy(message);
        return -ENOMEM;
    }
    *entry = (gyre__http_queued_message){.message = message, .size = size};
    *(queue->first ? &queue->last->next : &queue->first) = entry;
    queue->last = entry;
    return 0;
}

/* `queue` must not be empty. The caller owns the message. */
static inline gyre__http_queued_message gyre__http_pop_message(gyre__http_message_queue *queue,
                                                               gyre_buffer_pool *pool) {
    const gyre__http_queued_message entry = *queue->first;
    gyre_buffer_pool_free(pool, queue->first, sizeof entry);
    queue->first = entry.next;
    return entry;
}

static inline void gyre__http_clear_messages(gyre__http_message_queue *queue,
                                             gyre_buffer_pool *pool) {
    while (queue->first) gyre_message_destroy(gyre__http_pop_message(queue, pool).message);
}
