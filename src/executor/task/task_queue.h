/* A multi-producer, single-consumer queue of tasks in one total order. tests/model checks it.
 *
 * A producer claims the next index with a CAS on `tail`, fills that slot, and publishes it by
 * storing `fn`. So a submission that has returned has a lower index than any that starts later.
 *
 * Slots are in linked chunks. Adding a chunk, checking the limit and closing happen under `lock`,
 * with TAIL_LOCKED set in `tail`, which makes every CAS fail. `slot_base` changes only under that
 * bit, and only together with the index. So a successful CAS proves that the `slot_base` read
 * before it is still valid, and a producer never accesses a chunk in which it has no slot.
 *
 * The consumer pushes its own tasks to `local` while `tail` equals `local.insert_index`, which
 * proves that no other task was submitted in between. Once `tail` has moved, the consumer claims
 * slots like any producer, until `local` is empty and can take a new `insert_index`. A local push
 * has no fence, so a concurrent producer may miss it and exceed `limit` slightly.
 *
 * An index counts shared slots. A position counts shared and local tasks, in execution order. */
#pragma once

#include "executor/task/local_queue.h"
#include "util/compiler.h"
#include <gyre/allocator.h>
#include <pthread.h>

static constexpr uint64_t GYRE__QUEUE_TAIL_LOCKED = UINT64_C(1) << 63;

typedef struct {
    _Atomic(gyre_task_fn) fn; /* null until published */
    void *arg;
} gyre__slot;

typedef struct gyre__chunk gyre__chunk;

typedef struct {
    /* Written by the consumer. */
    gyre__local_queue local;
    gyre__counter head;
    _Atomic uint64_t skipped_count; /* indexes that were given no task, by gyre__queue_trim */
    gyre__chunk *read_chunk;
    uint64_t read_end;     /* the index after `read_chunk` */
    gyre__slot *read_slot; /* the slot at `head`, unless `head` equals `read_end` */
    gyre__cache_padding before_producers;

    /* Accessed by every producer. */
    _Atomic uint64_t tail;
    _Atomic uint64_t claim_end;  /* lower indexes are within both `write_chunk` and `limit` */
    _Atomic uintptr_t slot_base; /* the address that index 0 would have in `write_chunk` */
    gyre__cache_padding before_lock;

    /* Guarded by `lock`, or constant. */
    pthread_mutex_t lock;
    const gyre_allocator *allocator;
    uint64_t limit, local_capacity, peak_length;
    gyre__chunk *first_chunk, *write_chunk;
    uint64_t write_end; /* the index after `write_chunk` */
    bool is_closed;
    _Atomic(gyre__chunk *) free_chunks; /* the consumer pushes without the lock */
    _Atomic uint64_t capacity;          /* of all chunks; the consumer reads without the lock */
} gyre__task_queue;

/* `queue` must be zeroed. Allocates nothing. */
void gyre__queue_init(gyre__task_queue *queue, const gyre_allocator *allocator, uint64_t limit);

/* Frees the chunks of a closed, empty queue, which can then still be called. */
void gyre__queue_free_chunks(gyre__task_queue *queue);
void gyre__queue_destroy(gyre__task_queue *queue);

/* The next group of functions is for any thread. */

/* Claims a slot with a single CAS. The caller must publish the slot. Returns NULL if the CAS failed
 * or the lock is needed. */
static inline gyre__slot *gyre__queue_try_claim(gyre__task_queue *queue) {
    /* Acquire, all three: each value is at least as new as the previous, and the CAS follows. */
    uint64_t tail = atomic_load_explicit(&queue->tail, memory_order_acquire);
    uint64_t claim_end = atomic_load_explicit(&queue->claim_end, memory_order_acquire);
    if (GYRE__UNLIKELY(tail >= claim_end)) return nullptr;
    uintptr_t base = atomic_load_explicit(&queue->slot_base, memory_order_acquire);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    gyre__slot *slot = (gyre__slot *)(base + tail * sizeof *slot);
    if (!slot) unreachable();
    /* Sequentially consistent: see loop/wakeup.h. */
    bool is_claimed = atomic_compare_exchange_strong(&queue->tail, &tail, tail + 1);
    return GYRE__LIKELY(is_claimed) ? slot : nullptr;
}

/* Claims one slot, and retries with backoff while other producers cause the CAS to fail. With
 * `allow_long_backoff`, yields to a saturating producer for some tens of microseconds. Returns NULL
 * if gyre__queue_push is needed. */
gyre__slot *gyre__queue_claim(gyre__task_queue *queue, bool allow_long_backoff);

static inline void gyre__queue_publish(gyre__slot *slot, gyre_task task) {
    slot->arg = task.arg;
    /* Release: publishes `arg`, and the submitter's earlier writes. */
    atomic_store_explicit(&slot->fn, task.fn, memory_order_release);
}

/* Queues all `tasks` or none. Returns 0, GYRE_ESHUTDOWN, GYRE_EQUEUEFULL or -ENOMEM. */
[[nodiscard]] int gyre__queue_push(gyre__task_queue *queue, const gyre_task *tasks, size_t count);

/* No slot can be claimed after this returns. */
void gyre__queue_close(gyre__task_queue *queue);

/* Returns the position after the last task. */
static inline uint64_t gyre__queue_get_tail(const gyre__task_queue *queue) {
    /* Sequentially consistent: see loop/wakeup.h. This also acquires the links between chunks. */
    uint64_t tail = atomic_load(&queue->tail) & ~GYRE__QUEUE_TAIL_LOCKED;
    return tail + gyre__counter_get(&queue->local.tail);
}

/* Returns the position of the next task. */
static inline uint64_t gyre__queue_get_head(const gyre__task_queue *queue) {
    return gyre__counter_get(&queue->head) + gyre__counter_get(&queue->local.head);
}

static inline bool gyre__queue_is_empty(const gyre__task_queue *queue) {
    return gyre__queue_get_head(queue) == gyre__queue_get_tail(queue);
}

uint64_t gyre__queue_get_length(const gyre__task_queue *queue);
uint64_t gyre__queue_get_popped_count(const gyre__task_queue *queue);

/* The remaining functions are for the consumer. */

/* Returns false if `tail` has moved from `local.insert_index`, or `local` is full. */
static inline bool gyre__queue_try_push_local(gyre__task_queue *queue, gyre_task task) {
    /* Relaxed: by coherence, this sees every claim or close that happened before the call. */
    uint64_t tail = atomic_load_explicit(&queue->tail, memory_order_relaxed);
    return GYRE__LIKELY(tail == queue->local.insert_index) &&
           gyre__local_queue_try_push(&queue->local, task);
}

/* The same, after moving an empty `local` to `tail`. On false, the caller must claim a slot. */
bool gyre__queue_try_push_local_slow(gyre__task_queue *queue, gyre_task task);

void gyre__queue_advance_read_chunk(gyre__task_queue *queue);

/* Waits briefly for `slot->fn`. Returns NULL if the slot is still unpublished. */
gyre_task_fn gyre__queue_wait_for_slot(const gyre__slot *slot);

/* The local case of gyre__queue_try_pop, compiled as the likely path. */
static inline bool gyre__queue_try_pop_local(gyre__task_queue *queue, gyre_task *task) {
    return GYRE__LIKELY(gyre__counter_get(&queue->head) == queue->local.insert_index) &&
           GYRE__LIKELY(gyre__local_queue_try_pop(&queue->local, task));
}

/* The caller must have read a tail above the head. Returns false if the next task's producer was
 * preempted between claiming and publishing. */
[[nodiscard]] static inline bool gyre__queue_try_pop(gyre__task_queue *queue, gyre_task *task) {
    uint64_t head = gyre__counter_get(&queue->head);
    if (head == queue->local.insert_index && gyre__local_queue_try_pop(&queue->local, task))
        return true;
    if (GYRE__UNLIKELY(head == queue->read_end)) gyre__queue_advance_read_chunk(queue);
    gyre__slot *slot = queue->read_slot;
    /* Acquire: pairs with gyre__queue_publish. */
    task->fn = atomic_load_explicit(&slot->fn, memory_order_acquire);
    if (GYRE__UNLIKELY(!task->fn) && !(task->fn = gyre__queue_wait_for_slot(slot))) return false;
    task->arg = slot->arg;
    /* Relaxed: a producer reuses the slot only after its chunk has passed through `free_chunks`. */
    atomic_store_explicit(&slot->fn, nullptr, memory_order_relaxed);
    queue->read_slot = slot + 1;
    gyre__counter_set(&queue->head, head + 1);
    return true;
}

/* Whether the queue holds more memory than a light load needs. */
bool gyre__queue_has_excess(const gyre__task_queue *queue);

/* Frees the excess if `is_idle`, or if the load since the last call used little of it. */
void gyre__queue_trim(gyre__task_queue *queue, bool is_idle);
