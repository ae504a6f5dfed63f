#include "tls/resumption/ticket_keys.h"

#include "tls/connection.h"
#include "tls/resumption/session_verification.h"
#include <gyre/loop.h>
#include <openssl/core_names.h>
#include <openssl/rand.h>
#include <string.h>

/* The return values of OpenSSL's ticket key callback. */
enum { KEY_ERROR = -1, KEY_NOT_FOUND = 0, KEY_FOUND = 1, KEY_FOUND_RENEW_TICKET = 2 };

static void rotate_keys(gyre__tls_ticket_keys *self, int64_t now, int64_t lifetime) {
    if (!self->current.is_valid || now - self->current.creation_time >= lifetime) {
        gyre__tls_ticket_key *new_key = &self->current;
        self->previous = *new_key;
        new_key->creation_time = now;
        new_key->is_valid =
            RAND_priv_bytes((unsigned char *)&new_key->material, sizeof new_key->material) == 1;
    }
    if (self->previous.is_valid && (now - self->previous.creation_time) / 2 >= lifetime)
        OPENSSL_cleanse(&self->previous, sizeof self->previous);
}

static bool has_name(const gyre__tls_ticket_key *candidate, const unsigned char *name) {
    return candidate->is_valid &&
           !memcmp(candidate->material.name, name, sizeof candidate->material.name);
}

/* Copies the key called `name` to `key`, or the current key if `name` is null. */
static int find_key(SSL *ssl, const unsigned char *name, gyre__tls_ticket_key *key) {
    const gyre__tls_connection *connection = BIO_get_data(SSL_get_rbio(ssl));
    gyre__tls_ticket_keys *self = &connection->tls_context->ticket_keys;
    int64_t now = gyre_loop_now(gyre_context_loop(connection->context)) / GYRE_SECONDS(1);
    int64_t lifetime = SSL_CTX_get_timeout(connection->tls_context->ssl_ctx);
    pthread_mutex_lock(&self->lock);
    rotate_keys(self, now, lifetime);
    bool is_previous = name && has_name(&self->previous, name);
    *key = is_previous ? self->previous : self->current;
    pthread_mutex_unlock(&self->lock);
    if (!name) return key->is_valid ? KEY_FOUND : KEY_ERROR;
    if (!has_name(key, name)) return KEY_NOT_FOUND;
    /* A TLS 1.3 client uses a ticket only once, so it needs a new ticket. */
    return SSL_version(ssl) >= TLS1_3_VERSION ? KEY_FOUND_RENEW_TICKET : KEY_FOUND;
}

static bool init_crypto(const gyre__tls_ticket_key *key, const unsigned char *iv,
                        EVP_CIPHER_CTX *cipher, EVP_MAC_CTX *mac, int is_encrypting) {
    OSSL_PARAM parameters[] = {
        OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)"SHA256", 0),
        OSSL_PARAM_construct_octet_string(OSSL_MAC_PARAM_KEY, (void *)key->material.mac,
                                          sizeof key->material.mac),
        OSSL_PARAM_construct_end()};
    return EVP_MAC_CTX_set_params(mac, parameters) &&
           EVP_CipherInit_ex(cipher, EVP_aes_256_cbc(), nullptr, key->material.cipher, iv,
                             is_encrypting);
}

static int on_ticket_key(SSL *ssl, unsigned char *name, unsigned char *iv, EVP_CIPHER_CTX *cipher,
                         EVP_MAC_CTX *mac, int is_encrypting) {
    if (is_encrypting && RAND_bytes(iv, EVP_MAX_IV_LENGTH) != 1) return KEY_ERROR;
    gyre__tls_ticket_key key;
    int result = find_key(ssl, is_encrypting ? nullptr : name, &key);
    if (is_encrypting) memcpy(name, key.material.name, sizeof key.material.name);
    if (result >= KEY_FOUND && !init_crypto(&key, iv, cipher, mac, is_encrypting))
        result = KEY_ERROR;
    OPENSSL_cleanse(&key, sizeof key);
    return result;
}

static int on_generate_ticket(SSL *ssl, void *) {
    return gyre__tls_session_record_verification(ssl);
}

static SSL_TICKET_RETURN validate_ticket(SSL *ssl, SSL_SESSION *session, const unsigned char *,
                                         size_t, SSL_TICKET_STATUS status, void *) {
    bool is_decrypted = status == SSL_TICKET_SUCCESS || status == SSL_TICKET_SUCCESS_RENEW;
    if (!is_decrypted || gyre__tls_session_lacks_certificate_request(session, ssl) ||
        gyre__tls_session_verify(session, ssl) != X509_V_OK)
        return SSL_TICKET_RETURN_IGNORE_RENEW;
    return status == SSL_TICKET_SUCCESS ? SSL_TICKET_RETURN_USE : SSL_TICKET_RETURN_USE_RENEW;
}

void gyre__tls_ticket_keys_attach(gyre__tls_ticket_keys *keys, SSL_CTX *ssl_ctx) {
    *keys = (gyre__tls_ticket_keys){.lock = PTHREAD_MUTEX_INITIALIZER};
    SSL_CTX_set_tlsext_ticket_key_evp_cb(ssl_ctx, on_ticket_key);
    SSL_CTX_set_session_ticket_cb(ssl_ctx, on_generate_ticket, validate_ticket, nullptr);
}

void gyre__tls_ticket_keys_clear(gyre__tls_ticket_keys *keys) {
    OPENSSL_cleanse(keys, sizeof *keys);
}
