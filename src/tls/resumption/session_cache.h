/* A client's session cache, keyed by host and client certificate. The oldest entry is evicted
 * first. Any thread; `lock` guards the list. */
#pragma once

#include <openssl/ssl.h>
#include <pthread.h>

typedef struct {
    pthread_mutex_t lock;
    struct gyre__tls_cached_session *newest;
    int max_count;
} gyre__tls_session_cache;

/* Initializes `cache`, and makes `ssl_ctx` store its new sessions in it. */
void gyre__tls_session_cache_attach(gyre__tls_session_cache *cache, SSL_CTX *ssl_ctx,
                                    int max_count);
void gyre__tls_session_cache_clear(gyre__tls_session_cache *cache);

/* Makes `ssl` offer the cached session for `host` and its client certificate, and cache the next
 * session. Called just before the ClientHello, when the settings of `ssl` are final. `host` must
 * outlive `ssl`. */
void gyre__tls_session_cache_resume(gyre__tls_session_cache *cache, SSL *ssl, char *host);
