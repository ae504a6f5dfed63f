/* A caller-run loop whose clock advances only through gyre__virtual_loop_advance. */
#pragma once

#include <gyre/loop.h>
#include <stdatomic.h>

typedef struct {
    gyre_loop *loop;
    _Atomic int64_t now;
    unsigned ref_count;
} gyre__virtual_loop;

/* The result has one reference. Returns the errors of gyre_loop_new. */
int gyre__virtual_loop_new(gyre_allocator allocator, gyre_logger logger,
                           gyre__virtual_loop **virtual_loop);

/* Releasing the last reference shuts down and frees the loop. */
void gyre__virtual_loop_release(gyre__virtual_loop *self);

/* Advances the clock by `duration`, and runs a turn at each deadline on the way. Calls
 * `before_turn` before each turn. */
void gyre__virtual_loop_advance(gyre__virtual_loop *self, int64_t duration,
                                void (*before_turn)(void *arg), void *arg);
