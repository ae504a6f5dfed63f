/* An atomic reference count. It has 32 bits, to keep channels and buffers small. */
#pragma once

#include <stdatomic.h>

typedef struct {
    atomic_uint count;
} gyre__refcount;

static inline void gyre__refcount_init(gyre__refcount *refcount, unsigned count) {
    atomic_init(&refcount->count, count);
}

static inline void gyre__refcount_add(gyre__refcount *refcount, unsigned count) {
    /* Relaxed: the caller's own reference keeps the object alive. */
    atomic_fetch_add_explicit(&refcount->count, count, memory_order_relaxed);
}

/* Returns true if the count reached 0. The caller then destroys the object. */
[[nodiscard]] static inline bool gyre__refcount_subtract(gyre__refcount *refcount, unsigned count) {
    /* Acquire-release: every thread's accesses happen before the object is destroyed. */
    return atomic_fetch_sub_explicit(&refcount->count, count, memory_order_acq_rel) == count;
}

static inline void gyre__refcount_increment(gyre__refcount *refcount) {
    gyre__refcount_add(refcount, 1);
}

[[nodiscard]] static inline bool gyre__refcount_decrement(gyre__refcount *refcount) {
    return gyre__refcount_subtract(refcount, 1);
}

/* Returns true if the caller has the only reference. A hot path can test this first, to skip the
 * read-modify-write of gyre__refcount_decrement. */
static inline bool gyre__refcount_is_unique(const gyre__refcount *refcount) {
    /* Acquire: pairs with gyre__refcount_subtract, so earlier holders' accesses are complete. */
    return atomic_load_explicit(&refcount->count, memory_order_acquire) == 1;
}
