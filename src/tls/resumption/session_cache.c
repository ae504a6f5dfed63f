/* OpenSSL modifies a session that is in use, so the cache stores and returns copies. A failed
 * allocation only causes a full handshake. */
#include "tls/resumption/session_cache.h"

#include "tls/resumption/session_verification.h"
#include <stdlib.h>
#include <string.h>

typedef struct gyre__tls_cached_session {
    struct gyre__tls_cached_session *older;
    SSL_SESSION *session;
    X509 *client_certificate; /* may be null */
    char host[];
} cache_entry;

static void remove_entry(cache_entry **slot) {
    cache_entry *removed = *slot;
    *slot = removed->older;
    SSL_SESSION_free(removed->session);
    X509_free(removed->client_certificate);
    free(removed);
}

static bool matches_connection(const cache_entry *candidate, const SSL *ssl) {
    const X509 *cached = candidate->client_certificate, *current = SSL_get_certificate(ssl);
    return !strcmp(candidate->host, SSL_get_app_data(ssl)) &&
           (cached && current ? !X509_cmp(cached, current) : cached == current);
}

/* Returns the pointer that refers to the entry for `ssl`. Without such an entry, the pointer refers
 * to the oldest entry if the cache is full, and is otherwise null. */
static cache_entry **find_slot(gyre__tls_session_cache *cache, const SSL *ssl) {
    cache_entry **slot = &cache->newest;
    for (int count = 1; *slot && count < cache->max_count && !matches_connection(*slot, ssl);
         count++)
        slot = &(*slot)->older;
    return slot;
}

static int on_new_session(SSL *ssl, SSL_SESSION *session) {
    gyre__tls_session_cache *cache = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    const char *host = SSL_get_app_data(ssl);
    /* A session whose verification error was overridden on one channel must not be reused by
     * others. */
    if (!host || (SSL_CTX_get_verify_mode(SSL_get_SSL_CTX(ssl)) != SSL_VERIFY_NONE &&
                  SSL_get_verify_result(ssl) != X509_V_OK))
        return 0;
    size_t size = strlen(host) + 1;
    cache_entry *new_entry = malloc(sizeof *new_entry + size);
    if (!new_entry || !(new_entry->session = SSL_SESSION_dup(session))) {
        free(new_entry);
        return 0;
    }
    memcpy(new_entry->host, host, size);
    new_entry->client_certificate = SSL_get_certificate(ssl);
    if (new_entry->client_certificate) X509_up_ref(new_entry->client_certificate);
    pthread_mutex_lock(&cache->lock);
    cache_entry **slot = find_slot(cache, ssl);
    if (*slot) remove_entry(slot);
    new_entry->older = cache->newest;
    cache->newest = new_entry;
    pthread_mutex_unlock(&cache->lock);
    return 0;
}

void gyre__tls_session_cache_attach(gyre__tls_session_cache *cache, SSL_CTX *ssl_ctx,
                                    int max_count) {
    if (!SSL_CTX_set_app_data(ssl_ctx, cache)) return;
    *cache = (gyre__tls_session_cache){.lock = PTHREAD_MUTEX_INITIALIZER, .max_count = max_count};
    SSL_CTX_set_session_cache_mode(ssl_ctx, SSL_SESS_CACHE_CLIENT | SSL_SESS_CACHE_NO_INTERNAL |
                                                SSL_SESS_CACHE_NO_AUTO_CLEAR);
    SSL_CTX_sess_set_new_cb(ssl_ctx, on_new_session);
}

void gyre__tls_session_cache_clear(gyre__tls_session_cache *cache) {
    while (cache->newest) remove_entry(&cache->newest);
}

static void set_cached_session(gyre__tls_session_cache *cache, SSL *ssl) {
    SSL_SESSION *session = nullptr;
    pthread_mutex_lock(&cache->lock);
    cache_entry **slot = find_slot(cache, ssl);
    if (*slot && matches_connection(*slot, ssl)) {
        session = SSL_SESSION_dup((*slot)->session);
        /* Reusing a TLS 1.3 ticket would let an observer correlate the two connections. */
        if (SSL_SESSION_get_protocol_version((*slot)->session) >= TLS1_3_VERSION)
            remove_entry(slot);
    }
    pthread_mutex_unlock(&cache->lock);
    if (session) SSL_set_session(ssl, session);
    SSL_SESSION_free(session);
}

void gyre__tls_session_cache_resume(gyre__tls_session_cache *cache, SSL *ssl, char *host) {
    /* If a callback selects the client's certificate, the identity is not known yet. */
    bool uses_cache = cache->max_count && !SSL_CTX_get_client_cert_cb(SSL_get_SSL_CTX(ssl)) &&
                      SSL_set_app_data(ssl, host);
    if (uses_cache && !SSL_get_session(ssl)) set_cached_session(cache, ssl);
    SSL_SESSION *session = SSL_get_session(ssl);
    if (session && gyre__tls_session_verify(session, ssl) != X509_V_OK)
        SSL_set_session(ssl, nullptr);
}
