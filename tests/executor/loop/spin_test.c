/* When the default strategy spins. The tests control when each task arrives, so they do not depend
 * on the scheduler. */
#include "base/clock.h"
#include "base/thread.h"
#include "support/faulty_selector.h"
#include "support/spy.h"
#include <sched.h>

enum { TURN_COUNT = 300 };

static faulty_selector selector;
static spy task;
static int64_t sleep_time, min_spin_time;
static bool task_arrives_in_spin;

static int submit_spy_task(void *loop) {
    return gyre_loop_submit(loop, spy_task, &task);
}

static void end_sleep_with_task(void *arg) {
    loop_fixture *fixture = arg;
    fixture->clock.now += sleep_time;
    assert_ok(run_on_new_thread(submit_spy_task, fixture->loop));
}

static int64_t get_cpu_time() {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * GYRE_SECONDS(1) + time.tv_nsec;
}

static gyre_select measure_default_strategy(void *context, gyre_loop *loop, bool has_work) {
    if (task_arrives_in_spin) assert_ok(run_on_new_thread(submit_spy_task, loop));
    uint64_t spin_count = get_loop_stats(loop).spins;
    int64_t start_time = get_cpu_time();
    gyre_select decision = gyre_select_default(context, loop, has_work);
    if (get_loop_stats(loop).spins > spin_count)
        min_spin_time = GYRE__MIN(min_spin_time, get_cpu_time() - start_time);
    return decision;
}

static void start_spin_loop(loop_fixture *fixture, gyre_strategy strategy) {
    start_virtual_loop(fixture, &selector, (gyre_loop_options){.strategy = strategy});
    selector.before_wait = end_sleep_with_task;
    selector.context = fixture;
    task_arrives_in_spin = false;
    min_spin_time = GYRE_FOREVER;
}

static uint64_t count_spins(loop_fixture *fixture, int turn_count, int64_t duration) {
    uint64_t initial_count = get_loop_stats(fixture->loop).spins;
    sleep_time = duration;
    run_turns(fixture->loop, turn_count, GYRE_HOURS(1));
    return get_loop_stats(fixture->loop).spins - initial_count;
}

/* Contract: spin-limit */
static void sparse_tasks_cause_no_spin(void **state) {
    loop_fixture *fixture = *state;
    start_spin_loop(fixture, (gyre_strategy){});
    assert_int_equal(count_spins(fixture, TURN_COUNT, GYRE_MS(1)), 0);
}

/* Contract: spin-limit */
static void spins_that_find_nothing_are_short_and_become_rare(void **state) {
    loop_fixture *fixture = *state;
    if (gyre__count_usable_cpus() < 2) skip();
    start_spin_loop(fixture, (gyre_strategy){.decide = measure_default_strategy});
    assert_in_range(count_spins(fixture, TURN_COUNT, GYRE_US(5)), 1, TURN_COUNT / 10);
    /* The minimum CPU time does not depend on the load of the machine. */
    assert_in_range(min_spin_time, 0, GYRE_US(200));
}

/* Contract: spin-limit */
static void spinning_continues_only_while_it_finds_tasks(void **state) {
    loop_fixture *fixture = *state;
    if (gyre__count_usable_cpus() < 2) skip();
    start_spin_loop(fixture, (gyre_strategy){.decide = measure_default_strategy});
    count_spins(fixture, 1, GYRE_US(5));
    task_arrives_in_spin = true;
    assert_int_equal(count_spins(fixture, TURN_COUNT, 0), TURN_COUNT);
    assert_int_equal(selector.blocks, 1);
    task_arrives_in_spin = false;
    assert_in_range(count_spins(fixture, TURN_COUNT, GYRE_MS(1)), 1, 10);
}

/* Contract: spin-limit */
static void one_cpu_means_no_spin(void **state) {
    loop_fixture *fixture = *state;
    cpu_set_t all_cpus, one_cpu;
    CPU_ZERO(&one_cpu);
    CPU_SET((size_t)gyre__get_allowed_cpu(0), &one_cpu);
    assert_ok(sched_getaffinity(0, sizeof all_cpus, &all_cpus));
    assert_ok(sched_setaffinity(0, sizeof one_cpu, &one_cpu));
    start_spin_loop(fixture, (gyre_strategy){});
    uint64_t spin_count = count_spins(fixture, TURN_COUNT, GYRE_US(5));
    assert_ok(sched_setaffinity(0, sizeof all_cpus, &all_cpus));
    assert_int_equal(spin_count, 0);
}

static void the_no_spin_strategy_never_spins(void **state) {
    loop_fixture *fixture = *state;
    start_spin_loop(fixture, (gyre_strategy){.decide = gyre_select_no_spin});
    assert_int_equal(count_spins(fixture, TURN_COUNT, GYRE_US(5)), 0);
}

/* Contract: spin-limit */
static void slow_wakeups_do_not_prevent_spin_retries(void **state) {
    loop_fixture *fixture = *state;
    if (gyre__count_usable_cpus() < 2) skip();
    start_spin_loop(fixture, (gyre_strategy){.decide = measure_default_strategy});
    assert_in_range(count_spins(fixture, TURN_COUNT, GYRE_US(70)), 1, TURN_COUNT / 10);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(sparse_tasks_cause_no_spin),
        loop_test(spins_that_find_nothing_are_short_and_become_rare),
        loop_test(spinning_continues_only_while_it_finds_tasks),
        loop_test(one_cpu_means_no_spin),
        loop_test(the_no_spin_strategy_never_spins),
        loop_test(slow_wakeups_do_not_prevent_spin_retries),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
