/* gyre_future_join and gyre_future_select_success, which mirror each other: one kind of outcome
 * decides the result immediately, and the other kind does so once every input has had it. */
#include "combinator/combinator.h"

typedef struct {
    gyre__combinator base;
    gyre__refcount undecided_count; /* the inputs that can still decide the result immediately */
    _Atomic(gyre_future *) winner;  /* only for gyre_future_select_success */
} join_state;

static void complete_join(gyre__combinator *self) {
    gyre_future *target = gyre__combinator_get_future(self);
    gyre__input_list *unclaimed_inputs = nullptr;
    for (size_t i = 0; i < self->operation_count; i++)
        gyre__input_list_add(&unclaimed_inputs, self->operations[i].future, target);
    gyre__future_complete_with_inputs(target, 0, unclaimed_inputs);
}

static void on_join_input_complete(void *arg, gyre_future *input) {
    join_state *self = arg;
    int status = gyre_future_peek_status(input);
    if (status)
        gyre_promise_fail(self->base.target, status);
    else if (gyre__refcount_decrement(&self->undecided_count))
        complete_join(&self->base);
    gyre__combinator_release(&self->base);
}

static void on_join_complete(void *self, gyre_future *target) {
    if (gyre_future_peek_status(target)) gyre__combinator_abandon(self, nullptr);
    gyre__combinator_release(self);
}

static void on_select_input_complete(void *arg, gyre_future *input) {
    join_state *self = arg;
    gyre_future *no_winner = nullptr;
    if (gyre_future_peek_status(input)) {
        if (gyre__refcount_decrement(&self->undecided_count))
            gyre_promise_fail(self->base.target,
                              gyre_future_peek_status(self->base.operations[0].future));
        /* Relaxed, here and below: the target's success publishes `winner`. */
    } else if (atomic_compare_exchange_strong_explicit(
                   &self->winner, &no_winner, input, memory_order_relaxed, memory_order_relaxed)) {
        gyre__combinator_forward_value(&self->base, input);
    }
    gyre__combinator_release(&self->base);
}

static void on_select_complete(void *arg, gyre_future *target) {
    join_state *self = arg;
    gyre_future *winner = atomic_load_explicit(&self->winner, memory_order_relaxed);
    gyre__combinator_abandon(&self->base, gyre_future_peek_status(target) ? nullptr : winner);
    gyre__combinator_release(&self->base);
}

static int combine_inputs(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                          gyre_discard_fn discard, gyre_listener_fn on_input_complete,
                          gyre_listener_fn on_target_complete, gyre_future **combined) {
    for (size_t i = 0; i < count; i++)
        if (!inputs || !inputs[i]) return -EINVAL;
    gyre__combinator *base = nullptr;
    int error = gyre__combinator_new(loop, sizeof(join_state), count, discard, &base);
    if (error) return error;
    gyre__refcount_init(&((join_state *)base)->undecided_count, (unsigned)count);
    for (size_t i = 0; i < count; i++) base->operations[i].future = gyre_future_retain(inputs[i]);
    *combined = gyre_future_retain(gyre__combinator_get_future(base));
    gyre__combinator_listen(base, *combined, &base->target_listener, on_target_complete);
    for (size_t i = 0; i < count; i++)
        gyre__combinator_listen(base, base->operations[i].future,
                                &base->operations[i].result_listener, on_input_complete);
    if (!count) gyre_promise_succeed(base->target, nullptr, nullptr);
    gyre__combinator_release(base);
    return 0;
}

int gyre_future_join(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                     gyre_discard_fn discard, gyre_future **joined) {
    return combine_inputs(loop, inputs, count, discard, on_join_input_complete, on_join_complete,
                          joined);
}

int gyre_future_select_success(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                               gyre_discard_fn discard, gyre_future **selected) {
    if (!count) return -EINVAL;
    return combine_inputs(loop, inputs, count, discard, on_select_input_complete,
                          on_select_complete, selected);
}
