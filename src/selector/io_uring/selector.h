/* The selector on io_uring. Without liburing, opening one fails with -ENOTSUP. */
#pragma once

#include "selector/selector.h"

extern const gyre__selector_provider gyre__uring_provider;

/* Called by the provider. `receive_buffer_count` is a power of two, up to
 * GYRE__MAX_RECEIVE_BUFFERS. */
int gyre__uring_open(const gyre_allocator *allocator, gyre_buffer_pool *buffers,
                     unsigned receive_buffer_count, gyre__selector **selector);

/* Whether the kernel counts the selector's waits as idle time and not as iowait. */
bool gyre__uring_avoids_iowait(gyre__selector *selector);
