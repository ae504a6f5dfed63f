#include "tls/context/policy.h"

#include "tls/errors.h"
#include "util/math.h"
#include <stdio.h>
#include <string.h>

/* All have forward secrecy and authenticated encryption. The fastest come first. */
static const char *const ciphers_1_3[] = {"TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384",
                                          "TLS_CHACHA20_POLY1305_SHA256", nullptr};
static const char *const ciphers_1_2[] = {"ECDHE-ECDSA-AES128-GCM-SHA256",
                                          "ECDHE-RSA-AES128-GCM-SHA256",
                                          "ECDHE-ECDSA-AES256-GCM-SHA384",
                                          "ECDHE-RSA-AES256-GCM-SHA384",
                                          "ECDHE-ECDSA-CHACHA20-POLY1305",
                                          "ECDHE-RSA-CHACHA20-POLY1305",
                                          nullptr};

/* Colon-separated names. `text` is large enough for either array above. */
typedef struct {
    char text[256];
} cipher_list;

static bool is_cipher_permitted(const SSL_CTX *ssl_ctx, const char *name) {
    const STACK_OF(SSL_CIPHER) *permitted = SSL_CTX_get_ciphers(ssl_ctx);
    for (int i = 0; i < sk_SSL_CIPHER_num(permitted); i++)
        if (!strcmp(SSL_CIPHER_get_name(sk_SSL_CIPHER_value(permitted, i)), name)) return true;
    return false;
}

static cipher_list filter_ciphers(const SSL_CTX *ssl_ctx, const char *const *names) {
    cipher_list list = {};
    for (size_t size = 0; *names; names++)
        if (is_cipher_permitted(ssl_ctx, *names))
            size += (size_t)snprintf(list.text + size, sizeof list.text - size, "%s%s",
                                     size ? ":" : "", *names);
    return list;
}

int gyre__tls_policy_apply(SSL_CTX *ssl_ctx, const gyre_tls_options *options) {
    SSL_CTX_set_options(ssl_ctx, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_COMPRESSION |
                                     SSL_OP_CIPHER_SERVER_PREFERENCE | SSL_OP_PRIORITIZE_CHACHA);
    cipher_list list_1_2 = filter_ciphers(ssl_ctx, ciphers_1_2);
    cipher_list list_1_3 = filter_ciphers(ssl_ctx, ciphers_1_3);
    long min_version = options->min_version, max_version = options->max_version;
    if (!min_version)
        min_version = GYRE__MAX(SSL_CTX_get_min_proto_version(ssl_ctx), TLS1_2_VERSION);
    if (!max_version) max_version = SSL_CTX_get_max_proto_version(ssl_ctx);
    if (!max_version) max_version = TLS1_3_VERSION;
    if (!list_1_2.text[0]) min_version = GYRE__MAX(min_version, TLS1_3_VERSION);
    if (!list_1_3.text[0]) max_version = GYRE__MIN(max_version, TLS1_2_VERSION);
    if (min_version > max_version)
        return gyre__tls_log_load_error(
            &options->logger, GYRE_ETLS,
            "no version is left: the options, and the versions and ciphers in "
            "OpenSSL's configuration, require at least %#06lx and at most "
            "%#06lx (TLS 1.2 is 0x0303)",
            min_version, max_version);
    if (SSL_CTX_set_min_proto_version(ssl_ctx, min_version) &&
        SSL_CTX_set_max_proto_version(ssl_ctx, max_version) &&
        SSL_CTX_set_ciphersuites(ssl_ctx, list_1_3.text) &&
        (!list_1_2.text[0] || SSL_CTX_set_cipher_list(ssl_ctx, list_1_2.text)))
        return 0;
    return gyre__tls_log_load_error(&options->logger, GYRE_ETLS,
                                    "cannot set the versions and ciphers");
}
