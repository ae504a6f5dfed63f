#include "dns/cache.h"

#include "util/compiler.h"
#include "util/math.h"
#include <gyre/loop.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* A tree node, and the allocator's overhead for that node, the entry and its records. */
enum { ENTRY_OVERHEAD = 64 };

typedef struct {
    gyre__dns_question question; /* first, so that the tree's key is the entry */
    gyre__list link;
    gyre__dns_record_set *records;
    gyre__dns_time expiry;
    size_t size; /* counted in the cache's `size` */
    char name[];
} cache_entry;

int gyre__dns_compare_questions(const void *first_key, const void *second_key) {
    const gyre__dns_question *first = first_key, *second = second_key;
    if (first->type != second->type) return first->type < second->type ? -1 : 1;
    return strcmp(first->name, second->name);
}

gyre__dns_time gyre__dns_get_time(const gyre_loop *loop) {
    struct timespec now = {};
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (gyre__dns_time){gyre_loop_now(loop), GYRE_SECONDS(now.tv_sec) + now.tv_nsec};
}

void gyre__dns_cache_init(gyre__dns_cache *cache, const gyre_dns_options *options) {
    *cache = (gyre__dns_cache){.creator_pid = getpid(),
                               .max_size = (size_t)options->cache_size,
                               .max_ttl = options->max_ttl,
                               .max_negative_ttl = options->max_negative_ttl};
    pthread_mutex_init(&cache->mutex, nullptr);
    gyre__list_init(&cache->entries);
}

/* In a forked child, the thread that holds the mutex may not exist. The child bypasses the cache
 * instead of waiting. */
static bool lock_cache(gyre__dns_cache *cache) {
    return !pthread_mutex_trylock(&cache->mutex) ||
           (getpid() == cache->creator_pid && !pthread_mutex_lock(&cache->mutex));
}

static cache_entry *find_entry(const gyre__dns_cache *cache, gyre__dns_question question) {
    cache_entry **node =
        (cache_entry **)tfind(&question, &cache->tree, gyre__dns_compare_questions);
    return node ? *node : nullptr;
}

static void remove_entry(gyre__dns_cache *cache, cache_entry *entry) {
    tdelete(entry, &cache->tree, gyre__dns_compare_questions);
    gyre__list_remove(&entry->link);
    cache->size -= entry->size;
    gyre__dns_record_set_release(entry->records);
    free(entry);
}

static void evict_entries(gyre__dns_cache *cache, size_t max_size) {
    for (gyre__list *link = cache->entries.next, *next; cache->size > max_size; link = next) {
        next = link->next;
        remove_entry(cache, GYRE__CONTAINER(link, cache_entry, link));
    }
}

void gyre__dns_cache_clear(gyre__dns_cache *cache) {
    if (!lock_cache(cache)) return;
    evict_entries(cache, 0);
    pthread_mutex_unlock(&cache->mutex);
}

void gyre__dns_cache_destroy(gyre__dns_cache *cache) {
    gyre__dns_cache_clear(cache);
    pthread_mutex_destroy(&cache->mutex);
}

gyre__dns_record_set *gyre__dns_cache_find(gyre__dns_cache *cache, gyre__dns_question question,
                                           gyre__dns_time now) {
    if (!lock_cache(cache)) return nullptr;
    gyre__dns_record_set *records = nullptr;
    cache_entry *entry = find_entry(cache, question);
    if (entry && now.loop_time < entry->expiry.loop_time &&
        now.boot_time < entry->expiry.boot_time) {
        gyre__list_remove(&entry->link);
        gyre__list_append(&cache->entries, &entry->link);
        records = gyre__dns_record_set_retain(entry->records);
    } else if (entry) {
        remove_entry(cache, entry);
    }
    pthread_mutex_unlock(&cache->mutex);
    return records;
}

static void insert_entry(gyre__dns_cache *cache, gyre__dns_question question,
                         gyre__dns_record_set *records, gyre__dns_time expiry) {
    size_t name_size = strlen(question.name) + 1;
    size_t size = sizeof(cache_entry) + name_size + records->size + ENTRY_OVERHEAD;
    cache_entry *entry = size <= cache->max_size ? malloc(sizeof *entry + name_size) : nullptr;
    if (!entry) return;
    *entry =
        (cache_entry){.question = {entry->name, question.type}, .expiry = expiry, .size = size};
    memcpy(entry->name, question.name, name_size);
    if (!tsearch(entry, &cache->tree, gyre__dns_compare_questions)) {
        free(entry);
        return;
    }
    entry->records = gyre__dns_record_set_retain(records);
    gyre__list_append(&cache->entries, &entry->link);
    cache->size += size;
    evict_entries(cache, cache->max_size);
}

void gyre__dns_cache_store(gyre__dns_cache *cache, gyre__dns_question question,
                           gyre__dns_record_set *records, gyre__dns_time send_time) {
    int64_t ttl = GYRE__MIN(records->ttl, cache->max_ttl);
    if (!records->record_count) ttl = GYRE__MIN(ttl, cache->max_negative_ttl);
    if (!lock_cache(cache)) return;
    cache_entry *old_entry = find_entry(cache, question);
    if (old_entry) remove_entry(cache, old_entry);
    if (ttl)
        insert_entry(cache, question, records,
                     (gyre__dns_time){gyre_time_after(send_time.loop_time, ttl),
                                      gyre_time_after(send_time.boot_time, ttl)});
    pthread_mutex_unlock(&cache->mutex);
}
