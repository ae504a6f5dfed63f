/* A counter that only the loop's thread writes and any thread reads. Every access is relaxed,
 * because a counter publishes no other data. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

typedef _Atomic uint64_t gyre__counter;

static inline uint64_t gyre__counter_get(const gyre__counter *counter) {
    return atomic_load_explicit(counter, memory_order_relaxed);
}

static inline void gyre__counter_set(gyre__counter *counter, uint64_t value) {
    atomic_store_explicit(counter, value, memory_order_relaxed);
}

static inline void gyre__counter_add(gyre__counter *counter, uint64_t amount) {
    gyre__counter_set(counter, gyre__counter_get(counter) + amount);
}

static inline void gyre__counter_increment(gyre__counter *counter) {
    gyre__counter_add(counter, 1);
}
