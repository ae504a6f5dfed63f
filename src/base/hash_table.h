/* An intrusive hash table with 64-bit keys. Zero-initialized means empty. */
#pragma once

#include <gyre/allocator.h>
#include <stdint.h>

typedef struct gyre__hash_entry {
    struct gyre__hash_entry *next;
    uint64_t key;
} gyre__hash_entry;

typedef struct {
    gyre__hash_entry **buckets;
    size_t bucket_count, entry_count;
} gyre__hash_table;

gyre__hash_entry *gyre__hash_table_find(const gyre__hash_table *table, uint64_t key);

/* Grows or shrinks the table to fit one more entry. Returns 0 or -ENOMEM. */
[[nodiscard]]
int gyre__hash_table_reserve(gyre__hash_table *table, const gyre_allocator *allocator);

/* Must follow a reserve or a remove. `entry->key` must not be in the table. */
void gyre__hash_table_insert(gyre__hash_table *table, gyre__hash_entry *entry);

void gyre__hash_table_remove(gyre__hash_table *table, gyre__hash_entry *entry);
void gyre__hash_table_destroy(gyre__hash_table *table, const gyre_allocator *allocator);
