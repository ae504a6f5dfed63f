/* Certificates, keys and CRLs from PEM files and texts. Each failure is logged. */
#pragma once

#include <gyre/tls.h>
#include <openssl/x509.h>

typedef struct {
    X509 *certificate;
    STACK_OF(X509) * chain; /* each certificate is followed by its issuer */
    EVP_PKEY *key;
} gyre__tls_identity;

/* `identity` must be zeroed. The caller clears it, also on failure. */
[[nodiscard]] int gyre__tls_identity_load(gyre__tls_identity *identity,
                                          const gyre_tls_identity *options,
                                          const gyre_logger *logger);
void gyre__tls_identity_clear(gyre__tls_identity *identity);

typedef struct {
    STACK_OF(X509) * certificates; /* one or more */
    STACK_OF(X509_CRL) * crls;
} gyre__tls_roots;

/* Reads `file`, or `text` if `file` is null. `roots` must be zeroed. The caller clears it, also on
 * failure. */
[[nodiscard]] int gyre__tls_roots_load(gyre__tls_roots *roots, const char *file, const char *text,
                                       const gyre_logger *logger);
void gyre__tls_roots_clear(gyre__tls_roots *roots);
