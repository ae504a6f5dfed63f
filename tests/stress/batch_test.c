/* Several threads submit batches of many sizes, which cross chunk boundaries. Each batch must run
 * contiguously and in order. */
#include "support/spy.h"

enum { PRODUCER_COUNT = 3, MAX_BATCH_SIZE = 97, BATCH_COUNT = TSAN_SCALED(10000) };

/* A task's argument is &markers[producer][n], where n is the number of later tasks in its batch. */
static char markers[PRODUCER_COUNT][MAX_BATCH_SIZE];
static const char *expected_marker;
static atomic_long producer_count, completed_batch_count, error_count;

static void check_task_order(void *arg, int status) {
    const char *marker = arg;
    error_count += status || (expected_marker && marker != expected_marker);
    bool is_last = (marker - (const char *)markers) % MAX_BATCH_SIZE == 0;
    expected_marker = is_last ? nullptr : marker - 1;
    completed_batch_count += is_last;
}

static void *run_producer(void *loop) {
    char *own_markers = markers[producer_count++];
    gyre_task tasks[MAX_BATCH_SIZE];
    for (size_t i = 0; i < MAX_BATCH_SIZE; i++)
        tasks[i] = (gyre_task){check_task_order, &own_markers[MAX_BATCH_SIZE - 1 - i]};
    for (size_t batch = 0; batch < BATCH_COUNT; batch++) {
        size_t skipped_count = batch % MAX_BATCH_SIZE;
        error_count += gyre_loop_submit_batch(loop, tasks + skipped_count,
                                              MAX_BATCH_SIZE - skipped_count) != 0;
    }
    return nullptr;
}

/* Contract: task-order */
static void the_tasks_of_a_batch_run_consecutively(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    pthread_t threads[PRODUCER_COUNT];
    for (int i = 0; i < PRODUCER_COUNT; i++)
        assert_ok(pthread_create(&threads[i], nullptr, run_producer, loop));
    for (int i = 0; i < PRODUCER_COUNT; i++) assert_ok(pthread_join(threads[i], nullptr));
    wait_until(error_count || completed_batch_count == (long)PRODUCER_COUNT * BATCH_COUNT);
    assert_int_equal(error_count, 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_tasks_of_a_batch_run_consecutively),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
