/* What a forked child inherits from a loop, and which calls it may make. */
#include "support/futures.h"
#include "support/spy.h"
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static int wait_for_exit_code(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* Returns 0 if `child` exited normally. */
static int wait_for_fatal_signal(pid_t child) {
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static int count_descriptors_after_exec() {
    pid_t child = fork();
    if (child) return wait_for_exit_code(child);
    execl("/bin/sh", "sh", "-c", "set -- /proc/self/fd/*; exit $#", (char *)nullptr);
    abort();
}

static void a_child_inherits_no_descriptor_and_its_signals_do_not_reach_the_parent(void **state) {
    loop_fixture *fixture = *state;
    int descriptor_count = count_descriptors_after_exec();
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy recorder = {};
    gyre_signal *signal_watcher = nullptr;
    assert_true(gyre_loop_fd(loop) >= 0);
    assert_ok(gyre_signal_new(loop, SIGUSR1, spy_signal, &recorder, &signal_watcher));
    assert_int_equal(count_descriptors_after_exec(), descriptor_count);

    pid_t child = fork();
    if (!child) _exit(raise(SIGUSR1));
    assert_int_equal(wait_for_fatal_signal(child), SIGUSR1);
    run_turns(loop, 1, 0);
    assert_int_equal(recorder.calls, 0);
    assert_ok(raise(SIGUSR1));
    run_turns(loop, 1, 0);
    assert_int_equal(recorder.calls, 1);
    assert_ok(gyre_signal_free(signal_watcher));
}

/* For a child, which cannot use cmocka. The exit code is the line of the failed check. */
#define check_in_child(condition) ((condition) ? (void)0 : _exit(__LINE__))

static void assert_child_passes(void (*run_checks)(loop_fixture *fixture), loop_fixture *fixture) {
    pid_t child = fork();
    if (!child) {
        alarm(20);
        run_checks(fixture);
        _exit(0);
    }
    assert_int_equal(wait_for_exit_code(child), 0);
}

static void check_earlier_dispositions(loop_fixture *) {
    struct sigaction action;
    check_in_child(!sigaction(SIGUSR1, nullptr, &action) && action.sa_handler == SIG_IGN);
    check_in_child(!sigaction(SIGTERM, nullptr, &action) && action.sa_handler == SIG_DFL);
}

static void check_a_new_loop_receives_signals(loop_fixture *) {
    gyre_loop *loop = nullptr;
    check_in_child(!gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &loop));
    check_in_child(!gyre_loop_shutdown_on_signals(loop, 0) && !raise(SIGTERM));
    check_in_child(!gyre_loop_run(loop) && !gyre_loop_free(loop));
}

/* Contract: fork */
static void a_child_has_the_earlier_dispositions_and_can_watch_signals_itself(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy recorder = {};
    gyre_signal *signal_watcher = nullptr;
    assert_true(signal(SIGUSR1, SIG_IGN) != SIG_ERR);
    assert_ok(gyre_signal_new(loop, SIGUSR1, spy_signal, &recorder, &signal_watcher));
    assert_ok(gyre_loop_shutdown_on_signals(loop, 0));
    assert_child_passes(check_earlier_dispositions, fixture);
    assert_child_passes(check_a_new_loop_receives_signals, fixture);
    run_turns(loop, 1, 0);
    assert_int_equal(gyre_loop_state(loop), GYRE_STARTED);
    assert_ok(gyre_signal_free(signal_watcher));
    assert_true(signal(SIGUSR1, SIG_DFL) != SIG_ERR);
}

static gyre_signal *inherited_watcher;
static gyre_future *inherited_future;
static gyre_group *inherited_group;
static gyre_pool *inherited_pool;
static spy child_calls;

static void ignore_completion(void *, gyre_future *) {
}

static void check_loop_calls_fail(loop_fixture *fixture) {
    gyre_loop *loop = fixture->loop;
    gyre_promise *promise = nullptr;
    gyre_task task = {spy_task, &child_calls};
    check_in_child(gyre_loop_submit(loop, task.fn, task.arg) == GYRE_EFORKED);
    check_in_child(log_contains(&fixture->log, "fork"));
    check_in_child(gyre_loop_submit_lazy(loop, task.fn, task.arg) == GYRE_EFORKED);
    check_in_child(gyre_loop_submit_end_of_turn(loop, task.fn, task.arg) == GYRE_EFORKED);
    check_in_child(gyre_loop_submit_batch(loop, &task, 1) == GYRE_EFORKED);
    check_in_child(gyre_loop_call(loop, spy_call, task.arg, nullptr) == GYRE_EFORKED);
    check_in_child(gyre_loop_schedule(loop, 0, spy_call, task.arg, nullptr) == GYRE_EFORKED);
    check_in_child(gyre_promise_new(loop, &promise) == GYRE_EFORKED);
    check_in_child(gyre_loop_add_shutdown_hook(loop, task.fn, task.arg) == GYRE_EFORKED);
    check_in_child(gyre_loop_remove_shutdown_hook(loop, task.fn, task.arg) == GYRE_EFORKED);
    check_in_child(gyre_loop_shutdown_on_signals(loop, 0) == GYRE_EFORKED);
    check_in_child(gyre_loop_shutdown(loop, 0, 0, nullptr) == GYRE_EFORKED);
    check_in_child(gyre_future_wait(gyre_loop_termination(loop), GYRE_FOREVER) == GYRE_EFORKED);
    check_in_child(gyre_loop_free(loop) == GYRE_EFORKED);
    gyre_loop_shutdown_now(loop);
    gyre_loop_release(loop);
    check_in_child(child_calls.calls == 0);
}

static void check_running_fails(loop_fixture *fixture) {
    check_in_child(gyre_loop_run_once(fixture->loop, 0) == GYRE_EFORKED);
    check_in_child(gyre_loop_run(fixture->loop) == GYRE_EFORKED);
    check_in_child(gyre_signal_free(inherited_watcher) == GYRE_EFORKED);
}

/* Contract: fork */
static void a_child_cannot_use_a_caller_run_loop_and_leaves_it_intact(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    spy recorder = {};
    assert_ok(gyre_signal_new(loop, SIGUSR1, spy_signal, &recorder, &inherited_watcher));
    assert_child_passes(check_running_fails, fixture);
    assert_child_passes(check_loop_calls_fail, fixture);
    assert_ok(raise(SIGUSR1));
    run_turns(loop, 1, 0);
    assert_int_equal(recorder.calls, 1);
    assert_ok(gyre_signal_free(inherited_watcher));
}

static int fork_and_check_loop_calls(void *fixture, gyre_value *) {
    pid_t child = fork();
    if (!child) {
        check_loop_calls_fail(fixture);
        _exit(gyre_loop_current() != nullptr);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return -status;
}

/* Contract: fork */
static void a_child_cannot_use_a_loop_that_has_its_own_thread(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){});
    assert_child_passes(check_loop_calls_fail, fixture);
    flush_tasks(loop);
    wait_for_sleep(loop);
    assert_child_passes(check_loop_calls_fail, fixture);
    assert_ok(run_on_loop(loop, fork_and_check_loop_calls, fixture));
}

static void check_group_pool_and_future_calls_fail(loop_fixture *fixture) {
    check_in_child(gyre_future_wait(inherited_future, GYRE_FOREVER) == GYRE_EFORKED);
    check_in_child(gyre_future_listen(inherited_future, ignore_completion, nullptr) ==
                   GYRE_EFORKED);
    check_in_child(gyre_future_cancel(inherited_future) == GYRE_EFORKED);
    gyre_promise *promise = (gyre_promise *)inherited_future;
    check_in_child(gyre_promise_succeed(promise, malloc(1), free) == GYRE_EFORKED);
    check_in_child(gyre_promise_fail(promise, -EIO) == GYRE_EFORKED);
    check_in_child(gyre_promise_set_uncancellable(promise) == GYRE_EFORKED);
    check_in_child(gyre_promise_follow(promise, gyre_group_termination(inherited_group)) ==
                   GYRE_EFORKED);
    check_in_child(gyre_group_submit(inherited_group, spy_task, &child_calls) == GYRE_EFORKED);
    check_in_child(gyre_group_shutdown(inherited_group, 0, 0, nullptr) == GYRE_EFORKED);
    check_in_child(gyre_group_free(inherited_group) == GYRE_EFORKED);
    check_in_child(!gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &fixture->loop));
    check_in_child(gyre_pool_submit(inherited_pool, fixture->loop, spy_call, &child_calls,
                                    nullptr) == GYRE_EFORKED);
    gyre_pool_shutdown_now(inherited_pool);
    check_in_child(gyre_pool_free(inherited_pool) == GYRE_EFORKED);
}

/* Contract: fork */
static void a_child_cannot_use_a_group_a_pool_or_a_pending_future(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop_options options = get_fixture_options(fixture, (gyre_loop_options){});
    assert_ok(
        gyre_group_new(&(gyre_group_options){.loops = 2, .loop = &options}, &inherited_group));
    assert_ok(gyre_pool_new(&(gyre_pool_options){.logger = options.logger}, &inherited_pool));
    gyre_loop *loop = gyre_group_loop(inherited_group, 0);
    gyre_promise *promise = new_promise(loop);
    inherited_future = gyre_promise_future(promise);
    wait_for_sleep(loop);
    assert_child_passes(check_group_pool_and_future_calls_fail, fixture);
    gyre_promise_release(promise);
    assert_ok(gyre_pool_free(inherited_pool));
    assert_ok(gyre_group_free(inherited_group));
}

/* Succeeds if SIGUSR1 is the only signal that a program started here has blocked. */
static int check_mask_of_spawned_program(void *, gyre_value *) {
    char *arguments[] = {"grep", "-q", "^SigBlk:.0*200$", "/proc/self/status", nullptr};
    pid_t child = 0;
    int status = -1;
    if (posix_spawnp(&child, "grep", nullptr, nullptr, arguments, environ)) return -ENOEXEC;
    return waitpid(child, &status, 0) == child && status == 0 ? 0 : -EPROTO;
}

/* Contract: signals */
static void a_spawned_program_has_the_signal_mask_of_the_creator_of_the_loop_or_pool(void **state) {
    static_assert(1 << (SIGUSR1 - 1) == 0x200);
    sigset_t creator_mask, original_mask;
    sigemptyset(&creator_mask);
    sigaddset(&creator_mask, SIGUSR1);
    gyre_pool *pool = nullptr;
    gyre_future *job = nullptr;
    assert_ok(pthread_sigmask(SIG_SETMASK, &creator_mask, &original_mask));
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    assert_ok(gyre_pool_new(nullptr, &pool));
    assert_ok(pthread_sigmask(SIG_SETMASK, &original_mask, nullptr));
    assert_ok(gyre_pool_submit(pool, loop, check_mask_of_spawned_program, nullptr, &job));
    int job_status = wait_and_release(job);
    assert_ok(gyre_pool_free(pool));
    assert_ok(job_status);
    assert_ok(run_on_loop(loop, check_mask_of_spawned_program, nullptr));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_child_inherits_no_descriptor_and_its_signals_do_not_reach_the_parent),
        loop_test(a_child_has_the_earlier_dispositions_and_can_watch_signals_itself),
        loop_test(a_child_cannot_use_a_caller_run_loop_and_leaves_it_intact),
        loop_test(a_child_cannot_use_a_loop_that_has_its_own_thread),
        loop_test(a_child_cannot_use_a_group_a_pool_or_a_pending_future),
        loop_test(a_spawned_program_has_the_signal_mask_of_the_creator_of_the_loop_or_pool),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
