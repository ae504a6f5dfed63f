/** @file
 * Bounded FIFO queues of pointers between fibers, loops and plain threads, and a wait for the first
 * of several events. Link with gyre::fiber.
 *
 * Waiting senders, and waiting receivers, are served in the order in which they began to wait. An
 * operation has an effect only if it returns 0: after an error the sender still owns its item, and
 * the receiver's `item` is unchanged. An operation that takes effect while its fiber is being
 * interrupted returns 0. Only gyre_queue_new allocates. */
#ifndef GYRE_FIBER_QUEUE_H
#define GYRE_FIBER_QUEUE_H

#include <gyre/fiber.h>

/** A reference-counted queue, which belongs to no loop. A reference, which need not be the
 * caller's own, must exist until each call on the queue has returned. */
typedef struct gyre_queue gyre_queue;

/** Creates a queue for up to `capacity` items, for the caller to release. If `capacity` is 0, each
 * item passes directly from a sender to a receiver. The last release calls `destroy`, unless that
 * is NULL, with each non-null item that is still queued. Any thread.
 * @return 0; -EINVAL, with a log line, if `capacity` is above 16,777,216; -ENOMEM. */
GYRE_API int gyre_queue_new(size_t capacity, void (*destroy)(void *item), gyre_queue **queue);

/** Adds a reference. Any thread. Returns `queue`. */
GYRE_API gyre_queue *gyre_queue_retain(gyre_queue *queue);

/** Releases a reference. This does not close the queue. Any thread. NULL is ignored. */
GYRE_API void gyre_queue_release(gyre_queue *queue);

/** Makes waiting and later sends fail with GYRE_ECLOSED. Receivers get the queued items, and then
 * GYRE_ECLOSED. A second call has no effect. Any thread. */
GYRE_API void gyre_queue_close(gyre_queue *queue);

/** Returns the number of queued items, without those of waiting senders. Any thread. */
GYRE_API size_t gyre_queue_get_count(gyre_queue *queue);

/** Appends `item`, which may be NULL, and waits while the queue is full. Fiber only.
 * @return 0; GYRE_ECLOSED; as gyre_fiber_yield. */
GYRE_API int gyre_queue_send(gyre_queue *queue, void *item);

/** Moves the first item to `*item`, and waits while the queue is empty. Fiber only.
 * @return 0; GYRE_ECLOSED if the queue is closed and empty; as gyre_fiber_yield. */
GYRE_API int gyre_queue_receive(gyre_queue *queue, void **item);

/** As gyre_queue_send and gyre_queue_receive, but they never wait. Any thread, also in a callback.
 * @return 0; GYRE_ECLOSED; -EAGAIN if the operation would have to wait. */
GYRE_API int gyre_queue_try_send(gyre_queue *queue, void *item);
GYRE_API int gyre_queue_try_receive(gyre_queue *queue, void **item);

/** As gyre_queue_send and gyre_queue_receive, but they block the calling thread for up to
 * `timeout`, which may be GYRE_FOREVER. For plain threads and a pool's jobs.
 * @return 0; GYRE_ECLOSED; -ETIMEDOUT; -EDEADLK, with a log line, in a fiber or a loop's callback.
 */
GYRE_API int gyre_queue_send_blocking(gyre_queue *queue, void *item, int64_t timeout);
GYRE_API int gyre_queue_receive_blocking(gyre_queue *queue, void **item, int64_t timeout);

/* Select. */

enum { GYRE_SELECT_MAX_CASES = 64 };

typedef enum gyre_select_kind {
    GYRE_SELECT_DISABLED,
    GYRE_SELECT_SEND,
    GYRE_SELECT_RECEIVE,
    GYRE_SELECT_AWAIT,
    GYRE_SELECT_AWAIT_SHARED,
    GYRE_SELECT_SLEEP_UNTIL
} gyre_select_kind;

/** One operation for gyre_fiber_select. Create it with a function below. A zeroed case is disabled:
 * it is never selected. */
typedef struct gyre_select_case {
    gyre_select_kind kind;
    void *object; /**< The queue or future, borrowed. */
    void *item;   /**< The item to send, or the address for the received item. */
    int64_t deadline;
} gyre_select_case;

/** Each returns the case for the function of the same name: gyre_queue_send, gyre_queue_receive,
 * gyre_fiber_await, gyre_fiber_await_shared and gyre_fiber_sleep_until. Any thread. */
static inline gyre_select_case gyre_select_send(gyre_queue *queue, void *item) {
    gyre_select_case result = {GYRE_SELECT_SEND, queue, item, 0};
    return result;
}

static inline gyre_select_case gyre_select_receive(gyre_queue *queue, void **item) {
    gyre_select_case result = {GYRE_SELECT_RECEIVE, queue, (void *)item, 0};
    return result;
}

static inline gyre_select_case gyre_select_await(gyre_future *future) {
    gyre_select_case result = {GYRE_SELECT_AWAIT, future, nullptr, 0};
    return result;
}

static inline gyre_select_case gyre_select_await_shared(gyre_future *future) {
    gyre_select_case result = {GYRE_SELECT_AWAIT_SHARED, future, nullptr, 0};
    return result;
}

static inline gyre_select_case gyre_select_sleep_until(int64_t deadline) {
    gyre_select_case result = {GYRE_SELECT_SLEEP_UNTIL, nullptr, nullptr, deadline};
    return result;
}

/** Waits until one of `count` cases is ready, performs only that one, and stores its index in
 * `index`. Of the cases that are ready at the call, the first is selected, so a last case whose
 * deadline is 0 makes the call a poll. Fiber only.
 *
 * The futures of the other cases are not cancelled. If no case is selected, `index` receives
 * `count`. An interruption then cancels the futures that are not shared. As in gyre_fiber_await, a
 * future that has completed is selected even in an interrupted fiber.
 * @return The result of the selected case, such as GYRE_ECLOSED or the status of its future; as
 * gyre_fiber_yield; -EINVAL, with a log line, if `count` is above GYRE_SELECT_MAX_CASES or a case
 * is invalid. */
GYRE_API int gyre_fiber_select(const gyre_select_case *cases, size_t count, size_t *index);

#endif
