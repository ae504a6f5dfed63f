#include "tls/context/trust_store.h"

#include "tls/context/pem.h"
#include "tls/errors.h"

/* Ends the search through CAs that have cross-signed each other. */
static constexpr int MAX_ANCESTOR_COUNT = 8;

/* The CRLs need no signature check here, since they come from the same file as the roots. */
static bool is_listed_in_crl(X509_STORE_CTX *verification, X509 *certificate) {
    STACK_OF(X509_CRL) *crls =
        X509_STORE_CTX_get1_crls(verification, X509_get_issuer_name(certificate));
    bool is_found = false;
    for (int i = 0; !is_found && i < sk_X509_CRL_num(crls); i++)
        is_found = X509_CRL_get0_by_cert(sk_X509_CRL_value(crls, i), nullptr, certificate) == 1;
    sk_X509_CRL_pop_free(crls, X509_CRL_free);
    return is_found;
}

/* A chain ends at its first trusted certificate, the anchor. OpenSSL does not look at the anchor's
 * issuers in the store. */
static bool is_anchor_revoked(X509_STORE_CTX *verification, X509 *anchor) {
    bool is_revoked = false;
    X509 *current = X509_up_ref(anchor) ? anchor : nullptr;
    for (int i = 0; current && !is_revoked && i < MAX_ANCESTOR_COUNT; i++) {
        X509 *issuer = nullptr;
        is_revoked = is_listed_in_crl(verification, current);
        if (X509_self_signed(current, 0) != 1)
            X509_STORE_CTX_get1_issuer(&issuer, verification, current);
        X509_free(current);
        current = issuer;
    }
    X509_free(current);
    return is_revoked;
}

/* OpenSSL selects one CRL for each certificate, and fails if there is none. This callback checks
 * all loaded CRLs, such as a delta CRL or several partitions, and requires none. */
static int check_all_crls(int is_valid, X509_STORE_CTX *verification) {
    X509 *certificate = X509_STORE_CTX_get_current_cert(verification);
    bool is_anchor = X509_STORE_CTX_get_error_depth(verification) ==
                     sk_X509_num(X509_STORE_CTX_get0_chain(verification)) - 1;
    switch (is_valid ? X509_V_OK : X509_STORE_CTX_get_error(verification)) {
    case X509_V_OK:
    case X509_V_ERR_UNABLE_TO_GET_CRL:
    case X509_V_ERR_DIFFERENT_CRL_SCOPE:
        break;
    case X509_V_ERR_CRL_SIGNATURE_FAILURE:
    case X509_V_ERR_KEYUSAGE_NO_CRL_SIGN:
        /* OpenSSL assumes that an anchor signed its own CRL, even if the anchor is not a root. */
        if (!is_anchor || X509_self_signed(certificate, 0) == 1) return false;
        gyre__tls_clear_errors();
        break;
    default:
        return false;
    }
    bool is_revoked = is_anchor ? is_anchor_revoked(verification, certificate)
                                : is_listed_in_crl(verification, certificate);
    X509_STORE_CTX_set_error(verification, is_revoked ? X509_V_ERR_CERT_REVOKED : X509_V_OK);
    return !is_revoked;
}

static int add_crls(X509_STORE *store, const STACK_OF(X509_CRL) * crls) {
    if (!sk_X509_CRL_num(crls)) return 0;
    for (int i = 0; i < sk_X509_CRL_num(crls); i++)
        if (!X509_STORE_add_crl(store, sk_X509_CRL_value(crls, i))) return -ENOMEM;
    X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL);
    /* Set on the store, so that it survives the application's SSL_set_verify with a null callback.
     */
    X509_STORE_set_verify_cb(store, check_all_crls);
    return 0;
}

int gyre__tls_trust_store_load(SSL_CTX *ssl_ctx, bool is_server, const gyre_tls_options *options) {
    X509_STORE *store = SSL_CTX_get_cert_store(ssl_ctx);
    gyre__tls_roots roots = {};
    int error = gyre__tls_roots_load(&roots, options->ca_file, options->ca_pem, &options->logger);
    for (int i = 0; !error && i < sk_X509_num(roots.certificates); i++) {
        X509 *root = sk_X509_value(roots.certificates, i);
        if (!X509_STORE_add_cert(store, root) ||
            (is_server && !SSL_CTX_add_client_CA(ssl_ctx, root)))
            error = -ENOMEM;
    }
    if (!error) error = add_crls(store, roots.crls);
    gyre__tls_roots_clear(&roots);
    /* Every certificate in `ca_file` or `ca_pem` is trusted, even if it is not self-signed. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(ssl_ctx), X509_V_FLAG_PARTIAL_CHAIN);
    return error;
}
