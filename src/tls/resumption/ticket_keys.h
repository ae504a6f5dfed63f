/* The keys with which a server encrypts its session tickets. A stolen key reveals the TLS 1.2
 * sessions in its tickets. So a key encrypts for one session lifetime, decrypts for one more, and
 * is then erased. Any thread; `lock` guards both keys. */
#pragma once

#include <openssl/ssl.h>
#include <pthread.h>

typedef struct {
    struct {
        unsigned char name[16], cipher[32], mac[32];
    } material;
    int64_t creation_time; /* in seconds, on the loops' clock */
    bool is_valid;
} gyre__tls_ticket_key;

typedef struct {
    pthread_mutex_t lock;
    gyre__tls_ticket_key current, previous;
} gyre__tls_ticket_keys;

/* Initializes `keys`, and installs the ticket callbacks of `ssl_ctx`. */
void gyre__tls_ticket_keys_attach(gyre__tls_ticket_keys *keys, SSL_CTX *ssl_ctx);
void gyre__tls_ticket_keys_clear(gyre__tls_ticket_keys *keys);
