#include "executor/future/claim.h"

#include "base/allocator.h"
#include "executor/future/state_word.h"

struct gyre__input_list {
    gyre__input_list *next;
    gyre_future *owner; /* of an input's value; retained */
};

/* The `value_type` of a future whose `value` is a gyre__input_list. Only its address is used. */
static const gyre__value_type input_list_type = {};

static bool has_claimable_value(const gyre_future *future) {
    return !load_status(future) && load_state(future) & FUTURE_CLAIMABLE;
}

bool gyre__future_has_input_list(const gyre_future *future) {
    return has_claimable_value(future) && get_value_owner(future)->value_type == &input_list_type;
}

int gyre__future_claim(const gyre_future *future) {
    int status = load_status(future);
    if (status || !has_claimable_value(future)) return status;
    gyre_future *owner = get_value_owner(future);
    uint64_t state = lock_state(owner);
    owner->is_claimed = true;
    unlock_state(owner, state);
    return 0;
}

static bool is_claimed(const gyre_future *future) {
    gyre_future *owner = get_value_owner(future);
    uint64_t state = lock_state(owner);
    bool result = owner->is_claimed;
    unlock_state(owner, state);
    return result;
}

void gyre__future_abandon(gyre_future *future) {
    if (load_status(future) == GYRE_EPENDING || has_claimable_value(future))
        unlock_state(future, lock_state(future) | FUTURE_ABANDONED);
}

static bool is_abandoned(const gyre_future *future) {
    return load_state(future) & FUTURE_ABANDONED;
}

static void abandon_or_claim(gyre_future *future, bool should_abandon) {
    if (should_abandon)
        gyre__future_abandon(future);
    else
        gyre__future_claim(future);
}

/* Returns a reference to the owner of the value, whose holder must claim or abandon it. */
static gyre_future *forward_value(gyre_future *source) {
    uint64_t state = lock_state(source);
    source->is_forwarded = true;
    unlock_state(source, state);
    return gyre_future_retain(get_value_owner(source));
}

int gyre__future_share_claimable(gyre_future *future, gyre_future *source) {
    gyre_value share = {forward_value(source), gyre__future_release_value_owner};
    int error = gyre__future_complete_claimable(future, share, nullptr);
    if (error) gyre__value_destroy(share);
    return error;
}

bool gyre__future_is_unused(const gyre_future *future) {
    return load_status(future) == -ECANCELED || is_abandoned(future);
}

bool gyre__future_shares_value(const gyre_future *future, const gyre_future *source) {
    return !load_status(future) && get_value_owner(future) == get_value_owner(source);
}

int gyre__future_succeed_unclaimed(gyre_future *future, void *value, const gyre__value_type *type) {
    int error = gyre__future_complete_claimable(future, (gyre_value){.pointer = value}, type);
    if (error) {
        type->discard(value);
        type->destroy(value);
    }
    return error;
}

void gyre__input_list_add(gyre__input_list **list, gyre_future *input, const gyre_future *target) {
    if (!has_claimable_value(input) || is_claimed(input)) return;
    gyre_future *owner = get_value_owner(input);
    gyre__input_list *node = gyre__allocate(&owner->loop->options.allocator, sizeof *node);
    if (!node) {
        abandon_or_claim(input, gyre__future_is_unused(target));
        return;
    }
    *node = (gyre__input_list){*list, forward_value(input)};
    *list = node;
}

/* Abandons or claims each input in `list`. Returns `list`, followed by `rest`. */
static gyre__input_list *resolve_inputs(gyre__input_list *list, bool should_abandon,
                                        gyre__input_list *rest) {
    gyre__input_list **link = &list;
    for (; *link; link = &(*link)->next) abandon_or_claim((*link)->owner, should_abandon);
    *link = rest;
    return list;
}

/* The caller has the last reference to `owner`. */
static bool should_discard(const gyre_future *owner) {
    return is_abandoned(owner) && !owner->is_claimed;
}

/* As resolve_inputs for the list of `owner`, to which the caller has the last reference. */
static gyre__input_list *take_inputs(gyre_future *owner, gyre__input_list *rest) {
    /* Relaxed: no other thread has a reference. */
    gyre__input_list *list = atomic_exchange_explicit(&owner->value, nullptr, memory_order_relaxed);
    return resolve_inputs(list, should_discard(owner), rest);
}

/* Splices nested lists into `list`, because recursion could overflow the stack. */
static void free_input_list(gyre__input_list *list) {
    while (list) {
        gyre__input_list *node = list;
        gyre_future *owner = node->owner;
        list = node->next;
        gyre__free(&owner->loop->options.allocator, node, sizeof *node);
        if (gyre__future_has_input_list(owner) && is_unique(load_state(owner)))
            list = take_inputs(owner, list);
        gyre_future_release(owner);
    }
}

/* Returns 0 and takes `list`, or returns GYRE_ECOMPLETED. */
static int succeed_with_inputs(gyre_future *future, gyre__input_list *list) {
    if (list->next || !gyre__future_has_input_list(list->owner))
        return gyre__future_complete_claimable(future, (gyre_value){.pointer = list},
                                               &input_list_type);
    /* Shares the one nested list, so that a chain of combinators does not retain its links. */
    int error = gyre__future_share_claimable(future, list->owner);
    if (!error) free_input_list(list);
    return error;
}

void gyre__future_complete_with_inputs(gyre_future *future, int status, gyre__input_list *list) {
    if (list && !status && !succeed_with_inputs(future, list)) return;
    int error = gyre__future_complete(future, status, (gyre_value){});
    /* `error` tells a cancel of `future` from an input's -ECANCELED in `status`. */
    if (list) free_input_list(resolve_inputs(list, error || is_abandoned(future), nullptr));
}

void gyre__future_destroy_value(gyre_future *future) {
    gyre_future *owner = get_value_owner(future);
    if (owner != future) {
        if (is_abandoned(future) || !future->is_forwarded)
            abandon_or_claim(owner, is_abandoned(future));
        gyre_future_release(owner);
    } else if (future->value_type == &input_list_type) {
        free_input_list(take_inputs(future, nullptr));
    } else {
        if (should_discard(future)) future->value_type->discard(load_value(future));
        gyre__value_destroy((gyre_value){load_value(future), future->value_type->destroy});
    }
}
