/* The state of a gyre_dns. It is immutable apart from `ref_count` and `cache`, which are
 * thread-safe, so any thread may use it. */
#pragma once

#include "dns/cache.h"
#include "util/refcount.h"
#include <gyre/dns.h>

struct gyre_dns {
    gyre__refcount ref_count; /* the user's reference, and one for each lookup and driver */
    int64_t timeout;
    gyre__dns_cache cache;
    char servers[]; /* empty to use /etc/resolv.conf */
};

static inline void gyre__dns_retain(gyre_dns *dns) {
    gyre__refcount_increment(&dns->ref_count);
}

void gyre__dns_release(gyre_dns *dns);

/* `address` may be null. */
static inline bool gyre__dns_is_ip_address(const gyre_address *address) {
    gyre_address_kind kind = address ? gyre_address_get_kind(address) : GYRE_ADDRESS_NONE;
    return kind == GYRE_ADDRESS_IPV4 || kind == GYRE_ADDRESS_IPV6;
}
