/* The addresses that a connect has still to try, in the order of RFC 8305. */
#pragma once

#include "executor/future/future.h"
#include <gyre/client.h>

typedef struct {
    gyre_address_list remaining;
    gyre_future *lookup; /* owns the addresses; null if `target` is not a name */
    gyre__listener listener;
    bool is_lookup_pending;
} gyre__family_candidates;

enum { GYRE__FAMILY_IPV6, GYRE__FAMILY_IPV4, GYRE__FAMILY_COUNT };

/* The owner zeroes it and sets `target` before gyre__candidates_start, and does not move it
 * afterwards. */
typedef struct {
    gyre__family_candidates families[GYRE__FAMILY_COUNT];
    size_t next_family;
    gyre_address target;
} gyre__candidates;

/* Any thread. Starts the lookups if `target` is a name. `required_family` is the only family to
 * try, or GYRE_ADDRESS_NONE for both. Call gyre__candidates_clear afterwards, on failure too. */
int gyre__candidates_start(gyre__candidates *self, const gyre_client_options *options,
                           gyre_address_kind required_family);

/* The remaining functions are for the loop's thread. `on_lookup` must pass each completed lookup to
 * gyre__candidates_add. */
void gyre__candidates_listen(gyre__candidates *self, gyre_listener_fn on_lookup, void *arg);

/* Returns 0, or an error if `lookup` yielded no address. */
int gyre__candidates_add(gyre__candidates *self, gyre_future *lookup);

/* Returns false if no candidate is available yet. */
bool gyre__candidates_take(gyre__candidates *self, gyre_address *address);

/* Makes `target`, which must not be a name, the next candidate. */
static inline void gyre__candidates_queue_target(gyre__candidates *self) {
    self->families[0].remaining = (gyre_address_list){&self->target, 1};
}

static inline bool gyre__candidates_has_pending_lookup(const gyre__candidates *self) {
    return self->families[GYRE__FAMILY_IPV6].is_lookup_pending ||
           self->families[GYRE__FAMILY_IPV4].is_lookup_pending;
}

/* Cancels the lookups. The listeners are not called afterwards. */
void gyre__candidates_clear(gyre__candidates *self);
