#include "web/client/transport.h"

int gyre__web_transport_init(gyre__web_transport *self, gyre_resolver resolver) {
    *self = (gyre__web_transport){.resolver = resolver};
    if (resolver.lookup) return 0;
    int error = gyre_dns_new(nullptr, &self->dns);
    if (!error) self->resolver = gyre_dns_resolver(self->dns);
    return error;
}

void gyre__web_transport_destroy(gyre__web_transport *self) {
    gyre_dns_free(self->dns);
    gyre_tls_release(self->tls);
}
