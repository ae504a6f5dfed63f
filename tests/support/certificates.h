/* Generates certificates at test time, so that the repository contains no private key. Python
 * tests use certificates.py. */
#pragma once

#include <openssl/types.h>

/* In PEM format. */
typedef struct {
    char certificate[2048], key[2048];
} test_certificate;

typedef struct {
    const char *subject; /* the common name */
    const char *names;   /* such as "DNS:localhost,IP:127.0.0.1"; NULL for an authority */
    const test_certificate *issuer; /* NULL for a self-signed certificate */
    int days_from_now;              /* the middle of a validity period of two days */
    bool rsa;                       /* instead of P-256 */
} certificate_request;

test_certificate create_certificate(certificate_request request);

/* The caller frees the results. */
X509 *certificate_parse(const test_certificate *certificate);
EVP_PKEY *certificate_parse_key(const test_certificate *certificate);

typedef struct {
    char pem[1024];
} test_crl;

/* Returns a CRL that lists `revoked`, or an empty CRL if `revoked` is NULL. `days_from_now` is as
 * in certificate_request. */
test_crl create_crl(const test_certificate *issuer, const test_certificate *revoked,
                    int days_from_now);
