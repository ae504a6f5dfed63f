/* gyre_queue. */
#include "fiber/sync/queue_core.h"
#include "util/validator.h"
#include <gyre/loop.h>

static constexpr size_t MAX_CAPACITY = 1 << 24;

static size_t get_allocation_size(size_t capacity) {
    return sizeof(gyre_queue) + capacity * sizeof(void *);
}

int gyre_queue_new(size_t capacity, void (*destroy)(void *item), gyre_queue **queue) {
    gyre__validator validator = {.function = __func__};
    gyre__validate_range(&validator, "capacity", (int64_t)capacity, 0, MAX_CAPACITY, "");
    int error = gyre__validator_report(&validator, gyre_loop_current());
    if (error) return error;
    /* A queue may outlive every loop, so it does not use a loop's allocator. */
    gyre_queue *self = gyre_buffer_pool_allocate(nullptr, get_allocation_size(capacity));
    if (!self) return -ENOMEM;
    *self = (gyre_queue){.destroy = destroy};
    gyre__refcount_init(&self->refcount, 1);
    gyre__queue_init(&self->core, capacity, self->items);
    *queue = self;
    return 0;
}

gyre_queue *gyre_queue_retain(gyre_queue *queue) {
    gyre__refcount_increment(&queue->refcount);
    return queue;
}

void gyre_queue_release(gyre_queue *queue) {
    if (!queue || !gyre__refcount_decrement(&queue->refcount)) return;
    while (queue->destroy && queue->core.count) {
        void *item = gyre__queue_pop(&queue->core);
        if (item) queue->destroy(item);
    }
    gyre_buffer_pool_free(nullptr, queue, get_allocation_size(queue->core.capacity));
}

static inline gyre__queue_core *lock_queue(gyre_queue *queue) {
    gyre_spin_lock_acquire(&queue->core.lock);
    return &queue->core;
}

void gyre_queue_close(gyre_queue *queue) {
    gyre__queue_close_and_unlock(lock_queue(queue));
}

size_t gyre_queue_get_count(gyre_queue *queue) {
    size_t count = lock_queue(queue)->count;
    gyre_spin_lock_release(&queue->core.lock);
    return count;
}

static GYRE__ALWAYS_INLINE int transfer_item(const char *function, gyre_queue *queue,
                                             gyre__queue_direction direction, void **item) {
    gyre__fiber *fiber = nullptr;
    int error = gyre__fiber_begin_wait(function, &fiber);
    if (GYRE__UNLIKELY(error)) return error;
    error = gyre__queue_try_before_wait(lock_queue(queue), direction, item, fiber);
    if (error != -EAGAIN) return error;
    /* A queue's two ends usually run different functions, so the CPU would mispredict a return. */
    return gyre__registers_return_by_jump(
        gyre__queue_wait_and_unlock(&queue->core, direction, item, fiber, GYRE_FOREVER));
}

int gyre_queue_send(gyre_queue *queue, void *item) {
    return transfer_item(__func__, queue, GYRE__QUEUE_SEND, &item);
}

int gyre_queue_receive(gyre_queue *queue, void **item) {
    return transfer_item(__func__, queue, GYRE__QUEUE_RECEIVE, item);
}

int gyre_queue_try_send(gyre_queue *queue, void *item) {
    return gyre__queue_try_and_unlock(lock_queue(queue), GYRE__QUEUE_SEND, &item);
}

int gyre_queue_try_receive(gyre_queue *queue, void **item) {
    return gyre__queue_try_and_unlock(lock_queue(queue), GYRE__QUEUE_RECEIVE, item);
}

int gyre_queue_send_blocking(gyre_queue *queue, void *item, int64_t timeout) {
    return gyre__queue_block_and_unlock(lock_queue(queue), GYRE__QUEUE_SEND, &item, timeout,
                                        __func__);
}

int gyre_queue_receive_blocking(gyre_queue *queue, void **item, int64_t timeout) {
    return gyre__queue_block_and_unlock(lock_queue(queue), GYRE__QUEUE_RECEIVE, item, timeout,
                                        __func__);
}
