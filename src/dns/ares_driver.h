/* A c-ares channel that one loop drives. For the loop's thread.
 *
 * Opening a channel reads the system's configuration, which costs more than a lookup, so a driver
 * is kept until a tick finds it without lookups. After MAX_CONFIGURATION_AGE, new lookups get a new
 * driver, so that a busy loop notices changes to resolv.conf. */
#pragma once

/* The replacements of the deprecated functions are not in c-ares 1.18. */
#define CARES_NO_DEPRECATED

#include "dns/address_order.h"
#include "dns/hosts_file.h"
#include "dns/resolver.h"
#include "dns/search_list.h"
#include "util/list.h"
#include "util/math.h"
#include <ares.h>
#include <gyre/shutdown.h>
#include <gyre/timer.h>

enum { GYRE__DNS_ROUND_COUNT = 5 };

typedef struct gyre__ares_driver {
    gyre__list link; /* in `list` */
    struct gyre__ares_driver_list *list;
    gyre_dns *dns;
    gyre_loop *loop;
    ares_channel channel;
    gyre__dns_search_list search_list;
    gyre__dns_hosts_file hosts_file;
    gyre__dns_rank_cache rank_cache;           /* emptied by each tick */
    struct gyre__dns_search *shareable_search; /* the newest, or null */
    void *shareable_requests;                  /* a tsearch tree, by question */
    struct gyre__dns_socket *sockets;
    gyre_hold *hold; /* while `lookup_count` > 0 */
    gyre_timer tick_timer;
    int64_t creation_time;
    size_t lookup_count;
    size_t request_count; /* includes requests that have no query left */
    int system_error;     /* of gyre's callbacks (such as -EMFILE) in the current c-ares call */
    bool is_ticking;      /* until shutdown cancels the timer */
    bool has_io_failed;   /* a socket could not be watched */
    bool is_reading;      /* c-ares was called for a ready socket, and not for its timeouts */
    bool has_received_refusal; /* the response being processed is REFUSED or NOTIMP */
} gyre__ares_driver;

/* Returns how long a query waits for each server in the first round. c-ares doubles this timeout in
 * each later round. */
static inline int64_t gyre__dns_get_query_timeout(const gyre_dns *dns) {
    return GYRE__MIN(dns->timeout / 4, GYRE_SECONDS(1));
}

/* Any thread. Returns 0, GYRE_EADDRESS or -ENOMEM. */
int gyre__dns_validate_servers(const char *servers);

/* Finds or creates the driver of `dns` on `loop`, and counts one lookup. Returns GYRE_EQUEUEFULL if
 * the loop has too many lookups. */
int gyre__ares_driver_acquire(gyre_dns *dns, gyre_loop *loop, gyre__ares_driver **driver);

/* Releasing the last lookup cancels the remaining queries. Must not be called from a c-ares
 * callback. */
void gyre__ares_driver_release(gyre__ares_driver *driver);

/* Call after each c-ares call that may have opened a socket. Cancels all queries if a socket could
 * not be watched, and resets the per-call state. */
void gyre__ares_driver_cancel_if_failed(gyre__ares_driver *driver);
