/* A hash table with linear probing. Each slot stores its key's hash, so a lookup dereferences only
 * the matching entry. Entries outlive connections and are shared by all loops, so they are
 * allocated with malloc. */
#include "store.h"

#include "hash.h"

#include <gyre/clock.h>
#include <gyre/error.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

static constexpr size_t MIN_SLOTS = 16;
/* More than the one key that a command can add, so expired keys cannot accumulate under load. */
static constexpr size_t MAX_EXPIRED_PER_LOCK = 2;

typedef struct kv_slot {
    uint64_t hash;
    kv_entry *entry;
} kv_slot;

struct kv_store {
    pthread_mutex_t lock;
    int64_t now;
    hash_secret secret;
    kv_slot *slots;
    size_t capacity; /* A power of two. */
    size_t count;
    expiry_heap expiries;
};

static bool resize_table(kv_store *store, size_t capacity) {
    kv_slot *slots = calloc(capacity, sizeof *slots);
    if (!slots) return false;
    for (size_t i = 0; i < store->capacity; i++) {
        if (!store->slots[i].entry) continue;
        size_t index = store->slots[i].hash & (capacity - 1);
        while (slots[index].entry) index = (index + 1) & (capacity - 1);
        slots[index] = store->slots[i];
    }
    free(store->slots);
    store->slots = slots;
    store->capacity = capacity;
    return true;
}

int store_new(kv_store **store) {
    hash_secret secret;
    if (getentropy(&secret, sizeof secret) < 0) return -errno;
    kv_store *new_store = malloc(sizeof *new_store);
    if (new_store) *new_store = (kv_store){.lock = PTHREAD_MUTEX_INITIALIZER, .secret = secret};
    if (!new_store || !resize_table(new_store, MIN_SLOTS)) {
        free(new_store);
        return -ENOMEM;
    }
    *store = new_store;
    return 0;
}

void store_free(kv_store *store) {
    for (size_t i = 0; i < store->capacity; i++) free(store->slots[i].entry);
    free(store->slots);
    free(store->expiries.nodes);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

void store_lock(kv_store *store, int64_t now) {
    pthread_mutex_lock(&store->lock);
    if (now / GYRE_MS(1) > store->now) store->now = now / GYRE_MS(1);
    store_remove_expired(store, MAX_EXPIRED_PER_LOCK);
}

void store_unlock(kv_store *store) {
    pthread_mutex_unlock(&store->lock);
}

int64_t store_get_time(const kv_store *store) {
    return store->now;
}

size_t store_get_key_count(const kv_store *store) {
    return store->count;
}

/* Returns the slot of `key`, or else the empty slot for inserting it, with `hash` set. */
static kv_slot *find_slot(kv_store *store, kv_slice key) {
    uint64_t hash = hash_slice(&store->secret, key);
    for (size_t index = hash;; index++) {
        kv_slot *slot = &store->slots[index & (store->capacity - 1)];
        if (!slot->entry) {
            slot->hash = hash;
            return slot;
        }
        if (slot->hash == hash && slot->entry->key_size == key.size &&
            memcmp(slot->entry->bytes, key.bytes, key.size) == 0)
            return slot;
    }
}

void store_prefetch(kv_store *store, const kv_slice *keys, size_t count) {
    uint64_t hashes[MAX_PREFETCH_KEYS];
    pthread_mutex_lock(&store->lock);
    size_t mask = store->capacity - 1;
    for (size_t i = 0; i < count; i++) {
        hashes[i] = hash_slice(&store->secret, keys[i]);
        __builtin_prefetch(&store->slots[hashes[i] & mask]);
    }
    for (size_t i = 0; i < count; i++) {
        size_t index = hashes[i] & mask;
        while (store->slots[index].entry && store->slots[index].hash != hashes[i])
            index = (index + 1) & mask;
        const kv_entry *entry = store->slots[index].entry;
        if (!entry) continue;
        __builtin_prefetch(entry);
        __builtin_prefetch(entry->bytes + keys[i].size);
    }
    pthread_mutex_unlock(&store->lock);
}

kv_entry *store_find(kv_store *store, kv_slice key) {
    kv_entry *entry = find_slot(store, key)->entry;
    if (!entry || store_get_expiry(store, entry) >= store->now) return entry;
    store_remove(store, entry);
    return nullptr;
}

static void free_entry(kv_store *store, kv_entry *entry) {
    expiry_heap_set(&store->expiries, entry, NO_EXPIRY_TIME);
    free(entry);
    store->count--;
}

void store_remove(kv_store *store, kv_entry *entry) {
    kv_slot *slots = store->slots;
    size_t mask = store->capacity - 1;
    size_t vacant_index = (size_t)(find_slot(store, entry_get_key(entry)) - slots);
    /* Backward-shift deletion: a lookup stops at an empty slot, so entries that probed past
     * vacant_index must move back. */
    for (size_t index = (vacant_index + 1) & mask; slots[index].entry; index = (index + 1) & mask) {
        if (((index - slots[index].hash) & mask) < ((index - vacant_index) & mask)) continue;
        slots[vacant_index] = slots[index];
        vacant_index = index;
    }
    slots[vacant_index].entry = nullptr;
    free_entry(store, entry);
    if (store->capacity > MIN_SLOTS && store->count < store->capacity / 8)
        resize_table(store, store->capacity / 2);
}

bool store_set(kv_store *store, kv_slice key, kv_slice value, int64_t expiry) {
    if (store->count >= store->capacity / 2 && !resize_table(store, 2 * store->capacity))
        return false;
    if (expiry != NO_EXPIRY_TIME && !expiry_heap_reserve(&store->expiries)) return false;

    kv_slot *slot = find_slot(store, key);
    if (!slot->entry || slot->entry->value_size != value.size) {
        kv_entry *entry = malloc(sizeof *entry + key.size + value.size);
        if (!entry) return false;
        *entry = (kv_entry){.key_size = (uint32_t)key.size, .value_size = (uint32_t)value.size};
        memcpy(entry->bytes, key.bytes, key.size);
        if (slot->entry) free_entry(store, slot->entry);
        slot->entry = entry;
        store->count++;
    }
    memcpy(slot->entry->bytes + key.size, value.bytes, value.size);
    expiry_heap_set(&store->expiries, slot->entry, expiry);
    return true;
}

bool store_set_expiry(kv_store *store, kv_entry *entry, int64_t expiry) {
    if (!expiry_heap_reserve(&store->expiries)) return false;
    expiry_heap_set(&store->expiries, entry, expiry);
    return true;
}

int64_t store_get_expiry(const kv_store *store, const kv_entry *entry) {
    return expiry_heap_get(&store->expiries, entry);
}

void store_remove_expired(kv_store *store, size_t max_count) {
    for (kv_entry *entry;
         max_count-- && (entry = expiry_heap_peek_expired(&store->expiries, store->now));)
        store_remove(store, entry);
}
