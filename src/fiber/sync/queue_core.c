#include "fiber/sync/queue_core.h"

#include <gyre/loop.h>

int gyre__queue_try_and_unlock(gyre__queue_core *core, gyre__queue_direction direction,
                               void **item) {
    int error = gyre__queue_try_before_wait(core, direction, item, nullptr);
    if (error == -EAGAIN) gyre_spin_lock_release(&core->lock);
    return error;
}

int gyre__queue_transfer_and_unlock(gyre__queue_core *core, gyre__queue_direction direction,
                                    void **item, gyre__fiber *fiber, int64_t timeout) {
    int error = gyre__queue_try_before_wait(core, direction, item, fiber);
    if (error != -EAGAIN) return error;
    return gyre__queue_wait_and_unlock(core, direction, item, fiber, timeout);
}

int gyre__queue_block_and_unlock(gyre__queue_core *core, gyre__queue_direction direction,
                                 void **item, int64_t timeout, const char *function) {
    gyre_loop *loop = gyre_loop_current();
    if (loop) {
        gyre_spin_lock_release(&core->lock);
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR,
                              "%s: called in a fiber or callback, where it would block the loop",
                              function);
        return -EDEADLK;
    }
    return gyre__queue_transfer_and_unlock(core, direction, item, nullptr, timeout);
}

/* Claims every waiter before it wakes one, because a woken waiter may free the queue. */
void gyre__queue_close_and_unlock(gyre__queue_core *core) {
    core->is_closed = true;
    gyre__wait_entry *first = nullptr, **end = &first;
    for (int direction = GYRE__QUEUE_SEND; direction <= GYRE__QUEUE_RECEIVE; direction++)
        while ((*end = gyre__wait_list_claim(&core->wait_lists[direction], GYRE_ECLOSED)))
            end = &(*end)->next_claimed;
    gyre_spin_lock_release(&core->lock);
    while (first) {
        gyre__waiter *waiter = first->waiter;
        first = first->next_claimed;
        gyre__waiter_wake(waiter);
    }
}
