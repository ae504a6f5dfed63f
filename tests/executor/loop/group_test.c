/* Groups of loops. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"
#include <sched.h>

static gyre_group *new_group(loop_fixture *fixture, gyre_group_options options) {
    gyre_loop_options loop = get_fixture_options(fixture, (gyre_loop_options){.name = "io"});
    options.loop = &loop;
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&options, &group));
    return group;
}

static cpu_set_t get_allowed_cpus() {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    sched_getaffinity(0, sizeof cpus, &cpus);
    return cpus;
}

/* Contract: group */
static void the_default_size_is_the_cpus_that_the_process_may_use(void **state) {
    cpu_set_t all_cpus = get_allowed_cpus(), one_cpu;
    CPU_ZERO(&one_cpu);
    CPU_SET((size_t)sched_getcpu(), &one_cpu);
    assert_ok(sched_setaffinity(0, sizeof one_cpu, &one_cpu));
    gyre_group *single_cpu_group = new_group(*state, (gyre_group_options){}),
               *default_group = nullptr;
    assert_ok(sched_setaffinity(0, sizeof all_cpus, &all_cpus));
    assert_ok(gyre_group_new(nullptr, &default_group));
    assert_int_equal(gyre_group_size(single_cpu_group), 1);
    assert_int_equal(gyre_group_size(default_group), CPU_COUNT(&all_cpus));
    assert_ok(gyre_group_free(single_cpu_group));
    assert_ok(gyre_group_free(default_group));
}

/* Contract: group */
static void loops_can_be_iterated_and_are_selected_round_robin(void **state) {
    gyre_group *group = new_group(*state, (gyre_group_options){.loops = 3});
    assert_string_equal(gyre_loop_name(gyre_group_loop(group, 2)), "io-2");
    assert_null(gyre_group_loop(group, 3));
    for (size_t i = 0; i < 7; i++)
        assert_ptr_equal(gyre_group_next(group), gyre_group_loop(group, i % 3));
    assert_int_equal(gyre_group_state(group), GYRE_NOT_STARTED);
    assert_ok(gyre_group_free(group));
}

static size_t choose_fixed_index(void *context, gyre_group *) {
    return *(size_t *)context;
}

/* Contract: group */
static void a_chooser_picks_the_loop_modulo_the_size(void **state) {
    size_t index = 0;
    gyre_group *group = new_group(
        *state, (gyre_group_options){.loops = 3, .chooser = {choose_fixed_index, &index}});
    for (index = 8; index > 0; index--)
        assert_ptr_equal(gyre_group_next(group), gyre_group_loop(group, index % 3));
    assert_ok(gyre_group_free(group));
}

static int spy_and_stop(void *arg, gyre_value *result) {
    spy_call(arg, result);
    return -EINTR;
}

/* Contract: group */
static void a_group_spreads_tasks_and_timers_over_its_loops(void **state) {
    gyre_group *group = new_group(*state, (gyre_group_options){.loops = 3});
    spy spies[6] = {};
    assert_ok(gyre_group_submit(group, spy_task, &spies[0]));
    assert_ok(gyre_group_call(group, spy_call, &spies[1], nullptr));
    assert_ok(gyre_group_schedule(group, 1, spy_call, &spies[2], nullptr));
    assert_ok(gyre_group_schedule_at(group, 1, spy_call, &spies[3], nullptr));
    assert_ok(gyre_group_schedule_fixed_rate(group, 0, 1, spy_and_stop, &spies[4], nullptr));
    assert_ok(gyre_group_schedule_fixed_delay(group, 0, 1, spy_and_stop, &spies[5], nullptr));
    for (size_t i = 0; i < COUNT_OF(spies); i++) {
        wait_until(spies[i].calls);
        assert_ptr_equal(spies[i].loop, gyre_group_loop(group, i % 3));
    }
    assert_ok(gyre_group_free(group));
}

static int read_cpus(void *cpus, gyre_value *) {
    *(cpu_set_t *)cpus = get_allowed_cpus();
    return 0;
}

static void pinned_loops_get_one_cpu_each(void **state) {
    gyre_group *group = new_group(*state, (gyre_group_options){.pin = true});
    cpu_set_t unused_cpus = get_allowed_cpus(), loop_cpus;
    for (size_t i = 0; i < gyre_group_size(group); i++) {
        assert_ok(run_on_loop(gyre_group_loop(group, i), read_cpus, &loop_cpus));
        assert_int_equal(CPU_COUNT(&loop_cpus), 1);
        CPU_XOR(&unused_cpus, &unused_cpus, &loop_cpus);
    }
    assert_int_equal(CPU_COUNT(&unused_cpus), 0);
    assert_ok(gyre_group_free(group));
}

/* Contract: group */
static void a_group_terminates_with_its_last_loop(void **state) {
    gyre_group *group = new_group(*state, (gyre_group_options){.loops = 3});
    latch busy = {};
    gyre_future *terminated = nullptr;
    assert_ok(gyre_loop_call(gyre_group_loop(group, 1), wait_for_latch, &busy, nullptr));
    wait_until(busy.waiter_count);
    assert_status(gyre_group_shutdown(group, 2, 1, &terminated), -EINVAL);
    assert_ok(gyre_group_shutdown(group, 0, TEST_TIMEOUT, &terminated));
    assert_ptr_equal(terminated, gyre_group_termination(group));
    assert_int_equal(gyre_group_state(group), GYRE_SHUTTING_DOWN);
    assert_status(gyre_future_cancel(terminated), GYRE_EUNCANCELLABLE);
    busy.open = true;
    assert_ok(wait_and_release(terminated));
    assert_int_equal(gyre_group_state(group), GYRE_TERMINATED);
    assert_ok(gyre_group_free(group));
}

static void exit_thread(void *, int) {
    pthread_exit(nullptr);
}

/* Contract: group */
static void a_group_reports_the_failure_of_a_loop(void **state) {
    gyre_group *group = new_group(*state, (gyre_group_options){.loops = 3});
    gyre_loop *failing_loop = gyre_group_loop(group, 1);
    assert_ok(gyre_loop_submit(failing_loop, exit_thread, nullptr));
    assert_status(gyre_future_wait(gyre_loop_termination(failing_loop), TEST_TIMEOUT),
                  GYRE_ETHREADEXIT);
    gyre_group_shutdown_now(group);
    assert_status(gyre_future_wait(gyre_group_termination(group), TEST_TIMEOUT), GYRE_ETHREADEXIT);
    assert_status(gyre_group_free(group), GYRE_ETHREADEXIT);
}

static int free_group(void *group, gyre_value *) {
    return gyre_group_free(group);
}

/* Contract: future-wait */
static void no_loop_can_wait_for_its_own_group(void **state) {
    gyre_group *group = new_group(*state, (gyre_group_options){.loops = 2});
    for (size_t i = 0; i < 2; i++) {
        gyre_loop *loop = gyre_group_loop(group, i);
        assert_status(run_on_loop(loop, wait_for_future, gyre_group_termination(group)), -EDEADLK);
        assert_status(run_on_loop(loop, free_group, group), -EDEADLK);
    }
    assert_ok(gyre_group_free(group));
}

/* Contract: safe-after-termination */
static void a_loop_and_the_termination_future_can_outlive_the_group(void **state) {
    gyre_group *group = new_group(*state, (gyre_group_options){.loops = 2});
    gyre_loop *loop = gyre_loop_retain(gyre_group_loop(group, 1));
    gyre_future *terminated = gyre_future_retain(gyre_group_termination(group));
    spy task = {};
    assert_ok(gyre_loop_submit(loop, spy_task, &task));
    assert_ok(gyre_group_free(group));
    assert_called_once(task, 0);
    assert_null(gyre_loop_group(loop));
    assert_int_equal(gyre_loop_state(loop), GYRE_TERMINATED);
    assert_ok(get_status_and_release(terminated));
    gyre_loop_release(loop);
}

static void bad_options_are_rejected_by_name(void **state) {
    loop_fixture *fixture = *state;
    gyre_group *group = nullptr;
    gyre_loop_options loop = get_fixture_options(fixture, (gyre_loop_options){.cpu = GYRE_CPU(0)});
    gyre_group_options too_many = {.loops = 4097, .loop = &loop};
    gyre_group_options pinned = {.pin = true, .loop = &loop};
    assert_status(gyre_group_new(&too_many, &group), -EINVAL);
    assert_true(log_contains(&fixture->log, "loops"));
    assert_status(gyre_group_new(&pinned, &group), -EINVAL);
    assert_true(log_contains(&fixture->log, "pin"));
    loop = get_fixture_options(fixture, (gyre_loop_options){.caller_run = true});
    assert_status(gyre_group_new(&pinned, &group), -EINVAL);
    assert_true(log_contains(&fixture->log, "caller_run"));
}

static void free_on_termination(void *group, gyre_future *) {
    gyre_group_free(group);
}

static void a_listener_may_free_the_group_inside_a_shutdown_request(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){});
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &options}, &group));
    assert_ok(gyre_future_listen(gyre_group_termination(group), free_on_termination, group));
    gyre_loop_shutdown_now(gyre_group_loop(group, 1));
    gyre_group_shutdown_now(group);
    assert_int_equal(fixture->heap.live_bytes, 0);
}

typedef struct {
    gyre_group *group;
    int status;
} listener_result;

static void shut_down_group_and_wait(void *arg, gyre_future *) {
    listener_result *self = arg;
    gyre_group_shutdown_now(self->group);
    self->status = gyre_future_wait(gyre_group_termination(self->group), TEST_TIMEOUT);
}

/* Contract: group */
static void a_listener_on_one_loops_termination_can_wait_for_the_group(void **) {
    listener_result self = {.status = GYRE_EPENDING};
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2}, &self.group));
    /* This loop has no thread, so it terminates and runs its listeners inside the request. */
    gyre_loop *second = gyre_group_loop(self.group, 1);
    assert_ok(gyre_future_listen(gyre_loop_termination(second), shut_down_group_and_wait, &self));
    gyre_loop_shutdown_now(second);
    assert_ok(gyre_group_free(self.group));
    assert_ok(self.status);
}

static void wait_for_group(void *arg, gyre_future *) {
    listener_result *self = arg;
    self->status = gyre_future_wait(gyre_group_termination(self->group), TEST_TIMEOUT);
}

/* Contract: group */
static void a_listener_that_waits_for_the_group_does_not_block_a_group_shutdown(void **) {
    enum { GRACEFULLY, IMMEDIATELY, BY_FREEING, MODE_COUNT };
    for (int mode = 0; mode < MODE_COUNT; mode++) {
        listener_result self = {.status = GYRE_EPENDING};
        spy started = {};
        assert_ok(gyre_group_new(&(gyre_group_options){.loops = 3}, &self.group));
        /* Only loop 1 gets a thread. */
        assert_ok(gyre_loop_submit(gyre_group_loop(self.group, 1), spy_task, &started));
        assert_ok(gyre_future_listen(gyre_loop_termination(gyre_group_loop(self.group, 0)),
                                     wait_for_group, &self));
        if (mode == GRACEFULLY)
            assert_ok(gyre_group_shutdown(self.group, 0, TEST_TIMEOUT, nullptr));
        if (mode == IMMEDIATELY) gyre_group_shutdown_now(self.group);
        assert_ok(gyre_group_free(self.group));
        assert_ok(self.status);
    }
}

static void record_group_state(void *arg, gyre_future *) {
    listener_result *self = arg;
    self->status = (int)gyre_group_state(self->group);
}

static void a_group_has_not_terminated_while_its_future_is_pending(void **) {
    listener_result self = {};
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2}, &self.group));
    assert_ok(gyre_future_listen(gyre_loop_termination(gyre_group_loop(self.group, 0)),
                                 record_group_state, &self));
    gyre_group_shutdown_now(self.group);
    assert_int_equal(self.status, GYRE_SHUT_DOWN);
    assert_int_equal(gyre_group_state(self.group), GYRE_TERMINATED);
    assert_ok(gyre_group_free(self.group));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_default_size_is_the_cpus_that_the_process_may_use),
        loop_test(loops_can_be_iterated_and_are_selected_round_robin),
        loop_test(a_chooser_picks_the_loop_modulo_the_size),
        loop_test(a_group_spreads_tasks_and_timers_over_its_loops),
        loop_test(pinned_loops_get_one_cpu_each),
        loop_test(a_group_terminates_with_its_last_loop),
        loop_test(a_group_reports_the_failure_of_a_loop),
        loop_test(no_loop_can_wait_for_its_own_group),
        loop_test(a_loop_and_the_termination_future_can_outlive_the_group),
        loop_test(bad_options_are_rejected_by_name),
        loop_test(a_listener_may_free_the_group_inside_a_shutdown_request),
        loop_test(a_listener_on_one_loops_termination_can_wait_for_the_group),
        loop_test(a_listener_that_waits_for_the_group_does_not_block_a_group_shutdown),
        loop_test(a_group_has_not_terminated_while_its_future_is_pending),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
