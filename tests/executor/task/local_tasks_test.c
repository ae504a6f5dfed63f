/* Tasks that a loop submits to itself use the local queue, with the same order and limit as other
 * tasks. */
#include "support/spy.h"

enum { TASK_LIMIT = 100000, TASK_COUNT = 300000 };

static gyre_loop *loop;
static uintptr_t accepted_count, call_count;
static uint64_t seed;

static void check_sequence_number(void *number, int) {
    assert_int_equal((uintptr_t)number, call_count++);
}

static int submit_numbered(gyre_task_fn fn) {
    int error = gyre_loop_submit(loop, fn, (void *)accepted_count);
    accepted_count += !error;
    return error;
}

static int submit_one(void *) {
    return submit_numbered(check_sequence_number);
}

static int fill_queue(void *) {
    int error = 0;
    while (!error) error = submit_numbered(check_sequence_number);
    return error;
}

static void run_from_first_task(void **state, gyre_task_fn first_task) {
    accepted_count = call_count = 0;
    loop = start_manual_loop(*state, (gyre_loop_options){.task_limit = TASK_LIMIT});
    assert_ok(submit_numbered(first_task));
    advance_clock(*state, 0);
    assert_int_equal(call_count, accepted_count);
    assert_int_equal(get_loop_stats(loop).tasks_run, accepted_count);
}

static void submit_random_tasks(void *number, int status) {
    check_sequence_number(number, status);
    assert_int_equal(get_loop_stats(loop).tasks_waiting, accepted_count - call_count);
    if (accepted_count >= TASK_COUNT) return;
    assert_ok(submit_numbered(submit_random_tasks));
    uint64_t random_value = next_random(&seed) % 8192;
    if (random_value < 16) assert_ok(run_on_new_thread(submit_one, nullptr));
    if (random_value >= 8188) assert_ok(submit_numbered(submit_random_tasks));
    if (random_value == 16)
        for (int i = 0; i < 5000; i++) assert_ok(submit_one(nullptr));
}

/* Contract: task-order */
static void local_and_remote_tasks_share_one_order(void **state) {
    seed = 1;
    run_from_first_task(state, submit_random_tasks);
    assert_true(accepted_count >= TASK_COUNT);
}

static void assert_full() {
    assert_int_equal(accepted_count - call_count, TASK_LIMIT);
    assert_status(submit_one(nullptr), GYRE_EQUEUEFULL);
}

static void fill_locally(void *number, int status) {
    check_sequence_number(number, status);
    assert_status(fill_queue(nullptr), GYRE_EQUEUEFULL);
    assert_full();
}

static void fill_locally_and_remotely(void *number, int status) {
    check_sequence_number(number, status);
    for (int i = 0; i < 100; i++) assert_ok(submit_one(nullptr));
    assert_status(run_on_new_thread(fill_queue, nullptr), GYRE_EQUEUEFULL);
    assert_full();
}

static void fill_remotely(void *number, int status) {
    check_sequence_number(number, status);
    assert_status(run_on_new_thread(fill_queue, nullptr), GYRE_EQUEUEFULL);
    assert_full();
}

/* Contract: queue-limit */
static void local_tasks_stop_at_the_limit(void **state) {
    run_from_first_task(state, fill_locally);
}

/* Contract: queue-limit */
static void local_tasks_count_towards_the_limit_for_remote_tasks(void **state) {
    run_from_first_task(state, fill_locally_and_remotely);
}

/* Contract: queue-limit */
static void remote_tasks_count_towards_the_limit_for_local_tasks(void **state) {
    run_from_first_task(state, fill_remotely);
}

static void submit_around_shutdown(void *number, int status) {
    check_sequence_number(number, status);
    assert_ok(submit_one(nullptr));
    gyre_loop_shutdown_now(loop);
    assert_status(submit_one(nullptr), GYRE_ESHUTDOWN);
}

/* Contract: exactly-once, queue-limit */
static void local_tasks_are_rejected_after_shutdown_and_called_if_accepted(void **state) {
    accepted_count = call_count = 0;
    loop = start_manual_loop(*state, (gyre_loop_options){});
    assert_ok(submit_numbered(submit_around_shutdown));
    assert_ok(gyre_loop_run(loop));
    assert_int_equal(call_count, 2);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(local_and_remote_tasks_share_one_order),
        loop_test(local_tasks_stop_at_the_limit),
        loop_test(local_tasks_count_towards_the_limit_for_remote_tasks),
        loop_test(remote_tasks_count_towards_the_limit_for_local_tasks),
        loop_test(local_tasks_are_rejected_after_shutdown_and_called_if_accepted),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
