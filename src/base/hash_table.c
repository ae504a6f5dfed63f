#include "base/hash_table.h"

#include "base/allocator.h"
#include <errno.h>

enum { MIN_BUCKET_COUNT = 64 };

static gyre__hash_entry **get_bucket(const gyre__hash_table *table, uint64_t key) {
    /* The top bits of this product depend on every bit of the key, so pointer keys are well
     * distributed. */
    return &table->buckets[key * UINT64_C(0x9e3779b97f4a7c15) >>
                           (__builtin_clzll(table->bucket_count) + 1)];
}

gyre__hash_entry *gyre__hash_table_find(const gyre__hash_table *table, uint64_t key) {
    gyre__hash_entry *entry = table->entry_count ? *get_bucket(table, key) : nullptr;
    while (entry && entry->key != key) entry = entry->next;
    return entry;
}

void gyre__hash_table_insert(gyre__hash_table *table, gyre__hash_entry *entry) {
    gyre__hash_entry **first = get_bucket(table, entry->key);
    entry->next = *first;
    *first = entry;
    table->entry_count++;
}

void gyre__hash_table_remove(gyre__hash_table *table, gyre__hash_entry *entry) {
    gyre__hash_entry **link = get_bucket(table, entry->key);
    while (*link != entry) link = &(*link)->next;
    *link = entry->next;
    table->entry_count--;
}

void gyre__hash_table_destroy(gyre__hash_table *table, const gyre_allocator *allocator) {
    gyre__free(allocator, table->buckets, table->bucket_count * sizeof(gyre__hash_entry *));
}

int gyre__hash_table_reserve(gyre__hash_table *table, const gyre_allocator *allocator) {
    gyre__hash_table resized = {.bucket_count = MIN_BUCKET_COUNT};
    if (table->entry_count < table->bucket_count &&
        table->bucket_count <= MIN_BUCKET_COUNT + 8 * table->entry_count)
        return 0;
    while (resized.bucket_count < 2 * table->entry_count) resized.bucket_count *= 2;
    resized.buckets =
        gyre__allocate_zeroed(allocator, resized.bucket_count * sizeof(gyre__hash_entry *));
    if (!resized.buckets) return -ENOMEM;
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (gyre__hash_entry *entry = table->buckets[i], *next = nullptr; entry; entry = next) {
            next = entry->next;
            gyre__hash_table_insert(&resized, entry);
        }
    }
    gyre__hash_table_destroy(table, allocator);
    *table = resized;
    return 0;
}
