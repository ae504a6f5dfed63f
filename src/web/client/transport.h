/* Name resolution and TLS for the clients of gyre::web. */
#pragma once

#include "util/validator.h"
#include <gyre/dns.h>
#include <gyre/tls.h>

typedef struct {
    gyre_resolver resolver;
    gyre_dns *dns; /* NULL if the resolver is the application's */
    gyre_tls *tls; /* set by the owner, or NULL */
} gyre__web_transport;

/* Uses `resolver`, or a new gyre_dns if that is zeroed. Returns as gyre_dns_new. */
int gyre__web_transport_init(gyre__web_transport *self, gyre_resolver resolver);

void gyre__web_transport_destroy(gyre__web_transport *self);
