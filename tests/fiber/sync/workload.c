#include "fiber/sync/workload.h"

#include "fiber/scheduler.h"
#include "support/test.h"
#include <gyre/fiber_queue.h>
#include <gyre/fiber_sync.h>
#include <stdlib.h>

enum {
    LOOP_COUNT = 3,
    FIBER_COUNT = 8,
    THREAD_COUNT = 2,
    WORKER_COUNT = FIBER_COUNT + THREAD_COUNT
};
enum { QUEUE_COUNT = 2, PERMIT_COUNT = 2, DISRUPTION_COUNT = 5 };
static constexpr int64_t MAX_DELAY = GYRE_US(200);

/* No field is atomic, so that TSan checks that a queue orders its receiver after its sender. */
typedef struct {
    size_t sender_index, sequence_number;
    int consumed_count;
} item;

typedef struct shared_state shared_state;

typedef struct {
    shared_state *shared;
    size_t index;
    uint64_t random_state;
    gyre_future *future;
    size_t sent_count, lock_count;
    size_t min_sequence_numbers[QUEUE_COUNT][WORKER_COUNT]; /* of the next item from each sender */
    item *items;
} worker;

struct shared_state {
    workload *workload;
    gyre_loop *loops[LOOP_COUNT];
    gyre_pool *pool;
    gyre_queue *queues[QUEUE_COUNT];
    gyre_semaphore semaphore;
    gyre_mutex mutex;
    size_t lock_count; /* guarded by `mutex` */
    atomic_int permit_holder_count, failed_line;
    worker workers[WORKER_COUNT];
};

#define CHECK(shared, condition) record_check(shared, condition, __LINE__)

static void record_check(shared_state *shared, bool condition, int line) {
    if (!condition) atomic_compare_exchange_strong(&shared->failed_line, &(int){}, line);
}

/* Relaxed, so that the workload's own counters hide no race from TSan. */
#define ADD_RELAXED(counter, amount)                                                               \
    atomic_fetch_add_explicit(counter, amount, memory_order_relaxed)

static size_t draw_index(worker *self, size_t count) {
    return next_random(&self->random_state) % count;
}

static int64_t draw_delay(worker *self) {
    return (int64_t)draw_index(self, (size_t)MAX_DELAY >> draw_index(self, 8));
}

static item *prepare_item(worker *self) {
    item *next = &self->items[self->sent_count];
    next->sender_index = self->index;
    next->sequence_number = self->sent_count;
    return next;
}

static void consume_item(void *received) {
    ((item *)received)->consumed_count++;
}

static int record_send(worker *self, int error) {
    self->sent_count += !error;
    return error;
}

static int record_receive(worker *self, size_t queue_index, void *const *received, int error) {
    CHECK(self->shared, !error == (*received != nullptr));
    if (!*received) return error;
    item *next = *received;
    size_t *min_sequence_number = &self->min_sequence_numbers[queue_index][next->sender_index];
    CHECK(self->shared, next->sequence_number >= *min_sequence_number);
    *min_sequence_number = next->sequence_number + 1;
    consume_item(next);
    return error;
}

static void use_permit(worker *self) {
    shared_state *shared = self->shared;
    CHECK(shared, ADD_RELAXED(&shared->permit_holder_count, 1) < PERMIT_COUNT);
    if (gyre_fiber_is_current()) gyre_fiber_sleep(draw_delay(self));
    ADD_RELAXED(&shared->permit_holder_count, -1);
    gyre_semaphore_release(&shared->semaphore);
}

static void use_mutex(worker *self, bool should_sleep) {
    size_t lock_count = self->shared->lock_count;
    if (should_sleep) gyre_fiber_sleep(draw_delay(self));
    self->shared->lock_count = lock_count + 1;
    self->lock_count++;
    CHECK(self->shared, gyre_mutex_unlock(&self->shared->mutex) == 0);
}

/* The queues' order varies, so that two selects would deadlock if they locked in case order. */
static int select_any_case(worker *self, size_t first, size_t second) {
    shared_state *shared = self->shared;
    gyre_future *delay = nullptr;
    gyre_future_new_delayed(shared->loops[draw_index(self, LOOP_COUNT)], draw_delay(self), &delay);
    void *received = nullptr;
    gyre_select_case cases[] = {gyre_select_send(shared->queues[first], prepare_item(self)),
                                gyre_select_receive(shared->queues[second], &received),
                                gyre_select_receive(shared->queues[first], &received),
                                delay ? gyre_select_await(delay) : (gyre_select_case){},
                                gyre_select_sleep_until(gyre_now() + draw_delay(self))};
    for (int i = 0; i < 2; i++) cases[draw_index(self, COUNT_OF(cases))] = (gyre_select_case){};
    size_t index = 0;
    int error = gyre_fiber_select(cases, COUNT_OF(cases), &index);
    gyre_select_kind kind = index < COUNT_OF(cases) ? cases[index].kind : GYRE_SELECT_DISABLED;
    gyre_future_release(delay);
    if (kind == GYRE_SELECT_SEND) record_send(self, error);
    record_receive(self, index == 1 ? second : first, &received,
                   kind == GYRE_SELECT_RECEIVE ? error : -EAGAIN);
    return error;
}

static int send_with_retry(worker *self, gyre_queue *queue) {
    gyre_retry_options options = {.max_attempts = 3, .initial_delay = MAX_DELAY / 10};
    int64_t attempt_count = 0;
    int error = 0;
    do error = gyre_queue_try_send(queue, prepare_item(self));
    while (gyre_fiber_retry(&error, &attempt_count, &options));
    return record_send(self, error);
}

static int perform_wait(worker *self, wait_kind kind) {
    size_t index = draw_index(self, QUEUE_COUNT);
    gyre_queue *queue = self->shared->queues[index];
    void *received = nullptr;
    switch (kind) {
    case WAIT_SEND:
        return record_send(self, gyre_queue_send(queue, prepare_item(self)));
    case WAIT_RECEIVE:
        return record_receive(self, index, &received, gyre_queue_receive(queue, &received));
    case WAIT_SELECT:
        return select_any_case(self, index, !index);
    case WAIT_ACQUIRE:
        return gyre_semaphore_acquire(&self->shared->semaphore);
    case WAIT_LOCK:
        return gyre_mutex_lock(&self->shared->mutex);
    default:
        return send_with_retry(self, queue);
    }
}

static int run_interrupted_fiber(void *arg, gyre_value *) {
    worker *self = arg;
    const gyre__fiber *fiber = gyre__fiber_get_current();
    for (size_t i = 0; i < self->shared->workload->operation_count && !fiber->interruption; i++) {
        GYRE_SCOPE(scope, 1 + draw_delay(self));
        wait_kind kind = (wait_kind)draw_index(self, WAIT_KIND_COUNT);
        int error = perform_wait(self, kind);
        wait_outcomes *outcomes = &self->shared->workload->outcomes[kind];
        ADD_RELAXED(&outcomes->successes, !error);
        ADD_RELAXED(&outcomes->late_successes, !error && fiber->interruption);
        ADD_RELAXED(&outcomes->cancellations, error == -ECANCELED);
        ADD_RELAXED(&outcomes->timeouts, error == -ETIMEDOUT);
        if (!error && kind == WAIT_ACQUIRE) use_permit(self);
        if (!error && kind == WAIT_LOCK) use_mutex(self, true);
    }
    return 0;
}

static int run_interrupted_thread(void *arg, gyre_value *) {
    worker *self = arg;
    for (size_t i = 0; i < self->shared->workload->operation_count; i++) {
        size_t index = draw_index(self, QUEUE_COUNT);
        gyre_queue *queue = self->shared->queues[index];
        int64_t timeout = draw_delay(self);
        void *received = nullptr;
        switch (draw_index(self, 4)) {
        case 0:
            record_send(self, gyre_queue_send_blocking(queue, prepare_item(self), timeout));
            break;
        case 1:
            record_receive(self, index, &received,
                           gyre_queue_receive_blocking(queue, &received, timeout));
            break;
        case 2:
            record_receive(self, index, &received, gyre_queue_try_receive(queue, &received));
            break;
        default:
            if (!gyre_semaphore_acquire_blocking(&self->shared->semaphore, timeout))
                use_permit(self);
        }
    }
    return 0;
}

/* Workers with an even index send, and the others receive until the first queue is closed. */
static int run_uninterrupted_worker(void *arg, gyre_value *) {
    worker *self = arg;
    shared_state *shared = self->shared;
    gyre_queue *queue = shared->queues[0];
    bool is_sender = self->index % 2 == 0, is_fiber = gyre_fiber_is_current();
    int error = 0;
    while (!error && self->sent_count < shared->workload->operation_count) {
        void *next = is_sender ? prepare_item(self) : nullptr, *unused = nullptr;
        gyre_select_case cases[] = {gyre_select_receive(shared->queues[1], &unused),
                                    is_sender ? gyre_select_send(queue, next)
                                              : gyre_select_receive(queue, &next)};
        if (!is_fiber)
            error = is_sender ? gyre_queue_send_blocking(queue, next, GYRE_FOREVER)
                              : gyre_queue_receive_blocking(queue, &next, GYRE_FOREVER);
        else if (draw_index(self, 2))
            error = gyre_fiber_select(cases, COUNT_OF(cases), &(size_t){});
        else
            error = is_sender ? gyre_queue_send(queue, next) : gyre_queue_receive(queue, &next);
        if (is_sender)
            record_send(self, error);
        else
            record_receive(self, 0, &next, error);
        if (is_fiber && !gyre_mutex_lock(&shared->mutex)) use_mutex(self, false);
    }
    CHECK(shared, error == (is_sender ? 0 : GYRE_ECLOSED));
    return 0;
}

static void ignore_log_line(void *, gyre_log_level, const char *) {
}

static shared_state *start_workers(workload *config, gyre_call_fn run_fiber,
                                   gyre_call_fn run_thread) {
    shared_state *shared = calloc(1, sizeof *shared);
    assert_non_null(shared);
    shared->workload = config;
    gyre_semaphore_init(&shared->semaphore, PERMIT_COUNT);
    for (size_t i = 0; i < QUEUE_COUNT; i++)
        assert_ok(gyre_queue_new(gyre_get_random(4), consume_item, &shared->queues[i]));
    for (size_t i = 0; i < LOOP_COUNT; i++)
        assert_ok(gyre_loop_new(&(gyre_loop_options){.logger = {ignore_log_line, nullptr}},
                                &shared->loops[i]));
    assert_ok(gyre_pool_new(&(gyre_pool_options){.threads = THREAD_COUNT}, &shared->pool));
    for (size_t i = 0; i < WORKER_COUNT; i++) {
        worker *self = &shared->workers[i];
        *self = (worker){.shared = shared,
                         .index = i,
                         .random_state = gyre_get_random(0) | 1,
                         .items = calloc(config->operation_count + 1, sizeof(item))};
        assert_ok(i < FIBER_COUNT ? gyre_fiber_spawn(shared->loops[i % LOOP_COUNT], run_fiber, self,
                                                     nullptr, &self->future)
                                  : gyre_pool_submit(shared->pool, shared->loops[0], run_thread,
                                                     self, &self->future));
    }
    return shared;
}

static int try_lock_mutex(void *mutex, gyre_value *) {
    return gyre_mutex_try_lock(mutex) ?: gyre_mutex_unlock(mutex);
}

/* Waits for the workers, checks the final state, and frees `shared`. */
static int finish_workload(shared_state *shared) {
    for (size_t i = 0; i < WORKER_COUNT; i++)
        CHECK(shared, gyre_future_wait(shared->workers[i].future, TEST_TIMEOUT) != GYRE_EPENDING);
    gyre_pool_free(shared->pool);
    /* A cancelled fiber may use any loop's handle until its own loop has terminated. */
    for (size_t i = 0; i < LOOP_COUNT; i++) gyre_loop_free(gyre_loop_retain(shared->loops[i]));
    for (size_t i = 0; i < LOOP_COUNT; i++) gyre_loop_release(shared->loops[i]);
    for (size_t i = 0; i < QUEUE_COUNT; i++) gyre_queue_release(shared->queues[i]);
    for (size_t i = 0; i <= PERMIT_COUNT; i++)
        CHECK(shared, !gyre_semaphore_try_acquire(&shared->semaphore) == (i < PERMIT_COUNT));
    CHECK(shared, gyre_fiber_run(try_lock_mutex, &shared->mutex, nullptr) == 0);
    for (size_t i = 0; i < WORKER_COUNT; i++) {
        worker *self = &shared->workers[i];
        for (size_t j = 0; j <= self->sent_count; j++)
            CHECK(shared, self->items[j].consumed_count == (j < self->sent_count));
        shared->lock_count -= self->lock_count;
        gyre_future_release(self->future);
        free(self->items);
    }
    CHECK(shared, shared->lock_count == 0);
    int failed_line = shared->failed_line;
    free(shared);
    return failed_line;
}

int run_interrupted_workload(void *arg) {
    workload *config = arg;
    shared_state *shared = start_workers(config, run_interrupted_fiber, run_interrupted_thread);
    for (int i = 0; i < DISRUPTION_COUNT; i++) {
        /* Sleeps, also in the simulator. */
        gyre_latch_wait(&(gyre_latch){},
                        (int64_t)gyre_get_random(config->operation_count * MAX_DELAY / 16));
        /* The first loop has the futures of the pool's jobs. */
        gyre_loop *loop = shared->loops[1 + gyre_get_random(LOOP_COUNT - 1)];
        switch (gyre_get_random(6)) {
        case 0:
            gyre_queue_close(shared->queues[gyre_get_random(QUEUE_COUNT)]);
            break;
        case 1:
            gyre_loop_shutdown_now(loop);
            break;
        case 2:
            gyre_loop_shutdown(loop, 0, MAX_DELAY, nullptr);
            break;
        default:
            gyre_future_cancel(shared->workers[gyre_get_random(FIBER_COUNT)].future);
        }
    }
    return finish_workload(shared);
}

int run_uninterrupted_workload(void *arg) {
    shared_state *shared = start_workers(arg, run_uninterrupted_worker, run_uninterrupted_worker);
    for (size_t i = 0; i < WORKER_COUNT; i += 2)
        CHECK(shared, gyre_future_wait(shared->workers[i].future, TEST_TIMEOUT) == 0);
    gyre_queue_close(shared->queues[0]);
    return finish_workload(shared);
}
