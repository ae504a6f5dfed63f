/* Destination address selection by RFC 6724, with its default policy table. c-ares can sort only
 * the result of a single call, and from 1.34 on cannot sort with the socket functions of
 * ares_driver.c. */
#pragma once

#include <gyre/address.h>
#include <netinet/in.h>

enum { GYRE__DNS_RANK_CACHE_CAPACITY = 32 };

/* The ranks of recent destinations, since finding a source address takes four system calls. The
 * owner sets `count` to 0 periodically, because routes change. */
typedef struct {
    size_t count;
    struct {
        struct in6_addr destination;
        uint32_t rank;
    } entries[GYRE__DNS_RANK_CACHE_CAPACITY];
} gyre__dns_rank_cache;

/* Returns a key that is greater for a better destination. `source` is the address that the kernel
 * would connect from, or NULL if there is no route. Both are IP addresses. */
uint32_t gyre__dns_rank_address(const gyre_address *destination, const gyre_address *source);

/* Sorts IP addresses, best first. The sort is stable. Returns 0 or -ENOMEM. */
int gyre__dns_sort_addresses(gyre__dns_rank_cache *cache, gyre_address *addresses, size_t count);
