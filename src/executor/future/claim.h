/* Claimable values: those that a destructor does not undo, such as an open channel.
 *
 * Such a value is unclaimed until the application observes the success of its future, or of one
 * that depends on it. A combinator abandons each input whose result it will not deliver. The last
 * release discards a value that is both abandoned and unclaimed. The input is not affected before
 * that release, so other code may share it.
 *
 * The flags that decide are those of the future that owns the value. A future that shares the value
 * reports to the owner in its own last release: it abandons the value if it was itself abandoned,
 * and otherwise claims it, unless it has forwarded the value to a further future. */
#pragma once

#include "executor/future/future.h"

/* As gyre__future_complete with a status of 0. Discards `value` if `future` has completed. */
int gyre__future_succeed_unclaimed(gyre_future *future, void *value, const gyre__value_type *type);

/* As gyre__future_complete_as, for a `source` that has succeeded with a claimable value. */
int gyre__future_share_claimable(gyre_future *future, gyre_future *source);

/* Claims the value of `future`, if it has a claimable one. Returns the status of `future`. */
int gyre__future_claim(const gyre_future *future);

void gyre__future_abandon(gyre_future *future);

/* Returns whether `future` was cancelled or has been abandoned. */
bool gyre__future_is_unused(const gyre_future *future);

/* Returns whether `future` has succeeded with the value of `source`, which has succeeded. */
bool gyre__future_shares_value(const gyre_future *future, const gyre_future *source);

/* The unclaimed inputs of a future that has no value of its own. NULL is the empty list. */
typedef struct gyre__input_list gyre__input_list;

/* Adds `input` of `target` if it has an unclaimed value. If memory runs out, claims that value
 * instead, or abandons it if `target` is already unused. */
void gyre__input_list_add(gyre__input_list **list, gyre_future *input, const gyre_future *target);

/* Completes `future` without a value, and takes `list`, whose inputs are then claimed or abandoned
 * with `future`. */
void gyre__future_complete_with_inputs(gyre_future *future, int status, gyre__input_list *list);

/* Returns whether `future` has succeeded with a gyre__input_list, which the API does not expose. */
bool gyre__future_has_input_list(const gyre_future *future);

/* Called by the last release of a future that has a claimable value. */
void gyre__future_destroy_value(gyre_future *future);
