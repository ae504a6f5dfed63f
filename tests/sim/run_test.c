/* The guarantees of gyre_sim_run: one thread, virtual time, determinism, and failure reports. */
#include "support/futures.h"
#include "support/spy.h"
#include <gyre/sim.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static log_capture event_log;
static gyre_sim_report report;

static int run_simulation(gyre_sim_options options, gyre_sim_scenario scenario, void *arg) {
    memset(&event_log, 0, sizeof event_log);
    options.logger = get_logger_interface(&event_log);
    return gyre_sim_run(&options, scenario, arg, &report);
}

static void assert_fails(gyre_sim_scenario scenario, const char *expected_failure) {
    gyre_sim_options options = {.first_seed = 7, .seeds = 3, .faults = GYRE_OFF};
    assert_int_equal(run_simulation(options, scenario, nullptr), 1);
    if (!strstr(report.failure, expected_failure))
        fail_msg("the failure is \"%s\"; expected \"%s\"", report.failure, expected_failure);
    assert_int_equal(report.runs, 1);
    assert_true(log_contains(&event_log, "to replay it: GYRE_SEED=7 "));
}

static gyre_loop *create_loop(const char *name) {
    gyre_loop *loop = nullptr;
    GYRE_SIM_CHECK(gyre_loop_new(&(gyre_loop_options){.name = name}, &loop) == 0);
    return loop;
}

static int sleep_on_pool(void *thread_count, gyre_value *result) {
    GYRE_SIM_CHECK(!gyre_loop_current() && count_threads() == *(int *)thread_count);
    gyre_sim_sleep(GYRE_MINUTES(30));
    return result == nullptr;
}

static int wait_for_an_hour(void *thread_count) {
    gyre_loop *loop = create_loop("waiter");
    gyre_pool *pool = nullptr;
    gyre_future *timer = nullptr, *work = nullptr;
    spy timer_spy = {};
    int64_t start = gyre_now();
    GYRE_SIM_CHECK(gyre_pool_new(nullptr, &pool) == 0);
    GYRE_SIM_CHECK(gyre_loop_schedule(loop, GYRE_HOURS(1), spy_call, &timer_spy, &timer) == 0);
    GYRE_SIM_CHECK(gyre_pool_submit(pool, loop, sleep_on_pool, thread_count, &work) == 0);
    GYRE_SIM_CHECK(gyre_future_wait(work, GYRE_MINUTES(29)) == GYRE_EPENDING);
    GYRE_SIM_CHECK(gyre_future_wait(work, GYRE_MINUTES(2)) == 0 && !timer_spy.calls);
    GYRE_SIM_CHECK(gyre_future_wait(timer, GYRE_FOREVER) == 0);
    GYRE_SIM_CHECK(gyre_now() - start >= GYRE_HOURS(1));
    GYRE_SIM_CHECK(timer_spy.loop == loop && pthread_equal(timer_spy.thread, pthread_self()));
    /* gyre still treats the loop as having its own thread. */
    GYRE_SIM_CHECK(!gyre_loop_in_thread(loop) && !gyre_loop_current());
    GYRE_SIM_CHECK(gyre_hold_new(loop, nullptr, nullptr, &(gyre_hold *){nullptr}) ==
                   GYRE_EWRONGTHREAD);
    gyre_future_release(timer);
    gyre_future_release(work);
    return gyre_pool_free(pool) + gyre_loop_free(loop);
}

static void an_hour_passes_on_one_thread_without_waiting(void **) {
    int thread_count = count_threads(), fd_count = count_descriptors();
    assert_ok(run_simulation((gyre_sim_options){.seeds = 20}, wait_for_an_hour, &thread_count));
    assert_in_range(report.duration, GYRE_HOURS(1), GYRE_HOURS(1) + GYRE_SECONDS(1));
    assert_int_equal(report.runs, 20);
    assert_int_equal(count_descriptors(), fd_count);
    assert_true(log_contains(&event_log, "waiter: gyre_hold_new was called off the loop's thread"));
}

static void append_name(void *order, int) {
    strncat(order, strrchr(gyre_loop_name(gyre_loop_current()), '-') + 1, 2);
}

static int race_three_loops(void *order) {
    gyre_group *group = nullptr;
    *(char *)order = '\0';
    GYRE_SIM_CHECK(gyre_group_new(nullptr, &group) == 0 && gyre_group_size(group) == 3);
    for (int i = 0; i < 3; i++) GYRE_SIM_CHECK(gyre_group_submit(group, append_name, order) == 0);
    return gyre_group_free(group);
}

static void the_seed_alone_decides_the_order_of_loops(void **) {
    char seen_orders[64] = "", order[8], repeated_order[8];
    for (uint64_t seed = 1; seed <= 60; seed++) {
        assert_ok(run_simulation((gyre_sim_options){.first_seed = seed, .cpus = 3},
                                 race_three_loops, order));
        gyre_sim_report first_report = report;
        /* A seed gives the same run after other seeds have run. */
        assert_ok(run_simulation((gyre_sim_options){.seeds = seed, .cpus = 3}, race_three_loops,
                                 repeated_order));
        assert_string_equal(order, repeated_order);
        assert_int_equal(report.fingerprint, first_report.fingerprint);
        assert_int_equal(report.duration, first_report.duration);
        size_t length = strlen(seen_orders);
        if (!strstr(seen_orders, order))
            (void)snprintf(seen_orders + length, sizeof seen_orders - length, "%s,", order);
    }
    assert_int_equal(strlen(seen_orders), 6 * strlen("012,"));
}

static int return_an_error(void *) {
    return -EIO;
}

static void check_and_fail(void *arg, int status) {
    GYRE_SIM_CHECK(arg && status);
}

static int fail_on_a_loop(void *arg) {
    gyre_loop *loop = create_loop(nullptr);
    gyre_loop_submit(loop, check_and_fail, arg);
    return gyre_loop_free(loop);
}

static int wait_forever(void *) {
    return gyre_future_wait(gyre_promise_future(new_promise(create_loop("idle"))), GYRE_FOREVER);
}

static int wait_forever_with_periodic_timer(void *arg) {
    static spy ticks;
    gyre_loop_schedule_fixed_rate(create_loop("tick"), 0, GYRE_MINUTES(1), spy_call, &ticks,
                                  nullptr);
    return wait_forever(arg);
}

static int leak_loop(void *) {
    flush_tasks(create_loop("leaked"));
    return 0;
}

static int leak_buffer(void *) {
    return !gyre_buffer_new(nullptr, 1);
}

static int leak_socket(void *arg) {
    gyre_loop *loop = create_loop(arg);
    gyre_server *server = nullptr;
    gyre_server_new(&(gyre_server_options){.loop = loop, .address = ":80"}, nullptr, &server);
    GYRE_SIM_CHECK(gyre_server_dup_fd(server) >= 0);
    gyre_server_free(server);
    return gyre_loop_free(loop);
}

static int open_udp(void *arg) {
    return gyre_udp_open(&(gyre_udp_options){.loop = create_loop(arg), .address = ":53"}, nullptr,
                         nullptr);
}

static int release_loop(void *arg) {
    gyre_loop *loop = create_loop(arg);
    flush_tasks(loop);
    gyre_loop_release(loop);
    return 0;
}

static void each_failure_cause_is_reported(void **) {
    int fd_count = count_descriptors();
    assert_fails(return_an_error, "returned -5: Input/output error");
    assert_fails(fail_on_a_loop, "arg && status is false");
    assert_fails(wait_forever, "every thread is blocked with no timeout: main, idle");
    assert_fails(wait_forever_with_periodic_timer, "the run exceeded time_limit");
    assert_fails(leak_loop, "left threads running: leaked");
    assert_fails(leak_buffer, "bytes of gyre's memory and 0 sockets");
    assert_fails(leak_socket, "leaked 0 bytes of gyre's memory and 1 socket");
    assert_fails(open_udp, "UDP and handovers are not simulated");
    assert_int_equal(count_descriptors(), fd_count);
    assert_null(gyre_loop_current());
    assert_ok(run_simulation((gyre_sim_options){}, release_loop, nullptr));
}

/* Leak tracking changes gyre's allocations, and so changes the run. */
static void the_replay_command_includes_leak_tracking(void **) {
    assert_ok(setenv("GYRE_TRACK_LEAKS", "1", true));
    int result = run_simulation((gyre_sim_options){}, return_an_error, nullptr);
    assert_ok(unsetenv("GYRE_TRACK_LEAKS"));
    assert_int_equal(result, 1);
    assert_true(log_contains(&event_log, "GYRE_SEED=1 GYRE_TRACK_LEAKS=1 "));
}

static int run_nested_simulation(void *arg) {
    return gyre_sim_run(nullptr, release_loop, arg, nullptr) != -EBUSY;
}

static void invalid_options_and_nested_runs_are_rejected(void **) {
    assert_status(
        run_simulation((gyre_sim_options){.faults = 1 << 20}, run_nested_simulation, nullptr),
        -EINVAL);
    assert_true(log_contains(&event_log, "faults is 0x100000; expected a subset of 0x7ff"));
    assert_status(
        run_simulation((gyre_sim_options){.time_limit = -2}, run_nested_simulation, nullptr),
        -EINVAL);
    assert_true(log_contains(&event_log, "gyre_sim_run: time_limit is -2; expected a value >= 1"));
    assert_status(run_simulation((gyre_sim_options){.cpus = 1025}, run_nested_simulation, nullptr),
                  -EINVAL);
    assert_true(log_contains(&event_log, "cpus is 1025; expected a value from 1 to 1024"));
    assert_status(run_simulation((gyre_sim_options){}, nullptr, nullptr), -EINVAL);
    assert_true(log_contains(&event_log, "scenario is NULL"));
    assert_ok(setenv("GYRE_SEED", "9-1", true));
    int result = run_simulation((gyre_sim_options){}, run_nested_simulation, nullptr);
    assert_ok(unsetenv("GYRE_SEED"));
    assert_status(result, -EINVAL);
    assert_true(log_contains(&event_log, "GYRE_SEED is \"9-1\"; expected a number"));
    assert_ok(run_simulation((gyre_sim_options){}, run_nested_simulation, nullptr));
}

static void on_readable(void *promise, int status, unsigned events) {
    if (!status && events & GYRE_READABLE) gyre_promise_succeed(promise, nullptr, nullptr);
}

static int watch_a_pipe(void *arg) {
    int pipe_fds[2];
    gyre_loop *loop = nullptr;
    gyre_watcher *watcher = nullptr;
    GYRE_SIM_CHECK(!arg && pipe(pipe_fds) == 0);
    GYRE_SIM_CHECK(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &loop) == 0);
    gyre_promise *readable = new_promise(loop);
    GYRE_SIM_CHECK(
        !gyre_watcher_new(loop, pipe_fds[0], GYRE_READABLE, on_readable, readable, &watcher));
    gyre_loop_run_once(loop, GYRE_HOURS(1));
    GYRE_SIM_CHECK(gyre_future_status(gyre_promise_future(readable)) == GYRE_EPENDING);
    GYRE_SIM_CHECK(write(pipe_fds[1], "x", 1) == 1);
    gyre_loop_run_once(loop, GYRE_FOREVER);
    GYRE_SIM_CHECK(gyre_future_status(gyre_promise_future(readable)) == 0);
    gyre_watcher_free(watcher);
    gyre_promise_release(readable);
    return close(pipe_fds[0]) + close(pipe_fds[1]) + gyre_loop_free(loop);
}

static void a_real_descriptor_can_be_watched(void **) {
    assert_ok(run_simulation((gyre_sim_options){.seeds = 5}, watch_a_pipe, nullptr));
}

static int abort_now(void *) {
    abort();
}

static int exit_now(void *) {
    exit(3);
}

/* Returns the wait status of a child that runs the scenario. */
static int assert_prints_replay_command(gyre_sim_scenario scenario) {
    char output[4096] = "";
    int pipe_fds[2], status = 0;
    assert_ok(pipe(pipe_fds));
    (void)fflush(nullptr);
    pid_t child = fork();
    if (!child) {
        dup2(pipe_fds[1], STDERR_FILENO);
        (void)signal(SIGABRT, SIG_DFL);
        _exit(gyre_sim_run(&(gyre_sim_options){.first_seed = 42}, scenario, nullptr, nullptr));
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    close(pipe_fds[1]);
    assert_true(read(pipe_fds[0], output, sizeof output - 1) > 0);
    close(pipe_fds[0]);
    assert_non_null(strstr(output, "to replay it: GYRE_SEED=42 "));
    return status;
}

static void a_crash_or_an_exit_prints_the_replay_command(void **) {
    assert_int_equal(WTERMSIG(assert_prints_replay_command(abort_now)), SIGABRT);
    assert_true(WIFEXITED(assert_prints_replay_command(exit_now)));
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_hour_passes_on_one_thread_without_waiting),
        cmocka_unit_test(the_seed_alone_decides_the_order_of_loops),
        cmocka_unit_test(each_failure_cause_is_reported),
        cmocka_unit_test(the_replay_command_includes_leak_tracking),
        cmocka_unit_test(invalid_options_and_nested_runs_are_rejected),
        cmocka_unit_test(a_real_descriptor_can_be_watched),
        cmocka_unit_test(a_crash_or_an_exit_prints_the_replay_command),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
