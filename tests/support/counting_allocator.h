/* An allocator that counts allocations, checks the size passed to each free, and injects failures.
 */
#pragma once

#include <gyre/allocator.h>
#include <stdatomic.h>

/* Zero-initialize. */
typedef struct {
    atomic_long allocations, failures;
    atomic_long live_bytes;
    atomic_long fail_in; /* if N > 0, the Nth allocation from now fails */
    atomic_bool fail_all;
} counting_allocator;

gyre_allocator get_allocator_interface(counting_allocator *allocator);
