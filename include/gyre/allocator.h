/** @file
 * The interface of a custom allocator. */
#ifndef GYRE_ALLOCATOR_H
#define GYRE_ALLOCATOR_H

#include <stddef.h>

/** Both functions are called on any thread and must not call gyre. `context` must outlive
 * everything that was allocated through it. */
typedef struct gyre_allocator {
    /** Returns memory aligned as malloc's is, or NULL. `size` is never 0. */
    void *(*allocate)(void *context, size_t size);
    /** `memory` is never NULL, and `size` is the size that was passed to `allocate`. */
    void (*free)(void *context, void *memory, size_t size);
    void *context;
} gyre_allocator;

#endif
