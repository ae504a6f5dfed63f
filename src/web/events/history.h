/* The formatted events that a topic keeps, by sequence number. The topic's lock protects it.
 *
 * Consecutive small events are adjacent in one block, so a subscriber gets many of them as a slice,
 * which is one write and no copy. An append writes only bytes that no slice includes yet. */
#pragma once

#include <gyre/buffer.h>

typedef struct {
    gyre_buffer *block; /* retained */
    size_t offset, size;
} gyre__web_history_entry;

/* A zeroed history is empty. It has the events from `begin` up to, but not including, `end`. */
typedef struct {
    gyre__web_history_entry *ring;
    size_t capacity; /* 0 or a power of two */
    uint64_t begin, end;
    size_t memory_size;
} gyre__web_history;

/* Returns the memory that `event` would occupy. */
size_t gyre__web_history_get_cost(const gyre_buffer *event);

/* Copies or retains `event`. Returns 0 or -ENOMEM. */
[[nodiscard]] int gyre__web_history_append(gyre__web_history *history, gyre_buffer *event);

/* Removes the oldest event. The history is not empty. */
void gyre__web_history_remove_first(gyre__web_history *history);

/* Returns one or more consecutive events from `*sequence`, which is in the history, and advances
 * `*sequence` past them. The caller releases the result, which is null if memory runs out. */
gyre_buffer *gyre__web_history_read(const gyre__web_history *history, gyre_buffer_pool *pool,
                                    uint64_t *sequence);

void gyre__web_history_clear(gyre__web_history *history);
