/* Samples the process's memory use while the soak test is idle, and detects growth. */
#pragma once

#include "soak/operations.h"
#include "util/math.h"

typedef enum { GYRE_BYTES, HEAP_BYTES, RESIDENT_BYTES, METRIC_COUNT } memory_metric;

typedef struct {
    const char *name;
    long tolerance_bytes; /* for late-filling caches and heap fragmentation */
} metric_definition;

extern const metric_definition soak_metrics[METRIC_COUNT];

typedef struct {
    long bytes[METRIC_COUNT];
} memory_sample;

/* Each of a loop's two task queues caches two chunks, and allocates the second after about 8,000
 * tasks. This function triggers that allocation. It flushes often, because a backlog would allocate
 * larger chunks, which are not cached. */
void soak_fill_task_queues(gyre_group *group);

/* Brings the bounded caches of idle loops to the same size for each sample. */
void soak_normalize_caches(gyre_group *group);

/* Makes resident memory follow the heap in use. */
void soak_configure_malloc();

memory_sample soak_sample_memory(const counting_allocator *persistent,
                                 const counting_allocator *restarting);

/* The first quarter of `samples` is warm-up. Fails the test if a metric's minimum in the last
 * quarter exceeds its maximum in the second quarter by more than `tolerance_bytes`, or four times
 * that with fewer than 24 samples. */
void soak_assert_no_growth(const memory_sample *samples, int sample_count);
