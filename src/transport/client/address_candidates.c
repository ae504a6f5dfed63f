#include "transport/client/address_candidates.h"

#include "executor/future/future.h"
#include "transport/socket/address.h"
#include <gyre/future.h>
#include <gyre/services.h>

static const gyre_address_kind family_kinds[] = {[GYRE__FAMILY_IPV6] = GYRE_ADDRESS_IPV6,
                                                 [GYRE__FAMILY_IPV4] = GYRE_ADDRESS_IPV4};

static int start_lookup(gyre__candidates *self, const gyre_client_options *options, size_t index) {
    char host[GYRE_ADDRESS_TEXT_SIZE];
    const gyre_resolver *resolver = &options->resolver;
    gyre_address_host(&self->target, host);
    if (!resolver->lookup) {
        gyre_loop_log_limited(options->loop, GYRE_LOG_ERROR,
                              "connecting to \"%s\" needs a resolver, as from gyre/dns.h", host);
        return GYRE_ENORESOLVER;
    }
    gyre_future *lookup = nullptr;
    int error =
        resolver->lookup(resolver->context, options->loop, host, family_kinds[index], &lookup);
    if (error) return gyre_loop_check_result(options->loop, "the resolver's lookup", error);
    self->families[index].lookup = lookup;
    if (lookup && gyre_future_loop(lookup) == options->loop) return 0;
    gyre_loop_log(options->loop, GYRE_LOG_ERROR,
                  "gyre_client_connect: resolver.lookup returned no future, or a future of another "
                  "loop; expected a future of options->loop");
    return -EINVAL;
}

int gyre__candidates_start(gyre__candidates *self, const gyre_client_options *options,
                           gyre_address_kind required_family) {
    gyre_address_kind kind = gyre_address_get_kind(&self->target);
    if (kind != GYRE_ADDRESS_NAME && kind != GYRE_ADDRESS_ANY) {
        gyre__candidates_queue_target(self);
        return 0;
    }
    /* A server on this machine is likelier to lack IPv6 than IPv4. */
    self->next_family = kind == GYRE_ADDRESS_ANY ? GYRE__FAMILY_IPV4 : GYRE__FAMILY_IPV6;
    int error = 0;
    for (size_t i = 0; i < GYRE__FAMILY_COUNT && !error; i++) {
        if (required_family != GYRE_ADDRESS_NONE && required_family != family_kinds[i]) continue;
        if (kind == GYRE_ADDRESS_ANY)
            self->families[i].remaining = (gyre_address_list){&self->target, 1};
        else
            error = start_lookup(self, options, i);
    }
    return error;
}

void gyre__candidates_listen(gyre__candidates *self, gyre_listener_fn on_lookup, void *arg) {
    for (gyre__family_candidates *family = self->families;
         family < self->families + GYRE__FAMILY_COUNT; family++) {
        family->is_lookup_pending = family->lookup != nullptr;
        if (family->is_lookup_pending)
            gyre__future_attach(family->lookup, &family->listener, on_lookup, arg);
    }
}

int gyre__candidates_add(gyre__candidates *self, gyre_future *lookup) {
    gyre__family_candidates *family = &self->families[GYRE__FAMILY_IPV6];
    if (family->lookup != lookup || !family->is_lookup_pending)
        family = &self->families[GYRE__FAMILY_IPV4];
    family->is_lookup_pending = false;
    if (gyre_future_status(lookup)) return gyre_future_status(lookup);
    const gyre_address_list *addresses = gyre_future_value(lookup);
    if (addresses) family->remaining = *addresses;
    return family->remaining.count ? 0 : GYRE_EHOSTNOTFOUND;
}

bool gyre__candidates_take(gyre__candidates *self, gyre_address *address) {
    size_t index = self->next_family;
    if (!self->families[index].remaining.count) index = !index;
    gyre_address_list *remaining = &self->families[index].remaining;
    if (!remaining->count) return false;
    *address = *remaining->items++;
    remaining->count--;
    self->next_family = !index;
    uint16_t port = gyre_address_port(&self->target);
    if (gyre_address_get_kind(address) == GYRE_ADDRESS_ANY)
        *address =
            gyre__address_make_loopback(index == GYRE__FAMILY_IPV4 ? AF_INET : AF_INET6, port);
    else
        gyre_address_set_port(address, port);
    return true;
}

void gyre__candidates_clear(gyre__candidates *self) {
    for (size_t i = 0; i < GYRE__FAMILY_COUNT; i++) {
        gyre__family_candidates *family = &self->families[i];
        if (family->is_lookup_pending) gyre__future_detach(family->lookup, &family->listener);
        if (family->lookup) gyre_future_cancel(family->lookup);
        gyre_future_release(family->lookup);
        *family = (gyre__family_candidates){};
    }
}
