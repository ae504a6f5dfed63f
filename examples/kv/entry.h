/* A key and its value, in one allocation. */
#ifndef KV_ENTRY_H
#define KV_ENTRY_H

#include "slice.h"

typedef struct kv_entry {
    uint32_t key_size, value_size;
    size_t heap_index; /* Index in the expiry heap; 0 if the key does not expire. */
    char bytes[];
} kv_entry;

static inline kv_slice entry_get_key(const kv_entry *entry) {
    return (kv_slice){entry->bytes, entry->key_size};
}

static inline kv_slice entry_get_value(const kv_entry *entry) {
    return (kv_slice){entry->bytes + entry->key_size, entry->value_size};
}

#endif
