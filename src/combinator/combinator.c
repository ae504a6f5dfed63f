#include "combinator/combinator.h"

#include <string.h>

/* With this bound, neither the reference count nor the size of an allocation can overflow. */
static constexpr size_t MAX_OPERATION_COUNT = INT32_MAX / 2;

int gyre__combinator_new(gyre_loop *loop, size_t size, size_t operation_count,
                         gyre_discard_fn discard, gyre__combinator **combinator) {
    if (operation_count > MAX_OPERATION_COUNT) return -ENOMEM;
    gyre_promise *target = nullptr;
    int error = gyre_promise_new(loop, &target);
    if (error) return error;
    size_t allocation_size = size + operation_count * sizeof(gyre__operation);
    gyre__combinator *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), allocation_size);
    if (!self) {
        gyre_promise_release(target);
        return -ENOMEM;
    }
    memset(self, 0, allocation_size);
    gyre__refcount_init(&self->refcount, 1);
    self->target = target;
    self->discard = discard;
    self->allocation_size = allocation_size;
    self->operation_count = operation_count;
    self->operations = (gyre__operation *)(void *)((char *)self + size);
    *combinator = self;
    return 0;
}

void gyre__combinator_release(gyre__combinator *self) {
    if (!gyre__refcount_decrement(&self->refcount)) return;
    for (size_t i = 0; i < self->operation_count; i++)
        gyre_future_release(self->operations[i].future);
    gyre_promise *target = self->target;
    gyre_loop *loop = gyre_future_loop(gyre_promise_future(target));
    gyre_buffer_pool_free(gyre_loop_buffers(loop), self, self->allocation_size);
    gyre_promise_release(target);
}

void gyre__combinator_listen(gyre__combinator *self, gyre_future *future, gyre_listener *listener,
                             gyre_listener_fn fn) {
    gyre__refcount_increment(&self->refcount);
    gyre_future_attach(future, listener, fn, self);
}

void gyre__combinator_forward_value(gyre__combinator *self, gyre_future *source) {
    int error = gyre_promise_follow(self->target, source);
    if (error) gyre_promise_fail(self->target, error);
}

static void discard_result(void *arg, gyre_future *future) {
    gyre__combinator *self = arg;
    /* Reading the value claims it, so a future without one must keep its inputs unclaimed. */
    void *value = gyre__future_has_input_list(future) ? nullptr : gyre_future_value(future);
    if (value) self->discard(value);
    gyre__combinator_release(self);
}

void gyre__combinator_abandon(gyre__combinator *self, const gyre_future *used_future) {
    for (size_t i = 0; i < self->operation_count; i++) {
        gyre__operation *operation = &self->operations[i];
        if (!operation->future || operation->future == used_future) continue;
        gyre__future_abandon(operation->future);
        if (gyre_future_cancel(operation->future) && self->discard)
            gyre__combinator_listen(self, operation->future, &operation->discard_listener,
                                    discard_result);
    }
}
