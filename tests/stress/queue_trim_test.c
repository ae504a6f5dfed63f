/* Several producers race with a consumer that trims the queue whenever it is empty. */
#include "support/spy.h"
#include "support/task_queue_consumer.h"

enum { PRODUCER_COUNT = 4, TASKS_PER_PRODUCER = TSAN_SCALED(1000000), BATCH_SIZE = 20000 };

static gyre__task_queue queue;
static atomic_long error_count;

static gyre_task make_task(uintptr_t producer, uintptr_t sequence) {
    return (gyre_task){spy_task, (void *)(sequence * PRODUCER_COUNT + producer)};
}

static void submit_task(gyre_task task) {
    gyre__slot *slot = gyre__queue_claim(&queue, true);
    if (slot)
        gyre__queue_publish(slot, task);
    else
        error_count += gyre__queue_push(&queue, &task, 1) != 0;
}

/* Batches allocate large chunks, which a trim may free even while producers are filling them. */
static void *run_producer(void *arg) {
    static gyre_task batches[PRODUCER_COUNT][BATCH_SIZE];
    uintptr_t producer = (uintptr_t)arg;
    for (uintptr_t next_sequence = 0; next_sequence < TASKS_PER_PRODUCER;) {
        for (int i = 0; i < BATCH_SIZE; i++)
            batches[producer][i] = make_task(producer, next_sequence++);
        error_count += gyre__queue_push(&queue, batches[producer], BATCH_SIZE) != 0;
        for (int i = 0; i < BATCH_SIZE / 4; i++) {
            submit_task(make_task(producer, next_sequence++));
            if (i % 500 == 0) sleep_for(GYRE_US(20));
        }
    }
    return nullptr;
}

/* Contract: task-order, queue-limit */
static void no_task_is_lost_repeated_or_reordered(void **state) {
    loop_fixture *fixture = *state;
    gyre_allocator allocator = get_allocator_interface(&fixture->heap);
    pthread_t threads[PRODUCER_COUNT];
    uintptr_t expected_sequences[PRODUCER_COUNT] = {};
    gyre__queue_init(&queue, &allocator, INT64_MAX);
    for (uintptr_t i = 0; i < PRODUCER_COUNT; i++)
        assert_ok(pthread_create(&threads[i], nullptr, run_producer, (void *)i));
    int64_t deadline = gyre_now() + TEST_TIMEOUT;
    for (long remaining_count = (long)PRODUCER_COUNT * TASKS_PER_PRODUCER; remaining_count;) {
        gyre_task task = take_task(&queue);
        if (task.fn) {
            uintptr_t value = (uintptr_t)task.arg;
            error_count += value / PRODUCER_COUNT != expected_sequences[value % PRODUCER_COUNT]++;
            remaining_count--;
        } else {
            gyre__queue_trim(&queue, true);
            assert_true(gyre_now() < deadline);
        }
    }
    for (int i = 0; i < PRODUCER_COUNT; i++) assert_ok(pthread_join(threads[i], nullptr));
    assert_int_equal(error_count, 0);
    assert_true(gyre__queue_is_empty(&queue));
    gyre__queue_close(&queue);
    gyre__queue_free_chunks(&queue);
    gyre__queue_destroy(&queue);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(no_task_is_lost_repeated_or_reordered),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
