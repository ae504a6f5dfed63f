/* The key-value store, shared by all loops. One mutex makes each command atomic, as in Redis, while
 * reading, parsing and sending run in parallel. Times are in milliseconds on the loops' clock. */
#ifndef KV_STORE_H
#define KV_STORE_H

#include "expiry_heap.h"

typedef struct kv_store kv_store;

/* Returns 0 or a gyre error code. */
int store_new(kv_store **store);
void store_free(kv_store *store);

/* `now` is the caller's time in nanoseconds. The functions after store_unlock require the lock,
 * except store_prefetch. */
void store_lock(kv_store *store, int64_t now);
void store_unlock(kv_store *store);

/* Returns the latest time passed to store_lock, so the result is monotonic across loops. */
int64_t store_get_time(const kv_store *store);

/* Includes expired keys that are not yet freed. */
size_t store_get_key_count(const kv_store *store);

/* Returns NULL if `key` is missing or has expired. The entry is valid until `key` is modified or
 * the store is unlocked. */
kv_entry *store_find(kv_store *store, kv_slice key);
void store_remove(kv_store *store, kv_entry *entry);

/* store_set and store_set_expiry return false and change nothing if an allocation fails. `expiry`
 * may be NO_EXPIRY_TIME. */
bool store_set(kv_store *store, kv_slice key, kv_slice value, int64_t expiry);
bool store_set_expiry(kv_store *store, kv_entry *entry, int64_t expiry);
int64_t store_get_expiry(const kv_store *store, const kv_entry *entry);

/* Frees at most `max_count` expired keys. */
void store_remove_expired(kv_store *store, size_t max_count);

enum { MAX_PREFETCH_KEYS = 64 };

/* Prefetches the entries of `keys` into the CPU cache. `count` is at most MAX_PREFETCH_KEYS. The
 * caller must not hold the lock. */
void store_prefetch(kv_store *store, const kv_slice *keys, size_t count);

#endif
