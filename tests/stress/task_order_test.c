/* The leader submits a task and then publishes the round number. The follower observes that number
 * and submits a task. The leader's task must run first. */
#include "support/spy.h"
#include <sched.h>

enum { ROUND_COUNT = TSAN_SCALED(1000000), MAX_LEAD = 256 };

static atomic_long published_round, observed_round, error_count;
static long leader_task_count, follower_task_count;
static spy finished;

static void run_leader_task(void *, int) {
    leader_task_count++;
}

static void run_follower_task(void *, int status) {
    error_count += ++follower_task_count > leader_task_count;

    if (follower_task_count == ROUND_COUNT) spy_task(&finished, status);
}

/* Returns whether more rounds remain. */
static bool submit_follower_tasks(gyre_loop *loop) {
    long round = observed_round;
    for (; round < published_round; round++)
        error_count += gyre_loop_submit(loop, run_follower_task, nullptr) != 0;
    observed_round = round;
    return round < ROUND_COUNT;
}

static void *run_follower_on_thread(void *loop) {
    while (submit_follower_tasks(loop)) sched_yield();
    return nullptr;
}

static void run_follower_on_loop(void *loop, int status) {
    if (!status && submit_follower_tasks(loop))
        error_count += gyre_loop_submit(loop, run_follower_on_loop, loop) != 0;
}

static void run_leader(gyre_loop *loop) {
    for (long round = 1; round <= ROUND_COUNT; round++) {
        assert_ok(gyre_loop_submit(loop, run_leader_task, nullptr));
        published_round = round;
        /* With a large lead, the leader's tasks would run first even if the queue reordered
         * tasks. */
        if (round - observed_round > MAX_LEAD) wait_until(round - observed_round <= MAX_LEAD);
    }
    wait_until(finished.calls == 1);
    assert_int_equal(error_count, 0);
}

static gyre_loop *reset_and_start_loop(loop_fixture *fixture) {
    published_round = observed_round = finished.calls = leader_task_count = follower_task_count = 0;
    return start_loop(fixture, (gyre_loop_options){});
}

/* Contract: task-order */
static void order_holds_between_two_threads(void **state) {
    loop_fixture *fixture = *state;
    pthread_t follower;
    assert_ok(
        pthread_create(&follower, nullptr, run_follower_on_thread, reset_and_start_loop(fixture)));
    run_leader(fixture->loop);
    assert_ok(pthread_join(follower, nullptr));
}

/* Contract: task-order */
static void order_holds_between_a_thread_and_the_loop(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = reset_and_start_loop(fixture);
    assert_ok(gyre_loop_submit(loop, run_follower_on_loop, loop));
    run_leader(loop);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(order_holds_between_two_threads),
        loop_test(order_holds_between_a_thread_and_the_loop),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
