/* Selects epoll or io_uring, from the loop's option, the environment and the kernel's features. */
#pragma once

#include "selector/selector.h"
#include <gyre/backend.h>

/* Every instance is static, so that a loop can publish both fields with one atomic pointer. */
typedef struct {
    gyre_backend backend;
    const char *reason;
} gyre__backend_selection;

/* Opens a selector as gyre_backend specifies. On failure, `*error_message` is the cause, or NULL if
 * the error code is sufficient. */
int gyre__backend_select(gyre_backend requested, const gyre_allocator *allocator,
                         gyre_buffer_pool *buffers, gyre__selector **selector,
                         const gyre__backend_selection **choice, const char **error_message);
