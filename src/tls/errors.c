#include "tls/errors.h"

#include <gyre/error.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int gyre__tls_map_verify_result(long result) {
    switch (result) {
    case X509_V_ERR_CERT_HAS_EXPIRED:
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return GYRE_ECERTEXPIRED;
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return GYRE_ECERTNAME;
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_CERT_UNTRUSTED:
        return GYRE_ECERTISSUER;
    case X509_V_ERR_CERT_REVOKED:
        return GYRE_ECERTREVOKED;
    case X509_V_ERR_OUT_OF_MEM:
        return -ENOMEM;
    default:
        return GYRE_ECERT;
    }
}

static int map_ssl_reason(int reason) {
    switch (reason) {
    case SSL_R_HTTP_REQUEST:
    case SSL_R_HTTPS_PROXY_REQUEST:
        return GYRE_EPLAINHTTP;
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
        return GYRE_ECERTEXPIRED;
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
        return GYRE_ECERTISSUER;
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
        return GYRE_ECERTREVOKED;
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
        return GYRE_ECERT;
    default:
        return GYRE_ETLS;
    }
}

static const char *describe_verify_result(const SSL *ssl) {
    long result = SSL_get_verify_result(ssl);
    const X509 *peer = sk_X509_value(SSL_get0_verified_chain(ssl), 0);
    if (gyre__tls_map_verify_result(result) == GYRE_ECERTNAME && peer &&
        X509_get_ext_by_NID(peer, NID_subject_alt_name, -1) < 0)
        return "the certificate has no subjectAltName, and a Common Name does not identify a host";
    return X509_verify_cert_error_string(result);
}

int gyre__tls_take_error(const SSL *ssl, const char **reason) {
    int code = GYRE_ETLS;
    *reason = nullptr;
    /* The oldest entry is closest to the cause, but a later entry may map to a more specific code.
     */
    for (unsigned long entry = 0; code == GYRE_ETLS && (entry = ERR_get_error());) {
        if (ERR_GET_REASON(entry) == ERR_R_MALLOC_FAILURE)
            code = -ENOMEM;
        else if (ERR_GET_LIB(entry) == ERR_LIB_SSL)
            code = map_ssl_reason(ERR_GET_REASON(entry));
        if (!*reason || code != GYRE_ETLS) *reason = ERR_reason_error_string(entry);
        if (ERR_GET_LIB(entry) == ERR_LIB_SSL &&
            ERR_GET_REASON(entry) == SSL_R_CERTIFICATE_VERIFY_FAILED) {
            code = gyre__tls_map_verify_result(SSL_get_verify_result(ssl));
            *reason = describe_verify_result(ssl);
        }
    }
    if (!*reason) *reason = "the peer closed the connection";
    gyre__tls_clear_errors();
    return code;
}

int gyre__tls_log_load_error(const gyre_logger *logger, int error, const char *format, ...) {
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    unsigned long entry = ERR_peek_error();
    const char *reason = entry ? ERR_reason_error_string(entry) : nullptr;
    ERR_clear_error();
    gyre_log(*logger, "TLS", GYRE_LOG_ERROR, "%s%s%s", message, reason ? ": " : "",
             reason ? reason : "");
    return ERR_GET_REASON(entry) == ERR_R_MALLOC_FAILURE ? -ENOMEM : error;
}
