/* The answer to one question. It is on the C library's heap, since loops share it through the
 * cache. It is immutable apart from its two counts, so any thread may use it. */
#pragma once

#include "util/refcount.h"
#include <arpa/nameser.h>
#include <gyre/address.h>

typedef struct {
    gyre__refcount ref_count;
    atomic_uint use_count; /* selects the first address of each use */
    ns_type type;          /* A, AAAA or PTR */
    bool is_nxdomain;
    int64_t ttl;         /* in nanoseconds; 0 if the answer must not be cached */
    size_t size;         /* of the allocation */
    size_t record_count; /* 0 for a negative answer */
    const char *name;    /* the canonical name, or the target of the first PTR record */
    uint8_t addresses[];
} gyre__dns_record_set;

static inline size_t gyre__dns_get_address_size(ns_type type) {
    return type == ns_t_a ? NS_INADDRSZ : type == ns_t_aaaa ? NS_IN6ADDRSZ : 0;
}

/* Copies `name`. The caller fills in `addresses`. Returns null if memory runs out. */
gyre__dns_record_set *gyre__dns_record_set_new(ns_type type, size_t record_count, const char *name);

gyre__dns_record_set *gyre__dns_record_set_retain(gyre__dns_record_set *records);

/* Null is ignored. */
void gyre__dns_record_set_release(gyre__dns_record_set *records);

/* Writes `record_count` addresses. Each call starts one address later than the previous call, so
 * that a shared answer still spreads connections as a name server's round robin does. */
void gyre__dns_record_set_copy_addresses(gyre__dns_record_set *records, gyre_address *addresses);
