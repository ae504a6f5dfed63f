/* Queues, the semaphore, the mutex, select and the combinators, with interruptions at every wait.
 */
#include "fiber/sync/workload.h"
#include "sim/scenario.h"
#include <gyre/fiber_queue.h>
#include <gyre/retry.h>
#include <stdlib.h>

static void interrupting_each_wait_loses_no_item_or_permit(void **) {
    workload config = {.operation_count = 30};
    sim_assert_seeds_pass("interrupted workload", GYRE_SIM_DELAYS, run_interrupted_workload,
                          &config);
    if (getenv("GYRE_SEED")) return;
    for (int kind = 0; kind < WAIT_KIND_COUNT; kind++) {
        const wait_outcomes *outcomes = &config.outcomes[kind];
        assert_true(outcomes->cancellations > 0 && outcomes->timeouts > 0);
        assert_true(outcomes->late_successes > 0 || kind == WAIT_RETRY);
    }
}

static void no_wakeup_is_lost(void **) {
    sim_assert_seeds_pass("uninterrupted workload", GYRE_SIM_DELAYS, run_uninterrupted_workload,
                          &(workload){.operation_count = 10});
}

enum { LOOP_COUNT = 2, RETRY_COUNT = 3 };

typedef struct {
    gyre_loop *loops[LOOP_COUNT];
    int open_count; /* attempts that have succeeded and have not been discarded */
} resource_state;

static int open_resource(void *arg, gyre_value *result) {
    resource_state *self = result->pointer = arg;
    if (sim_one_in(2)) return -ECONNREFUSED;
    self->open_count++;
    return 0;
}

static void close_resource(void *arg) {
    ((resource_state *)arg)->open_count--;
}

static int start_open(void *arg, gyre_future **attempt) {
    resource_state *self = arg;
    return gyre_loop_schedule(self->loops[gyre_sim_random(LOOP_COUNT)],
                              sim_draw_duration(0, GYRE_MS(10)), open_resource, self, attempt);
}

static int combine_retries(void *) {
    resource_state self = {};
    gyre_future *retries[RETRY_COUNT] = {}, *combined = nullptr;
    gyre_sim_allow(0);
    for (size_t i = 0; i < LOOP_COUNT; i++) GYRE_SIM_CHECK(!gyre_loop_new(nullptr, &self.loops[i]));
    for (size_t i = 0; i < RETRY_COUNT; i++)
        GYRE_SIM_CHECK(!gyre_future_retry(self.loops[i % LOOP_COUNT], start_open, &self,
                                          close_resource, sim_draw_duration(1, GYRE_MS(100)),
                                          &(gyre_retry_options){.initial_delay = GYRE_MS(5)},
                                          &retries[i]));
    bool is_join = sim_one_in(2);
    GYRE_SIM_CHECK(!(is_join ? gyre_future_join : gyre_future_select_success)(
        self.loops[0], retries, RETRY_COUNT, close_resource, &combined));
    gyre_sim_allow(GYRE_SIM_ALL);
    gyre_sim_sleep(sim_draw_duration(0, GYRE_MS(30)));
    if (sim_one_in(3)) gyre_future_cancel(combined);
    if (sim_one_in(3)) gyre_loop_shutdown_now(self.loops[gyre_sim_random(LOOP_COUNT)]);
    int status = gyre_future_wait(combined, GYRE_FOREVER);
    for (size_t i = 0; i < LOOP_COUNT; i++) gyre_loop_retain_weak(self.loops[i]);
    for (size_t i = 0; i < LOOP_COUNT; i++) gyre_loop_free(self.loops[i]);
    for (size_t i = 0; i < LOOP_COUNT; i++) gyre_loop_release_weak(self.loops[i]);
    GYRE_SIM_CHECK(self.open_count == (status ? 0 : is_join ? RETRY_COUNT : 1));
    for (size_t i = 0; i < RETRY_COUNT; i++) gyre_future_release(retries[i]);
    gyre_future_release(combined);
    return 0;
}

static void every_success_of_combined_retries_is_delivered_or_discarded(void **) {
    sim_assert_seeds_pass("combined retries", GYRE_SIM_DELAYS | GYRE_SIM_NO_MEMORY, combine_retries,
                          nullptr);
}

static int create_queue(void *failure_count) {
    gyre_queue *queue = nullptr;
    int error = gyre_queue_new(1, nullptr, &queue);
    GYRE_SIM_CHECK(error ? error == -ENOMEM && !queue : !gyre_queue_try_send(queue, nullptr));
    *(int *)failure_count += error != 0;
    gyre_queue_release(queue);
    return 0;
}

static void creating_a_queue_reports_an_allocation_failure(void **) {
    int failure_count = 0;
    sim_assert_seeds_pass("queue creation", GYRE_SIM_NO_MEMORY, create_queue, &failure_count);
    assert_true(failure_count > 0 || getenv("GYRE_SEED"));
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(interrupting_each_wait_loses_no_item_or_permit),
        cmocka_unit_test(no_wakeup_is_lost),
        cmocka_unit_test(every_success_of_combined_retries_is_delivered_or_discarded),
        cmocka_unit_test(creating_a_queue_reports_an_allocation_failure),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
