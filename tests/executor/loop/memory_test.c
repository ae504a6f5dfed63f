/* A loop allocates nothing in its steady state, and frees the memory of a burst. */
#include "support/faulty_selector.h"
#include "support/spy.h"

enum { BURST_TASK_COUNT = 300000, TOLERANCE_BYTES = 64 << 10 };

static faulty_selector selector;
static spy task;

static void run_tasks(loop_fixture *fixture, int count) {
    for (int i = 0; i < count; i++) assert_ok(gyre_loop_submit(fixture->loop, spy_task, &task));
    advance_clock(fixture, 0);
}

static void run_light_load(loop_fixture *fixture) {
    for (int i = 0; i < 500; i++) {
        for (int j = 0; j < 100; j++)
            assert_ok(gyre_loop_submit_end_of_turn(fixture->loop, spy_task, &task));
        run_tasks(fixture, 100);
        advance_clock(fixture, GYRE_MS(10));
    }
}

static long warm_up(loop_fixture *fixture) {
    start_virtual_loop(fixture, &selector, (gyre_loop_options){});
    run_light_load(fixture);
    return fixture->heap.live_bytes;
}

static void submitting_allocates_nothing_once_warm_even_after_a_pause(void **state) {
    loop_fixture *fixture = *state;
    warm_up(fixture);
    long allocation_count = fixture->heap.allocations;
    run_turns(fixture->loop, 100, GYRE_SECONDS(1));
    run_light_load(fixture);
    assert_int_equal(fixture->heap.allocations, allocation_count);
}

/* Contract: timer-forms */
static void embedded_timers_and_idle_turns_never_allocate(void **state) {
    loop_fixture *fixture = *state;
    static gyre_timer timers[1000];
    gyre_loop *loop = start_virtual_loop(fixture, &selector, (gyre_loop_options){});
    long allocation_count = fixture->heap.allocations;
    for (size_t i = 0; i < COUNT_OF(timers); i++)
        gyre_timer_init(&timers[i], loop, spy_task, &task);
    for (size_t i = 0; i < 100000; i++)
        assert_ok(gyre_timer_start(&timers[i % COUNT_OF(timers)], GYRE_US(i)));
    advance_clock(fixture, GYRE_SECONDS(1));
    run_turns(loop, 100, GYRE_SECONDS(1));
    assert_int_equal(fixture->heap.allocations, allocation_count);
}

static void assert_one_wakeup_frees_memory(loop_fixture *fixture, long baseline_bytes) {
    assert_true(fixture->heap.live_bytes > baseline_bytes + 10 * TOLERANCE_BYTES);
    run_turns(fixture->loop, 1, GYRE_HOURS(1));
    advance_clock(fixture, 0); /* Trimming may need more turns, but no further sleep. */
    assert_in_range(fixture->heap.live_bytes, 0, baseline_bytes + TOLERANCE_BYTES);
    assert_int_equal(gyre_loop_next_deadline(fixture->loop), GYRE_FOREVER);
    assert_true(fixture->clock.now < GYRE_HOURS(1));
}

/* Contract: queue-limit, no-lost-wakeup */
static void one_wakeup_frees_the_memory_of_a_burst_of_tasks(void **state) {
    loop_fixture *fixture = *state;
    long baseline_bytes = warm_up(fixture);
    run_tasks(fixture, BURST_TASK_COUNT);
    assert_one_wakeup_frees_memory(fixture, baseline_bytes);
    for (int i = 0; i < BURST_TASK_COUNT; i++)
        assert_ok(gyre_loop_submit_end_of_turn(fixture->loop, spy_task, &task));
    advance_clock(fixture, 0);
    assert_one_wakeup_frees_memory(fixture, baseline_bytes);
}

static void create_promises(void *loop, int) {
    enum { PROMISE_COUNT = 20000 };
    static gyre_promise *promises[PROMISE_COUNT];
    for (size_t i = 0; i < PROMISE_COUNT; i++) assert_ok(gyre_promise_new(loop, &promises[i]));
    for (size_t i = 0; i < PROMISE_COUNT; i++) gyre_promise_release(promises[i]);
}

/* Contract: no-lost-wakeup */
static void one_wakeup_frees_the_memory_of_a_burst_of_promises(void **state) {
    loop_fixture *fixture = *state;
    long baseline_bytes = warm_up(fixture);
    assert_ok(gyre_loop_submit(fixture->loop, create_promises, fixture->loop));
    advance_clock(fixture, 0);
    assert_one_wakeup_frees_memory(fixture, baseline_bytes);
}

/* Contract: queue-limit */
static void memory_is_freed_under_a_continuous_light_load(void **state) {
    loop_fixture *fixture = *state;
    long baseline_bytes = warm_up(fixture);
    run_tasks(fixture, BURST_TASK_COUNT);
    run_light_load(fixture);
    assert_in_range(fixture->heap.live_bytes, 0, baseline_bytes + TOLERANCE_BYTES);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(submitting_allocates_nothing_once_warm_even_after_a_pause),
        loop_test(embedded_timers_and_idle_turns_never_allocate),
        loop_test(one_wakeup_frees_the_memory_of_a_burst_of_tasks),
        loop_test(one_wakeup_frees_the_memory_of_a_burst_of_promises),
        loop_test(memory_is_freed_under_a_continuous_light_load),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
