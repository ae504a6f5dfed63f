/* The answers of one gyre_dns, by question, with least-recently-used eviction. Any thread: a mutex
 * covers all the state, and no callback runs under it.
 *
 * The index is tsearch's balanced tree, whose cost a peer cannot raise by its choice of names. */
#pragma once

#include "dns/record_set.h"
#include "util/list.h"
#include <gyre/dns.h>
#include <pthread.h>
#include <sys/types.h>

typedef struct {
    const char *name; /* in lower case */
    ns_type type;
} gyre__dns_question;

/* The comparison function of a tree of gyre__dns_question. */
int gyre__dns_compare_questions(const void *first, const void *second);

/* A TTL ends when either clock says so. The loop's clock may be a test's, and by default stops
 * while the machine is suspended. */
typedef struct {
    int64_t loop_time, boot_time;
} gyre__dns_time;

gyre__dns_time gyre__dns_get_time(const gyre_loop *loop);

typedef struct {
    pthread_mutex_t mutex;
    pid_t creator_pid;
    void *tree;
    gyre__list entries; /* least recently used first */
    size_t size, max_size;
    int64_t max_ttl, max_negative_ttl;
} gyre__dns_cache;

/* `options` has its defaults applied, and 0 in place of GYRE_OFF. */
void gyre__dns_cache_init(gyre__dns_cache *cache, const gyre_dns_options *options);
void gyre__dns_cache_destroy(gyre__dns_cache *cache);
void gyre__dns_cache_clear(gyre__dns_cache *cache);

/* Returns a new reference to an answer that has not expired at `now`, or null. */
gyre__dns_record_set *gyre__dns_cache_find(gyre__dns_cache *cache, gyre__dns_question question,
                                           gyre__dns_time now);

/* Replaces the answer to `question`. The TTL counts from `send_time`, since the response may have
 * waited in the socket. Stores nothing if memory runs out. */
void gyre__dns_cache_store(gyre__dns_cache *cache, gyre__dns_question question,
                           gyre__dns_record_set *records, gyre__dns_time send_time);
