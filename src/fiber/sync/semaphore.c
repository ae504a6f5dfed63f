/* gyre_semaphore is a queue of permits, from which an acquire receives. gyre_mutex is a queue of
 * one slot, which a lock fills. So both are empty when zeroed. */
#include "fiber/sync/queue_core.h"
#include <gyre/fiber_sync.h>

typedef struct {
    gyre__queue_core core;
    /* Relaxed: a fiber compares it only with itself, and only that fiber stores this value. */
    _Atomic(gyre__fiber *) owner;
} mutex_state;

static_assert(sizeof(gyre__queue_core) <= sizeof(gyre_semaphore));
static_assert(sizeof(mutex_state) <= sizeof(gyre_mutex));

/* Initializes a zeroed `core` on its first use. */
static gyre__queue_core *lock_core(gyre__queue_core *core, size_t capacity) {
    gyre_spin_lock_acquire(&core->lock);
    if (GYRE__UNLIKELY(!core->capacity)) gyre__queue_init(core, capacity, nullptr);
    return core;
}

static gyre__queue_core *lock_permits(gyre_semaphore *semaphore) {
    return lock_core((gyre__queue_core *)semaphore, SIZE_MAX);
}

void gyre_semaphore_init(gyre_semaphore *semaphore, size_t permit_count) {
    *(gyre__queue_core *)semaphore = (gyre__queue_core){.count = permit_count};
}

int gyre_semaphore_acquire(gyre_semaphore *semaphore) {
    gyre__fiber *fiber = nullptr;
    int error = gyre__fiber_begin_wait(__func__, &fiber);
    if (error) return error;
    return gyre__queue_transfer_and_unlock(lock_permits(semaphore), GYRE__QUEUE_RECEIVE,
                                           &(void *){}, fiber, GYRE_FOREVER);
}

int gyre_semaphore_try_acquire(gyre_semaphore *semaphore) {
    return gyre__queue_try_and_unlock(lock_permits(semaphore), GYRE__QUEUE_RECEIVE, &(void *){});
}

int gyre_semaphore_acquire_blocking(gyre_semaphore *semaphore, int64_t timeout) {
    return gyre__queue_block_and_unlock(lock_permits(semaphore), GYRE__QUEUE_RECEIVE, &(void *){},
                                        timeout, __func__);
}

void gyre_semaphore_release(gyre_semaphore *semaphore) {
    gyre__queue_try_and_unlock(lock_permits(semaphore), GYRE__QUEUE_SEND, &(void *){});
}

static bool is_owner(const mutex_state *self, const gyre__fiber *fiber) {
    return atomic_load_explicit(&self->owner, memory_order_relaxed) == fiber;
}

static void set_owner(mutex_state *self, gyre__fiber *fiber) {
    atomic_store_explicit(&self->owner, fiber, memory_order_relaxed);
}

int gyre_mutex_lock(gyre_mutex *mutex) {
    mutex_state *self = (mutex_state *)mutex;
    gyre__fiber *fiber = nullptr;
    int error = gyre__fiber_begin_wait(__func__, &fiber);
    if (error) return error;
    if (is_owner(self, fiber)) {
        gyre_loop_log_limited(fiber->loop, GYRE_LOG_ERROR,
                              "gyre_mutex_lock: the calling fiber already holds the mutex");
        return -EDEADLK;
    }
    error = gyre__queue_transfer_and_unlock(lock_core(&self->core, 1), GYRE__QUEUE_SEND,
                                            &(void *){}, fiber, GYRE_FOREVER);
    if (!error) set_owner(self, fiber);
    return error;
}

int gyre_mutex_try_lock(gyre_mutex *mutex) {
    mutex_state *self = (mutex_state *)mutex;
    gyre__fiber *fiber = gyre__fiber_get_current();
    if (!fiber) return gyre__report_wait_outside_fiber(__func__);
    int error =
        gyre__queue_try_and_unlock(lock_core(&self->core, 1), GYRE__QUEUE_SEND, &(void *){});
    if (!error) set_owner(self, fiber);
    return error;
}

int gyre_mutex_unlock(gyre_mutex *mutex) {
    mutex_state *self = (mutex_state *)mutex;
    gyre__fiber *fiber = gyre__fiber_get_current();
    if (!fiber) return gyre__report_wait_outside_fiber(__func__);
    if (!is_owner(self, fiber)) {
        gyre_loop_log_limited(fiber->loop, GYRE_LOG_ERROR,
                              "gyre_mutex_unlock: the calling fiber does not hold the mutex");
        return -EPERM;
    }
    set_owner(self, nullptr);
    return gyre__queue_try_and_unlock(lock_core(&self->core, 1), GYRE__QUEUE_RECEIVE, &(void *){});
}
