#include "web/events/history.h"

#include "util/math.h"
#include <errno.h>
#include <string.h>

typedef gyre__web_history_entry history_entry;

/* An estimate of an entry and a block's header, so that small events cannot exceed a limit. */
static constexpr size_t EVENT_OVERHEAD = 128;

static constexpr size_t MAX_BLOCK_SIZE = 32 << 10;

/* A larger event that does not fit the last block is a block by itself. */
static constexpr size_t MAX_SMALL_EVENT_SIZE = MAX_BLOCK_SIZE / 4;

static history_entry *get_entry(const gyre__web_history *self, uint64_t sequence) {
    return &self->ring[sequence & (self->capacity - 1)];
}

static void free_ring(gyre__web_history *self) {
    gyre_buffer_pool_free(nullptr, self->ring, self->capacity * sizeof *self->ring);
}

static int grow_ring(gyre__web_history *self) {
    gyre__web_history grown = *self;
    grown.capacity = self->capacity ? 2 * self->capacity : 16;
    grown.ring = gyre_buffer_pool_allocate(nullptr, grown.capacity * sizeof *grown.ring);
    if (!grown.ring) return -ENOMEM;
    for (uint64_t sequence = self->begin; sequence < self->end; sequence++)
        *get_entry(&grown, sequence) = *get_entry(self, sequence);
    free_ring(self);
    *self = grown;
    return 0;
}

size_t gyre__web_history_get_cost(const gyre_buffer *event) {
    return gyre_buffer_size(event) + EVENT_OVERHEAD;
}

/* Returns an entry for `size` bytes after the last event. Its block is null if the event should be
 * a block by itself, which needs no allocation. */
static history_entry reserve_entry(const gyre__web_history *self, size_t size) {
    history_entry entry = {.size = size};
    if (self->begin == self->end) return entry;
    const history_entry *last = get_entry(self, self->end - 1);
    size_t used_size = last->offset + last->size;
    if (size <= gyre_buffer_size(last->block) - used_size)
        return (history_entry){
            .block = gyre_buffer_retain(last->block), .offset = used_size, .size = size};
    if (size > MAX_SMALL_EVENT_SIZE || last->size > MAX_SMALL_EVENT_SIZE) return entry;
    /* Blocks grow gradually, so that their unused space stays in proportion to the history. */
    size_t block_size = GYRE__MIN(2 * used_size, self->memory_size) + size;
    block_size = GYRE__MIN(block_size, MAX_BLOCK_SIZE);
    entry.block = gyre_buffer_new(nullptr, block_size);
    /* Fails only if the block is null. */
    (void)gyre_buffer_extend(entry.block, block_size, &(uint8_t *){});
    return entry;
}

int gyre__web_history_append(gyre__web_history *history, gyre_buffer *event) {
    if (history->end - history->begin == history->capacity && grow_ring(history)) return -ENOMEM;
    history_entry entry = reserve_entry(history, gyre_buffer_size(event));
    if (entry.block)
        memcpy((uint8_t *)gyre_buffer_data(entry.block) + entry.offset, gyre_buffer_data(event),
               entry.size);
    else
        entry.block = gyre_buffer_retain(event);
    *get_entry(history, history->end++) = entry;
    history->memory_size += gyre__web_history_get_cost(event);
    return 0;
}

void gyre__web_history_remove_first(gyre__web_history *history) {
    const history_entry *entry = get_entry(history, history->begin++);
    history->memory_size -= entry->size + EVENT_OVERHEAD;
    gyre_buffer_release(entry->block);
}

/* Returns the sequence number of the last event in the block of event `sequence`. */
static uint64_t find_last_in_block(const gyre__web_history *self, uint64_t sequence) {
    const gyre_buffer *block = get_entry(self, sequence)->block;
    for (uint64_t end = self->end; end - sequence > 1;) {
        uint64_t middle = sequence + (end - sequence) / 2;
        if (get_entry(self, middle)->block == block)
            sequence = middle;
        else
            end = middle;
    }
    return sequence;
}

gyre_buffer *gyre__web_history_read(const gyre__web_history *history, gyre_buffer_pool *pool,
                                    uint64_t *sequence) {
    const history_entry *first = get_entry(history, *sequence);
    *sequence = find_last_in_block(history, *sequence);
    const history_entry *last = get_entry(history, (*sequence)++);
    size_t size = last->offset + last->size - first->offset;
    size_t block_size = gyre_buffer_size(first->block);
    if (size == block_size) return gyre_buffer_retain(first->block);
    /* Each channel would copy a small slice of a large block, whereas they share this copy. */
    return size < block_size / 2
               ? gyre_buffer_copy(pool, gyre_buffer_data(first->block) + first->offset, size)
               : gyre_buffer_slice(first->block, first->offset, size);
}

void gyre__web_history_clear(gyre__web_history *history) {
    while (history->begin < history->end) gyre__web_history_remove_first(history);
    free_ring(history);
}
