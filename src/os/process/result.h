/* The value of a process's future. Any thread. */
#pragma once

#include <gyre/process.h>

typedef struct {
    gyre_process_result values; /* first, so that both have one address */
    gyre_buffer_pool *pool;
    gyre_buffer *output, *error_output; /* owned, or null */
} gyre__process_result;

/* Returns null if memory runs out. */
gyre__process_result *gyre__process_result_new(gyre_buffer_pool *pool);

/* Fails `promise` with `error`, or else completes it with `result`. Takes `result`. */
void gyre__process_result_deliver(gyre__process_result *result, int error, gyre_promise *promise);
