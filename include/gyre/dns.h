/** @file
 * Non-blocking name lookups with c-ares. Link with gyre::dns. Any thread.
 *
 * One gyre_dns serves any number of loops. It uses /etc/hosts and /etc/resolv.conf. It frees its
 * resources on a loop within 100 ms after that loop's last lookup.
 *
 * The loops share a cache, which keeps an answer for its TTL, and a negative answer as RFC 2308
 * specifies. Concurrent lookups of one name on one loop share a query, and each keeps its own
 * timeout and cancellation. */
#ifndef GYRE_DNS_H
#define GYRE_DNS_H

#include <gyre/client.h>

/** An asynchronous resolver, from gyre_dns_new. */
typedef struct gyre_dns gyre_dns;

struct addrinfo;

/** Zero selects the default of each field. */
typedef struct gyre_dns_options {
    /** Name servers, such as `192.0.2.1,[2001:db8::1]:5353`. Default: those of /etc/resolv.conf. */
    const char *servers;
    /** The timeout for a whole lookup, including retries, or GYRE_FOREVER. Time for which the loop
     * is stalled does not count. Default 10 s. */
    int64_t timeout;
    /** The cache's limit in bytes, above which the least recently used answers are evicted, or
     * GYRE_OFF for no cache. Default 1 MiB, which is about 4,000 answers. */
    int64_t cache_size;
    /** The longest time for which an answer is cached, whatever its TTL, or GYRE_FOREVER. Default 1
     * hour. */
    int64_t max_ttl;
    /** A further limit for a negative answer, or GYRE_OFF to cache none. Default 30 s. */
    int64_t max_negative_ttl;
} gyre_dns_options;

/** Called by the inline wrapper below, which passes struct sizes for ABI compatibility. */
GYRE_API int gyre_dns_new_sized(const gyre_dns_options *options, size_t size, gyre_dns **dns);

/** Creates a resolver, which the caller frees. `options` may be NULL.
 * @return 0; GYRE_EADDRESS for invalid `servers`, or -EINVAL, with a line to the default logger;
 * -ENOMEM. */
static inline int gyre_dns_new(const gyre_dns_options *options, gyre_dns **dns) {
    return gyre_dns_new_sized(options, sizeof *options, dns);
}

/** Frees the handle. Lookups and connects in progress continue. It may be called before or after
 * the loops are freed. NULL is ignored. */
GYRE_API void gyre_dns_free(gyre_dns *dns);

/** Empties the cache, for example after the machine has changed networks. The answers to queries
 * that are in progress are still cached. */
GYRE_API void gyre_dns_clear_cache(gyre_dns *dns);

/** Returns a value for gyre_client_options.resolver, which borrows `dns`. */
GYRE_API gyre_resolver gyre_dns_resolver(gyre_dns *dns);

/** Looks up `host`, which has no port. `family` is GYRE_ADDRESS_IPV4, GYRE_ADDRESS_IPV6, or
 * GYRE_ADDRESS_ANY for both. A graceful shutdown waits for the lookup to finish.
 *
 * The search domains are tried as by getaddrinfo, up to the first name that has an address of
 * either family. So lookups of the two families never resolve to different hosts.
 *
 * `found` receives a future, which the caller releases. The future can be cancelled, and already
 * has a listener. Its value is a gyre_address_list of at least one address, sorted by RFC 6724; see
 * gyre_dns_answer_free. It fails with GYRE_EHOSTNOTFOUND, GYRE_EDNS, GYRE_EQUEUEFULL if the loop
 * already has 16,384 lookups, -EMFILE, -ENOMEM, or -ECANCELED if the loop terminates first.
 * @return 0; GYRE_EADDRESS if `host` is empty or too long; -EINVAL; as gyre_loop_submit. */
GYRE_API int gyre_dns_lookup(gyre_dns *dns, gyre_loop *loop, const char *host,
                             gyre_address_kind family, gyre_future **found);

/** Frees a list that was taken from a lookup's future with gyre_future_take. The list may outlive
 * the loop. Any thread. NULL is ignored. */
GYRE_API void gyre_dns_answer_free(gyre_address_list *list);

/** Returns the name that has the addresses, after the search domains and CNAME records, without a
 * trailing dot. It is borrowed from `list`, which must be the value of gyre_dns_lookup. */
GYRE_API const char *gyre_dns_answer_get_canonical_name(const gyre_address_list *list);

/** A reverse lookup: finds the name of the IP address `address` in /etc/hosts, or else in a PTR
 * record. The port is ignored. The address's owner can claim any name, so look the name up before
 * trusting it.
 *
 * `found` is as for gyre_dns_lookup, but its value is a string. If you take it, pass it to `free`.
 * @return 0; -EINVAL unless `address` is an IP address; as gyre_loop_submit. */
GYRE_API int gyre_dns_lookup_name(gyre_dns *dns, gyre_loop *loop, const gyre_address *address,
                                  gyre_future **found);

/** Calls the C library's getaddrinfo on `pool`, for what a gyre_dns lacks: the other sources of
 * /etc/nsswitch.conf, service names and the `AI_` flags. It has neither gyre's cache nor its
 * timeout. The arguments are copied. `hints`, and one of `host` and `service`, may be NULL.
 *
 * `found` receives a future as from gyre_pool_submit, which already has a listener. Its value is
 * the first `struct addrinfo`. If you take it, pass it to freeaddrinfo. The future fails with
 * GYRE_EHOSTNOTFOUND, GYRE_EDNS, -ENOENT for an unknown service, -EINVAL, -EAFNOSUPPORT or
 * -ESOCKTNOSUPPORT for invalid `hints`, or a system error.
 * @return 0; -EINVAL; as gyre_pool_submit. */
GYRE_API int gyre_dns_call_getaddrinfo(gyre_pool *pool, gyre_loop *loop, const char *host,
                                       const char *service, const struct addrinfo *hints,
                                       gyre_future **found);

/** The results of getnameinfo. Only gyre creates this struct. */
typedef struct gyre_dns_name_info {
    const char *host, *service;
} gyre_dns_name_info;

/** As gyre_dns_call_getaddrinfo, for getnameinfo with an IP address and its port. `flags` are the
 * `NI_` flags. The future's value is a gyre_dns_name_info. If you take it, pass it to `free`. */
GYRE_API int gyre_dns_call_getnameinfo(gyre_pool *pool, gyre_loop *loop,
                                       const gyre_address *address, int flags, gyre_future **found);

#endif
