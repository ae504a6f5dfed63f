/* The task queue against a model of two counters: tasks are numbered as they are accepted. */
#include "support/spy.h"
#include "support/task_queue_consumer.h"

enum { STEP_COUNT = 400, MAX_BATCH_SIZE = 20000 };

static gyre__task_queue queue;
static counting_allocator heap;
static uint64_t seed, local_task_count;
static struct {
    uint64_t accepted, popped, limit;
    bool closed;
} model;

static uint64_t get_random_count() {
    uint64_t scale = next_random(&seed) % 16;
    return 1 + next_random(&seed) % (scale == 0 ? MAX_BATCH_SIZE : scale < 5 ? 3000 : 8);
}

static int get_expected_status(uint64_t count) {
    if (model.closed) return GYRE_ESHUTDOWN;
    return model.accepted - model.popped + count > model.limit ? GYRE_EQUEUEFULL : 0;
}

static int push_tasks(uint64_t count) {
    static gyre_task tasks[MAX_BATCH_SIZE];
    for (uint64_t i = 0; i < count; i++)
        tasks[i] = (gyre_task){spy_task, (void *)(model.accepted + i)};
    long failure_count = heap.failures;
    int status = gyre__queue_push(&queue, tasks, count);
    assert_status(status, heap.failures > failure_count ? -ENOMEM : get_expected_status(count));
    if (!status) model.accepted += count;
    return status;
}

static gyre__slot *claim_slot() {
    gyre__slot *slot = gyre__queue_try_claim(&queue);
    if (slot) assert_int_equal(get_expected_status(1), 0);
    return slot;
}

static bool try_push_local() {
    if (!gyre__queue_try_push_local_slow(&queue, (gyre_task){spy_task, (void *)model.accepted}))
        return false;
    assert_int_equal(get_expected_status(1), 0);
    model.accepted++;
    local_task_count++;
    return true;
}

static void submit_tasks(uint64_t count, bool as_consumer) {
    while (count--) {
        if (as_consumer && try_push_local()) continue;
        gyre__slot *slot = claim_slot();
        if (slot)
            gyre__queue_publish(slot, (gyre_task){spy_task, (void *)model.accepted++});
        else if (push_tasks(1))
            return;
    }
}

static void pop_up_to(uint64_t end) {
    for (; model.popped < end && model.popped < model.accepted; model.popped++) {
        gyre_task task = take_task(&queue);
        assert_true(task.fn == spy_task);
        assert_int_equal((uintptr_t)task.arg, model.popped);
    }
}

/* A producer is preempted between claiming and publishing, while other operations continue. */
static void stall_a_producer() {
    gyre__slot *slot = claim_slot();
    if (!slot) return;
    uint64_t number = model.accepted++;
    push_tasks(get_random_count());
    pop_up_to(number);
    gyre__queue_trim(&queue, true);
    assert_null(take_task(&queue).fn);
    gyre__queue_publish(slot, (gyre_task){spy_task, (void *)number});
}

static void run_random_operation() {
    uint64_t action = next_random(&seed) % 32;
    if (action < 8)
        submit_tasks(get_random_count(), action < 5);
    else if (action < 14)
        push_tasks(get_random_count());
    else if (action < 22)
        pop_up_to(model.popped + get_random_count());
    else if (action < 25)
        pop_up_to(UINT64_MAX);
    else if (action < 29)
        gyre__queue_trim(&queue, action % 2);
    else if (action < 31)
        heap.fail_in = (long)(1 + next_random(&seed) % 3);
    else
        stall_a_producer();
    assert_int_equal(gyre__queue_get_length(&queue), model.accepted - model.popped);
    assert_int_equal(gyre__queue_get_popped_count(&queue), model.popped);
    assert_int_equal(gyre__queue_is_empty(&queue), model.accepted == model.popped);
}

static void init_queue(const gyre_allocator *allocator, uint64_t limit) {
    queue = (gyre__task_queue){};
    gyre__queue_init(&queue, allocator, limit);
    model.accepted = model.popped = model.closed = 0;
    model.limit = limit;
}

static void run_random_operations(uint64_t limit) {
    gyre_allocator allocator = get_allocator_interface(&heap);
    init_queue(&allocator, limit);
    for (int i = 0; i < STEP_COUNT; i++) run_random_operation();
    if (next_random(&seed) % 2) {
        pop_up_to(UINT64_MAX);
        gyre__queue_trim(&queue, true);
        assert_false(gyre__queue_has_excess(&queue));
    }
    gyre__queue_close(&queue);
    model.closed = true;
    for (int i = 0; i < STEP_COUNT / 10; i++) run_random_operation();
    pop_up_to(UINT64_MAX);
    gyre__queue_free_chunks(&queue);
    submit_tasks(1, true);
    gyre__queue_destroy(&queue);
    assert_int_equal(heap.live_bytes, 0);
}

/* Contract: task-order, queue-limit */
static void the_queue_matches_the_model(void **) {
    const uint64_t limits[] = {1, 7, 1000, 8191, 30000, 65536, INT64_MAX, INT64_MAX};
    for (uint64_t i = 0; i < 6 * COUNT_OF(limits); i++) {
        seed = i + 1;
        run_random_operations(limits[i % COUNT_OF(limits)]);
    }
    assert_true(heap.failures > 0 && local_task_count > 0);
}

static long trim_claim_count;

static void claim_and_free(void *context, void *memory, size_t size) {
    trim_claim_count += gyre__queue_try_claim(&queue) != nullptr;
    get_allocator_interface(&heap).free(context, memory, size);
}

/* These race windows are too short for a stress test to hit. */
static void no_producer_can_claim_a_slot_in_a_chunk_that_a_trim_frees(void **) {
    gyre_allocator allocator = get_allocator_interface(&heap);
    allocator.free = claim_and_free;
    heap.fail_in = 0;
    init_queue(&allocator, INT64_MAX);
    submit_tasks(100000, false);
    pop_up_to(UINT64_MAX);
    uint64_t stale_tail = gyre__queue_get_tail(&queue);
    gyre__queue_trim(&queue, true);
    assert_false(gyre__queue_has_excess(&queue));
    assert_int_equal(trim_claim_count, 0);
    /* So the CAS fails for a producer that was preempted just before its CAS. */
    assert_int_not_equal(gyre__queue_get_tail(&queue), stale_tail);
    gyre__queue_close(&queue);
    gyre__queue_free_chunks(&queue);
    gyre__queue_destroy(&queue);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_queue_matches_the_model),
        cmocka_unit_test(no_producer_can_claim_a_slot_in_a_chunk_that_a_trim_frees),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
