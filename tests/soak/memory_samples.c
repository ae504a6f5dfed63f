#include "soak/memory_samples.h"

#include "buffer/buffer_pool.h"
#include "executor/future/free_list.h"
#include "support/futures.h"
#include <limits.h>
#include <malloc.h>
#include <unistd.h>

const metric_definition soak_metrics[METRIC_COUNT] = {
    [GYRE_BYTES] = {"gyre's memory on the persistent loops", 64 << 10},
    [HEAP_BYTES] = {"the heap that is not gyre's", 256 << 10},
    [RESIDENT_BYTES] = {"resident memory that is not gyre's", 8 << 20},
};

static long get_resident_bytes() {
    char text[128] = "", *resident_field = nullptr;
    FILE *file = fopen("/proc/self/statm", "re");
    assert_non_null(file);
    assert_non_null(fgets(text, sizeof text, file));
    fclose(file);
    assert_true(strtol(text, &resident_field, 10) > 0);
    return strtol(resident_field, nullptr, 10) * sysconf(_SC_PAGESIZE);
}

/* A loop permanently caches a few blocks of each size, and traffic takes minutes to fill that
 * cache. That would look like growth, so this function fills the cache before each sample. It then
 * trims the caches as an idle loop would, since any timer postpones the loop's own trim. */
static int normalize_loop_caches(void *, gyre_value *) {
    enum {
        MIN_BLOCK_SIZE = 16,
        MAX_BLOCK_SIZE = 64 << 10,
        CACHED_BYTES = 16 << 10,
        CACHED_BLOCK_COUNT = 2
    };
    void *blocks[CACHED_BLOCK_COUNT + CACHED_BYTES / MIN_BLOCK_SIZE];
    gyre_buffer_pool *pool = gyre_loop_buffers(gyre_loop_current());
    for (size_t size = MIN_BLOCK_SIZE; size <= MAX_BLOCK_SIZE; size += size / 8) {
        size_t block_count = CACHED_BLOCK_COUNT + CACHED_BYTES / size;
        for (size_t i = 0; i < block_count; i++) blocks[i] = gyre_buffer_pool_allocate(pool, size);
        for (size_t i = 0; i < block_count; i++) gyre_buffer_pool_free(pool, blocks[i], size);
    }
    gyre__buffer_pool_trim(pool, true);
    while (!gyre__future_cache_trim(gyre_loop_current(), true)) continue;
    return 0;
}

static void do_nothing(void *, int) {
}

void soak_fill_task_queues(gyre_group *group) {
    enum { TASK_COUNT = 20000, TASKS_PER_FLUSH = 250 };
    for (size_t i = 0; i < gyre_group_size(group); i++) {
        gyre_loop *loop = gyre_group_loop(group, i);
        for (int task_count = 1; task_count <= TASK_COUNT; task_count++) {
            SOAK_CHECK(gyre_loop_submit(loop, do_nothing, nullptr));
            SOAK_CHECK(gyre_loop_submit_end_of_turn(loop, do_nothing, nullptr));
            if (task_count % TASKS_PER_FLUSH == 0) flush_tasks(loop);
        }
    }
}

void soak_normalize_caches(gyre_group *group) {
    for (size_t i = 0; i < gyre_group_size(group); i++) {
        gyre_loop *loop = gyre_group_loop(group, i);
        /* The receive buffers of io_uring grow with the load, by up to 8 MiB, until a rebuild. */
        gyre_future *rebuilt = nullptr;
        SOAK_CHECK(gyre_loop_rebuild(loop, &rebuilt));
        SOAK_CHECK(wait_and_release(rebuilt));
        SOAK_CHECK(run_on_loop(loop, normalize_loop_caches, nullptr));
    }
}

void soak_configure_malloc() {
    /* malloc_trim does not shrink the top of a thread's arena, and by default the threshold at
     * which `free` does so grows to many MiB. */
    mallopt(M_TRIM_THRESHOLD, 128 << 10);
}

memory_sample soak_sample_memory(const counting_allocator *persistent,
                                 const counting_allocator *restarting) {
    /* Free pages that the C library retains are not growth. */
    malloc_trim(0);
    struct mallinfo2 heap = mallinfo2();
    /* The counting allocator writes to every block, so all of gyre's bytes are resident. They are
     * subtracted because they vary in steps of 8 MiB: a restarted loop has no receive buffers until
     * its first read. */
    long gyre_bytes = persistent->live_bytes + restarting->live_bytes;
    return (memory_sample){{[GYRE_BYTES] = persistent->live_bytes,
                            [HEAP_BYTES] = (long)(heap.uordblks + heap.hblkhd) - gyre_bytes,
                            [RESIDENT_BYTES] = get_resident_bytes() - gyre_bytes}};
}

typedef struct {
    long min, max;
} byte_range;

static byte_range get_range(const memory_sample *samples, int sample_count, memory_metric metric) {
    byte_range range = {LONG_MAX, LONG_MIN};
    for (int i = 0; i < sample_count; i++) {
        range.min = GYRE__MIN(range.min, samples[i].bytes[metric]);
        range.max = GYRE__MAX(range.max, samples[i].bytes[metric]);
    }
    return range;
}

void soak_assert_no_growth(const memory_sample *samples, int sample_count) {
    /* A few samples do not span the range of bounded state, such as HPACK tables and the last write
     * buffer of each persistent channel. */
    enum { MIN_SAMPLES_PER_QUARTER = 6, SHORT_RUN_TOLERANCE_FACTOR = 4 };
    int quarter = sample_count / 4;
    long factor = quarter < MIN_SAMPLES_PER_QUARTER ? SHORT_RUN_TOLERANCE_FACTOR : 1;
    for (memory_metric i = 0; i < METRIC_COUNT; i++) {
        byte_range early = get_range(samples + quarter, quarter, i);
        byte_range late = get_range(samples + sample_count - quarter, quarter, i);
        printf("soak: %s: %ld to %ld KiB in the second quarter, %ld to %ld in the last\n",
               soak_metrics[i].name, early.min >> 10, early.max >> 10, late.min >> 10,
               late.max >> 10);
        long tolerance_bytes = factor * soak_metrics[i].tolerance_bytes;
        if (late.min > early.max + tolerance_bytes)
            soak_fail("%s grew by more than %ld bytes", soak_metrics[i].name, tolerance_bytes);
    }
}
