/* SipHash-1-3. Without the secret, a client cannot choose keys that collide. */
#ifndef KV_HASH_H
#define KV_HASH_H

#include "slice.h"

typedef struct hash_secret {
    uint64_t low, high;
} hash_secret;

uint64_t hash_slice(const hash_secret *secret, kv_slice key);

#endif
