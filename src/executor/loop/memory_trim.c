/* Frees cached memory after a burst. A busy loop does this during its normal turns. An idle loop
 * wakes once for it, or a few times if another loop has just trimmed the heap. */
#include "base/allocator.h"
#include "buffer/buffer_pool.h"
#include "executor/future/free_list.h"
#include "executor/loop/loop.h"

static constexpr int64_t TRIM_DELAY = GYRE_SECONDS(1);

/* malloc keeps freed pages that lie below a live block. So the heap is trimmed after a large drop
 * in the buffer pool's size, the number of futures, or the number of channels, whose handlers may
 * call malloc. */
enum { MIN_DROP_BYTES = 1 << 20, MIN_DROP_CHANNEL_COUNT = 16, MIN_DROP_DIVISOR = 8 };

static bool has_dropped(uint64_t peak, uint64_t value, uint64_t min_drop) {
    return peak >= value + min_drop && peak - value >= peak / MIN_DROP_DIVISOR;
}

static bool has_burst_ended(const gyre_loop *loop, uint64_t channel_count) {
    size_t peak_bytes = gyre__buffer_pool_get_peak_bytes(loop->buffers);
    return (has_dropped(loop->trim.peak_channel_count, channel_count, MIN_DROP_CHANNEL_COUNT) ||
            (peak_bytes >= MIN_DROP_BYTES &&
             has_dropped(peak_bytes, gyre__buffer_pool_get_bytes(loop->buffers),
                         MIN_DROP_BYTES))) &&
           gyre__allocator_uses_malloc(&loop->options.allocator);
}

static void request_heap_trim(gyre_loop *loop) {
    loop->trim.is_heap_trim_due = gyre__allocator_uses_malloc(&loop->options.allocator);
    loop->trim.heap_generation = gyre__heap_get_generation();
}

/* Frees all excess if `is_idle`, and otherwise what was unused since the last trim. Large caches
 * are freed in steps; returns false if another step is needed. */
static bool trim_caches(gyre_loop *loop, bool is_idle, uint64_t channel_count) {
    if (!gyre__future_cache_trim(loop, is_idle)) return false;
    if (!gyre__buffer_pool_trim_large_blocks(loop->buffers, is_idle)) return false;
    gyre__queue_trim(&loop->tasks, is_idle);
    gyre__queue_trim(&loop->end_of_turn_tasks, is_idle);
    gyre__buffer_pool_trim(loop->buffers, is_idle);
    if (has_burst_ended(loop, channel_count)) {
        request_heap_trim(loop);
        loop->trim.peak_channel_count = channel_count;
        gyre__buffer_pool_reset_peak_bytes(loop->buffers);
    }
    if (loop->trim.is_heap_trim_due)
        loop->trim.is_heap_trim_due = !gyre__heap_try_trim(loop->trim.heap_generation);
    return true;
}

static bool has_excess_memory(const gyre_loop *loop, uint64_t channel_count) {
    return gyre__queue_has_excess(&loop->tasks) ||
           gyre__queue_has_excess(&loop->end_of_turn_tasks) ||
           gyre__future_cache_has_excess(loop) || gyre__buffer_pool_has_excess(loop->buffers) ||
           loop->trim.is_heap_trim_due || has_burst_ended(loop, channel_count);
}

void gyre__loop_trim_memory(gyre_loop *loop) {
    uint64_t channel_count = gyre__counter_get(&loop->stats.channels_open);
    loop->trim.peak_channel_count = GYRE__MAX(loop->trim.peak_channel_count, channel_count);
    /* Relaxed, both: gyre__loop_advance_shutdown has acquired the setter's notification. */
    if (GYRE__UNLIKELY(atomic_load_explicit(&loop->has_freed_futures, memory_order_relaxed))) {
        atomic_store_explicit(&loop->has_freed_futures, false, memory_order_relaxed);
        request_heap_trim(loop);
    }
    if (loop->trim.deadline != GYRE_FOREVER) {
        /* Any turn in the second half of the delay trims and restarts the delay. So only a loop
         * that sleeps through that half reaches the deadline, and counts as idle. */
        if (loop->now < loop->trim.deadline - TRIM_DELAY / 2) return;
        /* After a partial step the deadline is kept, so that the next turn continues. */
        if (!trim_caches(loop, loop->now >= loop->trim.deadline, channel_count)) return;
    }
    loop->trim.deadline = has_excess_memory(loop, channel_count)
                              ? gyre_time_after(loop->now, TRIM_DELAY)
                              : GYRE_FOREVER;
}
