/* A query for one name's records of one type. The cache answers it, or else a request to the name
 * servers, which concurrent queries share. For the loop's thread. */
#pragma once

#include "dns/ares_driver.h"

typedef enum {
    GYRE__DNS_UNSENT,
    GYRE__DNS_PENDING,
    GYRE__DNS_FOUND,
    GYRE__DNS_NXDOMAIN,
    GYRE__DNS_NODATA,
    GYRE__DNS_SERVFAIL, /* also if no server is reachable */
    GYRE__DNS_REFUSED,  /* also another error response, or a timeout */
    GYRE__DNS_ABORTED   /* a resource is exhausted, or the driver is destroyed */
} gyre__dns_query_state;

/* The owner sets the first four fields, zeroes the others, and does not move the struct. */
typedef struct {
    gyre__ares_driver *driver;
    ns_type type;
    void (*on_completed)(void *arg);
    void *arg;

    gyre__dns_query_state state;
    int error;                    /* the lookup's error if this query is its last */
    gyre__dns_record_set *result; /* has at least one record, or is null */
    gyre__list link;              /* in its request, while `state` is GYRE__DNS_PENDING */
} gyre__dns_query;

/* `name` ends with a dot. `on_completed` follows once, possibly inside this call or inside c-ares.
 */
void gyre__dns_query_send(gyre__dns_query *query, const char *name);

/* As gyre__dns_query_send, for a `host` that needs no name server. The answer is not cached. */
void gyre__dns_query_resolve_locally(gyre__dns_query *query, const char *host);

/* Resets `state` to GYRE__DNS_UNSENT. No callback follows, and other queries are not affected. */
void gyre__dns_query_reset(gyre__dns_query *query);

/* Completes `query` with the loopback address of its type. */
void gyre__dns_query_resolve_to_loopback(gyre__dns_query *query);

/* Returns 0 if `host` is an IP address or has an entry in /etc/hosts, of the query's type;
 * GYRE_EHOSTNOTFOUND if not; or the error of reading that file. */
int gyre__dns_query_find_local(const gyre__dns_query *query, const char *host);
