/* The roots and the certificate revocation lists (CRLs) that peers are verified against. */
#pragma once

#include <gyre/tls.h>
#include <openssl/ssl.h>

/* Loads `ca_file` or `ca_pem` into the store of `ssl_ctx`. */
[[nodiscard]] int gyre__tls_trust_store_load(SSL_CTX *ssl_ctx, bool is_server,
                                             const gyre_tls_options *options);
