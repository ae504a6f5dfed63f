/* Checks that a repeated operation stops allocating. */
#pragma once

#include "support/test.h"

typedef struct {
    long round_count, allocation_count;
    long length; /* of the latest run of rounds without an allocation */
} allocation_streak;

/* Returns false after 60 consecutive rounds without an allocation, and fails the test if 1,000
 * rounds have no such run. A fixed warm-up would not do, because caches are trimmed by time, and
 * an HPACK table gains an entry whenever the Date changes. */
bool needs_another_round(allocation_streak *streak, const counting_allocator *heap);
