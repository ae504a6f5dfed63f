/* A search queries the candidate names of a host, as getaddrinfo does for both families: it stops
 * at the first name that has an address of either family, so that IPv4 and IPv6 never resolve to
 * different hosts. The two lookups of a connect share one search, and each completes as soon as its
 * own family is known. For the loop's thread. */
#pragma once

#include "dns/ares_driver.h"
#include <gyre/promise.h>

typedef struct gyre__dns_search gyre__dns_search;

/* Adds a lookup to a new or shareable search, which borrows and completes `promise`. `family` is as
 * for gyre_dns_lookup. Returns -ENOMEM, or 0, after which the caller must call
 * gyre__dns_search_remove_lookup. Must not be called from a c-ares callback. */
int gyre__dns_search_add_lookup(gyre__ares_driver *driver, const char *host,
                                gyre_address_kind family, gyre_promise *promise,
                                gyre__dns_search **search);

/* Completes `promise` with the addresses found so far, or else with GYRE_EDNS. */
void gyre__dns_search_expire(gyre__dns_search *search, gyre_promise *promise);

/* Must not be called from a c-ares callback. */
void gyre__dns_search_remove_lookup(gyre__dns_search *search, gyre_promise *promise);
