/* A serialized session has the peer's certificate but not its chain. So a ticket's application data
 * is one byte that tells whether a certificate was requested, and then the intermediates as DER. */
#include "tls/resumption/session_verification.h"

#include <openssl/err.h>

/* A ticket must stay below 64 KiB. A client with a longer chain gets full handshakes. */
static constexpr size_t MAX_TICKET_DATA_SIZE = 16 << 10;

static bool is_verifying_peer(const SSL *ssl) {
    return SSL_get_verify_mode(ssl) & SSL_VERIFY_PEER;
}

bool gyre__tls_session_record_verification(SSL *ssl) {
    /* A resumed session keeps the data of its first ticket. */
    if (SSL_session_reused(ssl)) return true;
    unsigned char data[MAX_TICKET_DATA_SIZE], *end = data;
    *end++ = is_verifying_peer(ssl);
    const STACK_OF(X509) *chain = SSL_get0_verified_chain(ssl);
    for (int i = 1; i < sk_X509_num(chain) - 1; i++) {
        const X509 *intermediate = sk_X509_value(chain, i);
        if (i2d_X509(intermediate, nullptr) <= data + sizeof data - end)
            i2d_X509(intermediate, &end);
    }
    return SSL_SESSION_set1_ticket_appdata(SSL_get_session(ssl), data, (size_t)(end - data));
}

static size_t get_ticket_data(SSL_SESSION *session, const unsigned char **data) {
    size_t size = 0;
    SSL_SESSION_get0_ticket_appdata(session, (void **)data, &size);
    return size;
}

bool gyre__tls_session_lacks_certificate_request(SSL_SESSION *session, const SSL *ssl) {
    const unsigned char *data = nullptr;
    return is_verifying_peer(ssl) && !(get_ticket_data(session, &data) && data[0]);
}

/* Returns a new stack. If memory runs out, the stack is incomplete, which only fails the
 * verification. */
static STACK_OF(X509) * copy_intermediates(SSL_SESSION *session, const SSL *ssl) {
    STACK_OF(X509) *received =
        session == SSL_get_session(ssl) ? SSL_get_peer_cert_chain(ssl) : nullptr;
    if (received) return X509_chain_up_ref(received);
    const unsigned char *data = nullptr;
    size_t size = get_ticket_data(session, &data);
    if (!size) return nullptr;
    STACK_OF(X509) *intermediates = sk_X509_new_null();
    for (const unsigned char *next = data + 1; next < data + size;) {
        X509 *certificate = d2i_X509(nullptr, &next, data + size - next);
        if (certificate && sk_X509_push(intermediates, certificate) > 0) continue;
        X509_free(certificate);
        break;
    }
    return intermediates;
}

static bool init_verification(X509_STORE_CTX *verification, SSL *ssl, X509 *peer,
                              STACK_OF(X509) * intermediates) {
    X509_STORE *store = nullptr;
    SSL_get0_verify_cert_store(ssl, &store);
    if (!store) store = SSL_CTX_get_cert_store(SSL_get_SSL_CTX(ssl));
    if (!X509_STORE_CTX_init(verification, store, peer, intermediates)) return false;
    X509_VERIFY_PARAM *parameters = X509_STORE_CTX_get0_param(verification);
    X509_VERIFY_PARAM_set_auth_level(parameters, SSL_get_security_level(ssl));
    X509_STORE_CTX_set0_dane(verification, SSL_get0_dane(ssl));
    SSL_verify_cb callback = SSL_get_verify_callback(ssl);
    if (callback) X509_STORE_CTX_set_verify_cb(verification, callback);
    const char *purpose = SSL_is_server(ssl) ? "ssl_client" : "ssl_server";
    return X509_STORE_CTX_set_default(verification, purpose) &&
           X509_VERIFY_PARAM_set1(parameters, SSL_get0_param(ssl)) &&
           X509_STORE_CTX_set_ex_data(verification, SSL_get_ex_data_X509_STORE_CTX_idx(), ssl);
}

int gyre__tls_session_verify(SSL_SESSION *session, SSL *ssl) {
    if (!is_verifying_peer(ssl)) return X509_V_OK;
    X509 *peer = SSL_SESSION_get0_peer(session);
    if (!peer)
        return SSL_get_verify_mode(ssl) & SSL_VERIFY_FAIL_IF_NO_PEER_CERT
                   ? X509_V_ERR_APPLICATION_VERIFICATION
                   : X509_V_OK;
    /* Keeps these errors separate from the errors of the handshake in progress. */
    ERR_set_mark();
    STACK_OF(X509) *intermediates = copy_intermediates(session, ssl);
    X509_STORE_CTX *verification = X509_STORE_CTX_new();
    int result = X509_V_ERR_OUT_OF_MEM;
    if (verification && init_verification(verification, ssl, peer, intermediates)) {
        bool is_accepted = X509_verify_cert(verification) == 1;
        /* An error that a callback overrode also counts, since the resumed session would report
         * X509_V_OK. */
        result = X509_STORE_CTX_get_error(verification);
        if (!is_accepted && result == X509_V_OK) result = X509_V_ERR_UNSPECIFIED;
    }
    X509_STORE_CTX_free(verification);
    sk_X509_pop_free(intermediates, X509_free);
    ERR_pop_to_mark();
    return result;
}
