#include "executor/task/task_queue.h"

#include "base/allocator.h"
#include "base/sync.h"
#include "util/math.h"

struct gyre__chunk {
    gyre__chunk *next;
    size_t capacity;
    gyre__slot slots[];
};

enum {
    /* Changing chunks costs a producer about 1 µs in cache misses. */
    SMALL_CAPACITY = ((128 << 10) - sizeof(gyre__chunk)) / sizeof(gyre__slot),
    LARGE_CAPACITY = (GYRE__HUGE_PAGE_SIZE - sizeof(gyre__chunk)) / sizeof(gyre__slot),
    /* From this queue length on, the page faults of small chunks would cost more than the tasks. */
    LARGE_CHUNK_THRESHOLD = 2 * SMALL_CAPACITY,
    /* A light load needs one chunk to read and one to write. */
    RETAINED_CAPACITY = 2 * SMALL_CAPACITY,
    /* Above 2 * LARGE_CAPACITY / LARGE_CHUNK_THRESHOLD, so that a steady load does not make the
     * queue grow and shrink repeatedly. */
    OVERSIZE_FACTOR = 32,
    MIN_BACKOFF_PAUSES = 32,
    MAX_BACKOFF_PAUSES = 512,
    /* Every submission within `local_capacity` of the limit takes the lock, so that range must be
     * a small part of the limit. */
    MIN_LIMIT_FOR_LOCAL_QUEUE = 16 * GYRE__LOCAL_QUEUE_CAPACITY,
    LOCAL_QUEUE_SIZE = GYRE__LOCAL_QUEUE_CAPACITY * sizeof(gyre_task),
};

static size_t get_chunk_size(size_t capacity) {
    return sizeof(gyre__chunk) + capacity * sizeof(gyre__slot);
}

static uint64_t get_capacity(const gyre__task_queue *queue) {
    /* Relaxed, as every access to `capacity`: it only decides when to trim. */
    return atomic_load_explicit(&queue->capacity, memory_order_relaxed);
}

static gyre__chunk *allocate_chunk(gyre__task_queue *queue, size_t capacity) {
    gyre__chunk *chunk = gyre__allocate_zeroed(queue->allocator, get_chunk_size(capacity));
    if (!chunk) return nullptr;
    chunk->capacity = capacity;
    atomic_fetch_add_explicit(&queue->capacity, capacity, memory_order_relaxed);
    return chunk;
}

/* Frees `chunk` and the chunks that are linked after it. */
static void free_chunk_list(gyre__task_queue *queue, gyre__chunk *chunk) {
    while (chunk) {
        gyre__chunk *next = chunk->next;
        atomic_fetch_sub_explicit(&queue->capacity, chunk->capacity, memory_order_relaxed);
        gyre__free(queue->allocator, chunk, get_chunk_size(chunk->capacity));
        chunk = next;
    }
}

/* `chunk` must have no published slot. */
static void push_free_chunk(gyre__task_queue *queue, gyre__chunk *chunk) {
    GYRE__POISON(chunk->slots, chunk->capacity * sizeof(gyre__slot));
    /* Release: publishes the cleared slots. Relaxed loads: they only feed the next attempt. */
    gyre__chunk *top = atomic_load_explicit(&queue->free_chunks, memory_order_relaxed);
    do chunk->next = top;
    while (!atomic_compare_exchange_weak_explicit(&queue->free_chunks, &top, chunk,
                                                  memory_order_release, memory_order_relaxed));
}

/* Requires `lock`. With one popper at a time, there is no ABA problem. */
static gyre__chunk *pop_free_chunk(gyre__task_queue *queue) {
    /* Acquire: pairs with push_free_chunk. */
    gyre__chunk *top = atomic_load_explicit(&queue->free_chunks, memory_order_acquire);
    while (top &&
           !atomic_compare_exchange_weak_explicit(&queue->free_chunks, &top, top->next,
                                                  memory_order_acquire, memory_order_acquire))
        continue;
    if (!top) return nullptr;
    top->next = nullptr;
    GYRE__UNPOISON(top->slots, top->capacity * sizeof(gyre__slot));
    return top;
}

void gyre__queue_init(gyre__task_queue *queue, const gyre_allocator *allocator, uint64_t limit) {
    pthread_mutex_init(&queue->lock, nullptr);
    queue->allocator = allocator;
    queue->limit = limit;
    queue->local_capacity = limit < MIN_LIMIT_FOR_LOCAL_QUEUE ? 0 : GYRE__LOCAL_QUEUE_CAPACITY;
    queue->local.insert_index = UINT64_MAX; /* `tail` never has this value. */
}

void gyre__queue_free_chunks(gyre__task_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    free_chunk_list(queue, queue->read_chunk);
    queue->read_chunk = nullptr;
    for (gyre__chunk *chunk = nullptr; (chunk = pop_free_chunk(queue));)
        free_chunk_list(queue, chunk);
    gyre__free(queue->allocator, queue->local.tasks, LOCAL_QUEUE_SIZE);
    queue->local.tasks = nullptr;
    pthread_mutex_unlock(&queue->lock);
}

void gyre__queue_destroy(gyre__task_queue *queue) {
    pthread_mutex_destroy(&queue->lock);
}

gyre__slot *gyre__queue_claim(gyre__task_queue *queue, bool allow_long_backoff) {
    gyre__slot *slot = gyre__queue_try_claim(queue);
    for (unsigned pause_count = MIN_BACKOFF_PAUSES; !slot;
         pause_count = GYRE__MIN(2 * pause_count, (unsigned)MAX_BACKOFF_PAUSES)) {
        /* Relaxed, all three: they only choose between retrying and locking, and both are safe. */
        uint64_t tail = atomic_load_explicit(&queue->tail, memory_order_relaxed);
        if (tail >= atomic_load_explicit(&queue->claim_end, memory_order_relaxed)) return nullptr;
        /* Backing off lets the successful producer keep the cache line for several claims. */
        for (unsigned i = 0; i < pause_count; i++) gyre__cpu_relax();
        /* A producer that claims at full speed keeps the consumer busy anyway. */
        uint64_t claim_count = atomic_load_explicit(&queue->tail, memory_order_relaxed) - tail;
        if (allow_long_backoff && claim_count >= pause_count / 2 &&
            pause_count < MAX_BACKOFF_PAUSES)
            continue;
        slot = gyre__queue_try_claim(queue);
    }
    return slot;
}

bool gyre__queue_try_push_local_slow(gyre__task_queue *queue, gyre_task task) {
    gyre__local_queue *local = &queue->local;
    /* Relaxed: see gyre__queue_try_push_local. */
    uint64_t tail = atomic_load_explicit(&queue->tail, memory_order_relaxed);
    /* A local push does not check the limit, so it needs headroom. A locked `tail` has none. */
    if (queue->local_capacity && gyre__local_queue_is_empty(local) &&
        tail - gyre__counter_get(&queue->head) <= queue->limit / 2) {
        if (!local->tasks) local->tasks = gyre__allocate(queue->allocator, LOCAL_QUEUE_SIZE);
        if (local->tasks) local->insert_index = tail;
    }
    return gyre__queue_try_push_local(queue, task);
}

/* Requires `lock`. Returns `tail`, which no producer can change until unlock_tail. */
static uint64_t lock_tail(gyre__task_queue *queue) {
    /* Acquire: producers whose CAS came earlier have finished reading `slot_base`. */
    return atomic_fetch_or_explicit(&queue->tail, GYRE__QUEUE_TAIL_LOCKED, memory_order_acquire);
}

static void unlock_tail(gyre__task_queue *queue, uint64_t tail) {
    /* Sequentially consistent, as a claim is. This also releases every write since lock_tail, so
     * those are relaxed: a producer that reads one of them earlier fails its CAS. */
    atomic_store(&queue->tail, tail);
}

/* Returns a list of chunks with at least `slot_count` slots, or NULL if out of memory. */
static gyre__chunk *obtain_chunks(gyre__task_queue *queue, uint64_t slot_count,
                                  uint64_t queue_length) {
    size_t new_capacity = queue_length < LARGE_CHUNK_THRESHOLD ? SMALL_CAPACITY : LARGE_CAPACITY;
    gyre__chunk *list = nullptr, **link = &list;
    for (uint64_t total = 0; total < slot_count;
         total += (*link)->capacity, link = &(*link)->next) {
        *link = pop_free_chunk(queue);
        if (!*link) *link = allocate_chunk(queue, new_capacity);
        if (*link) continue;
        free_chunk_list(queue, list);
        return nullptr;
    }
    return list;
}

/* Requires a locked tail. */
static void advance_write_chunk(gyre__task_queue *queue) {
    queue->write_chunk = queue->write_chunk ? queue->write_chunk->next : queue->first_chunk;
    uintptr_t base = (uintptr_t)queue->write_chunk->slots - queue->write_end * sizeof(gyre__slot);
    atomic_store_explicit(&queue->slot_base, base, memory_order_relaxed);
    queue->write_end += queue->write_chunk->capacity;
}

/* Requires a locked tail, and does not advance it. */
static int append_tasks(gyre__task_queue *queue, uint64_t tail, const gyre_task *tasks,
                        size_t count) {
    uint64_t head = gyre__counter_get(&queue->head), length = tail - head + count;
    if (gyre__queue_get_length(queue) + count > queue->limit) return GYRE_EQUEUEFULL;
    queue->peak_length = GYRE__MAX(queue->peak_length, length);
    if (tail + count > queue->write_end) {
        gyre__chunk *chunks = obtain_chunks(queue, tail + count - queue->write_end, length);
        if (!chunks) return -ENOMEM;
        *(queue->write_chunk ? &queue->write_chunk->next : &queue->first_chunk) = chunks;
    }
    for (size_t i = 0; i < count; i++, tail++) {
        if (!queue->write_chunk || tail == queue->write_end) advance_write_chunk(queue);
        gyre__chunk *chunk = queue->write_chunk;
        gyre__queue_publish(&chunk->slots[chunk->capacity - (queue->write_end - tail)], tasks[i]);
    }
    uint64_t claim_end = GYRE__MIN(head + queue->limit - queue->local_capacity, queue->write_end);
    atomic_store_explicit(&queue->claim_end, claim_end, memory_order_relaxed);
    return 0;
}

int gyre__queue_push(gyre__task_queue *queue, const gyre_task *tasks, size_t count) {
    int error = GYRE_ESHUTDOWN;
    pthread_mutex_lock(&queue->lock);
    if (!queue->is_closed) {
        uint64_t tail = lock_tail(queue);
        error = append_tasks(queue, tail, tasks, count);
        unlock_tail(queue, error ? tail : tail + count);
    }
    pthread_mutex_unlock(&queue->lock);
    return error;
}

void gyre__queue_close(gyre__task_queue *queue) {
    pthread_mutex_lock(&queue->lock);
    lock_tail(queue);
    queue->is_closed = true;
    pthread_mutex_unlock(&queue->lock);
}

uint64_t gyre__queue_get_length(const gyre__task_queue *queue) {
    uint64_t head = gyre__queue_get_head(queue), tail = gyre__queue_get_tail(queue);
    /* Another thread may see the counters out of order. */
    return tail > head ? tail - head : 0;
}

uint64_t gyre__queue_get_popped_count(const gyre__task_queue *queue) {
    /* Acquire: the head that is read next includes every skipped index. */
    uint64_t skipped_count = atomic_load_explicit(&queue->skipped_count, memory_order_acquire);
    return gyre__queue_get_head(queue) - skipped_count;
}

void gyre__queue_advance_read_chunk(gyre__task_queue *queue) {
    gyre__chunk *finished = queue->read_chunk;
    queue->read_chunk = finished ? finished->next : queue->first_chunk;
    queue->read_slot = queue->read_chunk->slots;
    queue->read_end += queue->read_chunk->capacity;
    if (finished) push_free_chunk(queue, finished);
}

gyre_task_fn gyre__queue_wait_for_slot(const gyre__slot *slot) {
    for (unsigned attempt_count = 0;;) {
        bool has_slept = gyre__spin_wait(&attempt_count);
        /* Acquire: pairs with gyre__queue_publish. */
        gyre_task_fn fn = atomic_load_explicit(&slot->fn, memory_order_acquire);
        if (fn || has_slept) return fn;
    }
}

bool gyre__queue_has_excess(const gyre__task_queue *queue) {
    return get_capacity(queue) > RETAINED_CAPACITY;
}

/* Requires `lock`. An empty queue has one chunk in use, which this frees. */
static void free_read_chunk_if_empty(gyre__task_queue *queue) {
    uint64_t tail = lock_tail(queue);
    if (gyre__queue_is_empty(queue)) {
        /* Skipping an index fails the CAS of any producer that has read the old `slot_base`. */
        queue->write_end = queue->read_end = ++tail;
        atomic_store_explicit(&queue->claim_end, tail, memory_order_relaxed);
        gyre__counter_set(&queue->head, tail);
        /* Release: pairs with gyre__queue_get_popped_count. */
        atomic_fetch_add_explicit(&queue->skipped_count, 1, memory_order_release);
        free_chunk_list(queue, queue->read_chunk);
        queue->first_chunk = queue->write_chunk = queue->read_chunk = nullptr;
    }
    unlock_tail(queue, tail);
}

/* Requires `lock`. Keeps enough small chunks that a light load allocates nothing. */
static void free_excess_chunks(gyre__task_queue *queue) {
    if (queue->read_chunk && queue->read_chunk->capacity != SMALL_CAPACITY)
        free_read_chunk_if_empty(queue);
    gyre__chunk *small_chunks = nullptr;
    for (gyre__chunk *chunk = nullptr; (chunk = pop_free_chunk(queue));) {
        if (chunk->capacity == SMALL_CAPACITY) {
            chunk->next = small_chunks;
            small_chunks = chunk;
        } else {
            free_chunk_list(queue, chunk);
        }
    }
    while (small_chunks) {
        gyre__chunk *chunk = small_chunks;
        small_chunks = chunk->next;
        chunk->next = nullptr;
        if (gyre__queue_has_excess(queue))
            free_chunk_list(queue, chunk);
        else
            push_free_chunk(queue, chunk);
    }
}

void gyre__queue_trim(gyre__task_queue *queue, bool is_idle) {
    pthread_mutex_lock(&queue->lock);
    bool is_oversized = queue->peak_length < get_capacity(queue) / OVERSIZE_FACTOR;
    if (!queue->is_closed && (is_idle || is_oversized)) free_excess_chunks(queue);
    queue->peak_length = 0;
    pthread_mutex_unlock(&queue->lock);
}
