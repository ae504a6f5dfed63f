/* A TLS context is one set of gyre_tls_options, loaded into an SSL_CTX. A gyre_tls points to its
 * current context, which gyre_tls_reload replaces. A connection keeps the context it started with.
 *
 * Any thread. A context is immutable, except for `session_cache` and `ticket_keys`, which have
 * their own locks. */
#pragma once

#include "tls/context/pem.h"
#include "tls/resumption/session_cache.h"
#include "tls/resumption/ticket_keys.h"
#include "util/refcount.h"

typedef struct {
    gyre__refcount ref_count;
    SSL_CTX *ssl_ctx;
    int64_t handshake_timeout, record_timeout;
    bool is_server, allow_truncation;
    gyre__tls_session_cache session_cache; /* client only */
    gyre__tls_ticket_keys ticket_keys;     /* server only */
    unsigned char *protocols;              /* in ALPN's wire format: length-prefixed names */
    size_t protocols_size;
    size_t identity_count;
    gyre__tls_identity identities[];
} gyre__tls_context;

/* Returns a new reference to the current context of `tls`. */
gyre__tls_context *gyre__tls_acquire_context(gyre_tls *tls);
void gyre__tls_context_release(gyre__tls_context *self);

/* Applies gyre_tls_prefer_protocol, with valid names, to `ssl`. Returns 0 or -ENOMEM. */
[[nodiscard]] int gyre__tls_context_prefer_protocol(const gyre__tls_context *self, SSL *ssl,
                                                    const char *protocol, const char *fallback);
