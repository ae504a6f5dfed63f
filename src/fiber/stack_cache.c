/* Returns a loop's cached stacks to the allocator once they have been unused for a whole period. */
#include "fiber/stack.h"

static constexpr int64_t TRIM_PERIOD = GYRE_SECONDS(1);

/* Each stack costs a system call, so a large trim is spread over many turns. */
enum { MAX_TRIM_BATCH_SIZE = 128 };

static void on_trim_timer(void *arg, int status) {
    gyre__stack_cache *cache = arg;
    if (status) return;
    unsigned freed_count = 0;
    for (unsigned size_class = 0; size_class < GYRE__STACK_CLASS_COUNT; size_class++)
        for (gyre__stack_list *list = &cache->lists[size_class]; list->unused_count;) {
            if (freed_count++ == MAX_TRIM_BATCH_SIZE) {
                (void)gyre_timer_start(&cache->trim_timer, GYRE_MS(1));
                return;
            }
            list->unused_count--;
            list->available_count--;
            gyre__stack_free(gyre__stack_list_pop(list), true);
        }
    cache->is_trim_scheduled = false;
    for (gyre__stack_list *list = cache->lists; list < cache->lists + GYRE__STACK_CLASS_COUNT;
         list++) {
        list->unused_count = list->available_count;
        if (list->available_count) gyre__stack_cache_schedule_trim(cache);
    }
}

void gyre__stack_cache_schedule_trim(gyre__stack_cache *cache) {
    cache->is_trim_scheduled = true;
    /* Fails only during a shutdown, at the end of which the cache is cleared. */
    (void)gyre_timer_start(&cache->trim_timer, TRIM_PERIOD);
}

void gyre__stack_cache_init(gyre__stack_cache *cache, gyre_loop *loop) {
    gyre_timer_init(&cache->trim_timer, loop, on_trim_timer, cache);
}

void gyre__stack_cache_clear(gyre__stack_cache *cache) {
    (void)gyre_timer_stop(&cache->trim_timer);
    for (unsigned size_class = 0; size_class < GYRE__STACK_CLASS_COUNT; size_class++)
        while (cache->lists[size_class].first)
            gyre__stack_free(gyre__stack_list_pop(&cache->lists[size_class]), true);
}
