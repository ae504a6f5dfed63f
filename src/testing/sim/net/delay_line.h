/* A FIFO queue of byte counts, each of which expires at a virtual time. It models bytes that are in
 * transit. A zeroed delay line is empty. */
#pragma once

#include "testing/sim/net/byte_queue.h"

typedef struct {
    gyre__sim_byte_queue entries;
    size_t byte_count;
} gyre__sim_delay_line;

void gyre__sim_delay_line_add(gyre__sim_delay_line *line, size_t byte_count, int64_t delay);

/* Returns the number of bytes that have not expired. */
size_t gyre__sim_delay_line_get_size(gyre__sim_delay_line *line);

/* Removes the expired entries. Returns the next expiry time, or GYRE_FOREVER if `line` is empty. */
int64_t gyre__sim_delay_line_get_expiry(gyre__sim_delay_line *line);

/* Removes all entries and frees their memory. */
void gyre__sim_delay_line_clear(gyre__sim_delay_line *line);
