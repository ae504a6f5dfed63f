/* The state that the cancelling combinators share. Each completes a target promise from listeners
 * on operations that it owns. Those listeners can run concurrently, on different loops.
 *
 * Whether an operation's result is used is known only once the target has completed, because the
 * target can be cancelled until then. So the target's first listener abandons the operations. */
#pragma once

#include "executor/future/claim.h"
#include "util/refcount.h"
#include <gyre/combine.h>
#include <gyre/future.h>
#include <gyre/promise.h>
#include <gyre/services.h>

typedef struct {
    gyre_future *future; /* retained, or NULL */
    gyre_listener result_listener, discard_listener;
} gyre__operation;

/* The first member of a combinator's struct. */
typedef struct {
    gyre__refcount refcount; /* one for the creator, and one for each pending callback */
    gyre_promise *target;
    gyre_listener target_listener;
    gyre_discard_fn discard;
    size_t allocation_size;
    size_t operation_count;
    gyre__operation *operations; /* in the same allocation */
} gyre__combinator;

/* Allocates a zeroed struct of `size` bytes with a new target, and `operation_count` operations.
 * Returns 0, or an error of gyre_promise_new. */
[[nodiscard]] int gyre__combinator_new(gyre_loop *loop, size_t size, size_t operation_count,
                                       gyre_discard_fn discard, gyre__combinator **combinator);

void gyre__combinator_release(gyre__combinator *self);

static inline gyre_future *gyre__combinator_get_future(const gyre__combinator *self) {
    return gyre_promise_future(self->target);
}

/* Makes `future` call `fn(self, future)`, which must release `self`. */
void gyre__combinator_listen(gyre__combinator *self, gyre_future *future, gyre_listener *listener,
                             gyre_listener_fn fn);

/* Completes the target with the value of `source`, which has succeeded. */
void gyre__combinator_forward_value(gyre__combinator *self, gyre_future *source);

/* Cancels every operation but that of `used_future`, and discards the results of those that succeed
 * regardless. Call it at most once. */
void gyre__combinator_abandon(gyre__combinator *self, const gyre_future *used_future);
