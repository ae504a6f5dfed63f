/* A lookup is a promise with a deadline, which a search or a reverse lookup completes. Listeners
 * never run inside the call that completes a promise, so nothing is destroyed inside a c-ares call,
 * even if c-ares answers at once. */
#include "dns/reverse.h"
#include "dns/search.h"
#include <gyre/deadline.h>
#include <gyre/future.h>
#include <gyre/services.h>
#include <gyre/task.h>
#include <string.h>

typedef struct {
    gyre_dns *dns;
    gyre_loop *loop;
    gyre_promise *promise;
    gyre__ares_driver *driver;
    gyre__dns_search *search;
    gyre__dns_reverse_lookup reverse;
    gyre_deadline deadline;
    gyre_address_kind family; /* GYRE_ADDRESS_NONE for a reverse lookup */
    int ref_count;
    union {
        char host[GYRE_ADDRESS_TEXT_SIZE];
        gyre_address address; /* of a reverse lookup */
    };
} lookup;

static void release_lookup(lookup *self) {
    if (--self->ref_count) return;
    gyre_promise *promise = self->promise; /* released last, since it keeps the loop's pool alive */
    gyre__dns_release(self->dns);
    gyre_buffer_pool_free(gyre_loop_buffers(self->loop), self, sizeof *self);
    gyre_promise_release(promise);
}

static void on_deadline(void *arg, int status) {
    lookup *self = arg;
    if (!status && self->search)
        gyre__dns_search_expire(self->search, self->promise);
    else
        gyre_promise_fail(self->promise, status ? status : GYRE_EDNS);
}

static void on_completed(void *arg, gyre_future *) {
    lookup *self = arg;
    gyre_deadline_stop(&self->deadline);
    if (self->search) gyre__dns_search_remove_lookup(self->search, self->promise);
    gyre__dns_query_reset(&self->reverse.query);
    if (self->driver) gyre__ares_driver_release(self->driver);
    release_lookup(self);
}

static void start_lookup(void *arg, int status) {
    lookup *self = arg;
    gyre_future *future = gyre_promise_future(self->promise);
    int error = status ? status : gyre_future_listen(future, on_completed, self);
    if (!error) self->ref_count++;
    if (!error && gyre_future_status(future) == GYRE_EPENDING) {
        error = gyre_deadline_start(&self->deadline, self->dns->timeout);
        if (!error) error = gyre__ares_driver_acquire(self->dns, self->loop, &self->driver);
        if (!error && self->family == GYRE_ADDRESS_NONE)
            gyre__dns_reverse_lookup_start(&self->reverse, self->driver, &self->address,
                                           self->promise);
        else if (!error)
            error = gyre__dns_search_add_lookup(self->driver, self->host, self->family,
                                                self->promise, &self->search);
    }
    if (error) gyre_promise_fail(self->promise, error == GYRE_ESHUTDOWN ? -ECANCELED : error);
    release_lookup(self);
}

/* `parameters` has `dns`, `loop`, `family`, and `host` or `address`. */
static int submit_lookup(const lookup *parameters, gyre_future **found) {
    gyre_loop *loop = parameters->loop;
    lookup *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) return -ENOMEM;
    *self = *parameters;
    self->ref_count = 1;
    gyre_deadline_init_on_loop(&self->deadline, loop, on_deadline, self);
    gyre__dns_retain(self->dns);
    gyre_future *future = nullptr;
    int error = gyre_promise_new_with_future(loop, &self->promise, &future);
    if (!error) error = gyre_loop_try_submit(loop, start_lookup, self);
    if (error) {
        release_lookup(self);
        gyre_future_release(future);
        return error;
    }
    *found = future;
    return 0;
}

int gyre_dns_lookup(gyre_dns *dns, gyre_loop *loop, const char *host, gyre_address_kind family,
                    gyre_future **found) {
    if (!host || !*host || strlen(host) >= GYRE_ADDRESS_TEXT_SIZE) return GYRE_EADDRESS;
    if (family != GYRE_ADDRESS_IPV4 && family != GYRE_ADDRESS_IPV6 && family != GYRE_ADDRESS_ANY)
        return -EINVAL;
    lookup parameters = {.dns = dns, .loop = loop, .family = family};
    memcpy(parameters.host, host, strlen(host) + 1);
    return submit_lookup(&parameters, found);
}

int gyre_dns_lookup_name(gyre_dns *dns, gyre_loop *loop, const gyre_address *address,
                         gyre_future **found) {
    if (!gyre__dns_is_ip_address(address)) return -EINVAL;
    return submit_lookup(&(lookup){.dns = dns, .loop = loop, .address = *address}, found);
}

static int resolve_for_client(void *dns, gyre_loop *loop, const char *host,
                              gyre_address_kind family, gyre_future **found) {
    return gyre_dns_lookup(dns, loop, host, family, found);
}

gyre_resolver gyre_dns_resolver(gyre_dns *dns) {
    return (gyre_resolver){resolve_for_client, dns};
}
