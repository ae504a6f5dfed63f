/* A reverse lookup finds the name of an IP address, in /etc/hosts or else in a PTR record. For the
 * loop's thread. */
#pragma once

#include "dns/query.h"
#include <gyre/promise.h>

typedef struct {
    gyre__dns_query query;
    gyre_promise *promise;
} gyre__dns_reverse_lookup;

/* Borrows and completes `promise`, possibly inside this call. To stop the lookup, or after it has
 * completed, reset its `query`. Must not be called from a c-ares callback. */
void gyre__dns_reverse_lookup_start(gyre__dns_reverse_lookup *self, gyre__ares_driver *driver,
                                    const gyre_address *address, gyre_promise *promise);
