/* The exit of a process: its output, signals, timeouts, descendants, cancellation and shutdown. */
#include "os/process/process_fixture.h"
#include "support/futures.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each prints a process ID once its signal handling is set up. */
#define IGNORES_SIGTERM "trap '' TERM; echo $$; exec sleep 1000"
#define HANDLES_SIGTERM "trap 'printf last; exit 0' TERM; echo $$ ready; read line"

/* Lets the polls for an empty group run, but no longer timer. */
static constexpr int64_t POLL_STEP = GYRE_MS(1);
static constexpr int64_t LINGER_STEP = GYRE_MS(100); /* for the default `linger` */
static constexpr int64_t LONG_DELAY = GYRE_SECONDS(1000000);

static bool is_pending(process_fixture *self) {
    run_until_idle(self->fixture);
    return gyre_future_status(self->future) == GYRE_EPENDING;
}

static void wait_for_reaping(process_fixture *self) {
    run_stepping_until(self, 0, !get_process_state(gyre_process_get_pid(self->process)));
}

static void kill_and_reap(pid_t pid) {
    assert_int_equal(kill(pid, SIGKILL), 0);
    assert_int_equal(waitpid(pid, nullptr, 0), pid);
}

static void a_channel_feeds_the_child_and_closes_before_the_future(void **state) {
    process_fixture *self = *state;
    test_connection input = {};
    spawn_recorded(self, (gyre_process_options){.arguments = ARGUMENTS("head", "-n", "1"),
                                                .input.channel = &(gyre_channel_options){
                                                    .handler = &recording_handler, .arg = &input}});
    assert_null(gyre_process_get_channel(self->process, STDERR_FILENO));
    assert_ok(gyre_channel_write(gyre_process_get_channel(self->process, STDIN_FILENO), "a\n", 2));
    assert_true(wait_for_result(self, 0)->has_succeeded);
    assert_string_equal(self->output.input, "a|");
    assert_true(input.closed && self->output.closed);
}

static void the_exit_does_not_cut_off_paused_output(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = SHELL("seq 10000; printf last"),
                                                .timeout = GYRE_SECONDS(1)});
    gyre_channel_pause(self->output.channel);
    wait_for_reaping(self);
    advance_clock(self->fixture, LONG_DELAY);
    assert_true(is_pending(self));
    gyre_channel_resume(self->output.channel);
    assert_true(wait_for_result(self, 0)->has_succeeded);
    assert_int_equal(self->output.reads, 10001);
}

static void a_held_channel_does_not_delay_the_future(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = ARGUMENTS("echo", "a")});
    gyre_channel_hold(self->output.channel);
    assert_true(wait_for_result(self, 0)->has_succeeded);
    assert_string_equal(self->output.events, "active ended");
    gyre_channel_unhold(self->output.channel);
    run_until(self->fixture, self->output.closed);
}

static void closing_the_output_early_ends_a_flood(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = ARGUMENTS("yes")});
    run_stepping_until(self, 0, self->output.reads);
    gyre_channel_close(self->output.channel);
    const gyre_process_result *result = wait_for_result(self, 0);
    assert_int_equal(result->signal_number, SIGPIPE);
    assert_true(result->is_output_truncated);
}

static int signal_process(void *process) {
    return gyre_process_signal(process, SIGKILL);
}

static void signals_reach_the_child_or_its_group(void **state) {
    process_fixture *self = *state;
    spawn_recorded(
        self, (gyre_process_options){.arguments = SHELL("sh -c 'echo $$; exec sleep 1000' & wait"),
                                     .linger = GYRE_FOREVER});
    pid_t descendant = wait_for_printed_pid(self);
    assert_status(run_on_new_thread(signal_process, self->process), GYRE_EWRONGTHREAD);
    assert_status(gyre_process_signal(self->process, 999), -EINVAL);
    assert_ok(gyre_process_signal(self->process, SIGUSR1));
    wait_for_reaping(self);
    assert_status(gyre_process_signal(self->process, SIGUSR1), -ESRCH);
    assert_true(is_pending(self) && get_process_state(descendant));
    assert_ok(gyre_process_signal_group(self->process, SIGUSR2));
    const gyre_process_result *result = wait_for_result(self, POLL_STEP);
    assert_int_equal(result->signal_number, SIGUSR1);
    assert_int_equal(result->exit_code, 128 + SIGUSR1);
    assert_status(gyre_process_signal_group(self->process, SIGUSR2), -ESRCH);
}

static void a_timeout_sends_sigterm_even_to_a_stopped_child(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){
                             .arguments = SHELL("trap 'printf last; exit 0' TERM; kill -STOP $$"),
                             .timeout = GYRE_SECONDS(10)});
    run_stepping_until(self, 0, get_process_state(gyre_process_get_pid(self->process)) == 'T');
    advance_clock(self->fixture, GYRE_SECONDS(10));
    const gyre_process_result *result = wait_for_result(self, 0);
    assert_string_equal(self->output.input, "last|");
    assert_int_equal(result->exit_code, 0);
    assert_true(result->has_timed_out && !result->has_succeeded);
}

static void sigkill_follows_for_a_descendant_that_ignores_sigterm(void **state) {
    process_fixture *self = *state;
    spawn_recorded(
        self, (gyre_process_options){
                  .arguments = ARGUMENTS("sh", "-c", "sh -c \"$0 >&-\" & wait", IGNORES_SIGTERM),
                  .timeout = GYRE_SECONDS(10)});
    pid_t descendant = wait_for_printed_pid(self);
    advance_clock(self->fixture, GYRE_SECONDS(10));
    wait_for_reaping(self);
    advance_clock(self->fixture, GYRE_SECONDS(5) - 1);
    assert_true(is_pending(self) && get_process_state(descendant) != 'Z');
    advance_clock(self->fixture, 1);
    wait_until(!get_process_state(descendant) || get_process_state(descendant) == 'Z');
    assert_int_equal(wait_for_result(self, POLL_STEP)->signal_number, SIGTERM);
}

static void a_late_loop_reports_no_timeout_for_a_child_that_has_exited(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = ARGUMENTS("echo", "a"), .timeout = 1});
    wait_until(get_process_state(gyre_process_get_pid(self->process)) == 'Z');
    advance_clock(self->fixture, LONG_DELAY);
    assert_true(wait_for_result(self, 0)->has_succeeded);
}

static void a_descendant_may_write_after_the_exit(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = SHELL("exec 3<&0; cat <&3 &"),
                                                .input.mode = GYRE_STDIO_CHANNEL,
                                                .linger = LONG_DELAY});
    wait_for_reaping(self);
    gyre_channel *input = gyre_process_get_channel(self->process, STDIN_FILENO);
    assert_ok(gyre_channel_write(input, "late", 4));
    gyre_channel_close(input);
    assert_true(wait_for_result(self, POLL_STEP)->has_succeeded);
    assert_string_equal(self->output.input, "late|");
}

static void a_descendant_is_terminated_after_linger(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = SHELL("exec 3<&0; cat <&3 &"),
                                                .input.mode = GYRE_STDIO_CHANNEL});
    wait_for_reaping(self);
    /* Neither a pause nor a stalled loop uses up `linger`. */
    gyre_channel_pause(self->output.channel);
    for (int i = 0; i < 39; i++) advance_clock(self->fixture, LINGER_STEP);
    gyre_channel_resume(self->output.channel);
    run_until_idle(self->fixture);
    advance_clock(self->fixture, LONG_DELAY);
    for (int i = 0; i < 18; i++) advance_clock(self->fixture, LINGER_STEP);
    gyre_channel_write(gyre_process_get_channel(self->process, STDIN_FILENO), "a\n", 2);
    run_stepping_until(self, 0, self->output.reads || self->output.closed);
    assert_string_equal(self->output.input, "a|");
    advance_clock(self->fixture, LINGER_STEP);
    run_stepping_until(self, 0, self->output.closed);
    const gyre_process_result *result = wait_for_result(self, POLL_STEP);
    assert_int_equal(result->exit_code, 0);
    assert_true(result->is_output_truncated && !result->has_timed_out);
}

static void pause_output(test_connection *output, gyre_buffer *) {
    gyre_channel_pause(output->channel);
}

static void a_flooding_descendant_is_terminated_despite_back_pressure(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = SHELL("yes $(printf %060000d 0) &")});
    self->output.on_read = pause_output;
    wait_for_reaping(self);
    /* The output is paused whenever a timer expires. */
    for (int step_count = 0; is_pending(self); step_count++) {
        assert_true(step_count < 1000);
        long read_count = self->output.reads;
        gyre_channel_resume(self->output.channel);
        run_stepping_until(self, 0, self->output.reads > read_count || self->output.closed);
        /* A process closes its pipe before it can be reaped, and the fake clock must not pass every
         * timeout in between. */
        if (self->output.closed) (void)waitid(P_ALL, 0, &(siginfo_t){}, WEXITED | WNOWAIT);
        advance_clock(self->fixture, LINGER_STEP);
    }
    assert_true(wait_for_result(self, 0)->is_output_truncated);
}

static void a_descendant_outside_the_group_cannot_keep_the_output_open(void **state) {
    process_fixture *self = *state;
    spawn_recorded(
        self, (gyre_process_options){
                  .arguments = SHELL("setsid sh -c 'printf \"$$\\nlast\"; exec sleep 1000' &")});
    pid_t descendant = wait_for_printed_pid(self);
    assert_true(wait_for_result(self, GYRE_SECONDS(1))->is_output_truncated);
    assert_int_equal(self->output.reads, 2);
    kill_and_reap(descendant);
}

/* Returns a write end of the output's pipe, as any child of another thread has until its exec. */
static int open_output_pipe(const process_fixture *self) {
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", gyre_channel_fd(self->output.channel));
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_true(fd >= 0);
    return fd;
}

static void terminate_with_foreign_writer(process_fixture *self, bool has_exited) {
    spawn_recorded(self, (gyre_process_options){.arguments = SHELL(HANDLES_SIGTERM "; exit 0"),
                                                .input.mode = GYRE_STDIO_CHANNEL});
    wait_for_printed_pid(self);
    int fd = open_output_pipe(self);
    if (has_exited) {
        gyre_channel_close(gyre_process_get_channel(self->process, STDIN_FILENO));
        wait_for_reaping(self);
    }
    assert_ok(gyre_process_terminate(self->process));
    wait_for_reaping(self);
    run_until_idle(self->fixture);
    close(fd);
    assert_true(wait_for_result(self, 0)->has_succeeded);
}

static void a_concurrent_fork_does_not_truncate_a_terminated_process(void **state) {
    terminate_with_foreign_writer(*state, false);
}

static void a_concurrent_fork_does_not_truncate_an_exited_process(void **state) {
    terminate_with_foreign_writer(*state, true);
}

static void a_foreign_writer_delays_termination_only_until_a_timeout(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = ARGUMENTS("sleep", "1000"),
                                                .kill_delay = GYRE_FOREVER});
    int fd = open_output_pipe(self);
    assert_ok(gyre_process_terminate(self->process));
    assert_true(wait_for_result(self, LINGER_STEP)->is_output_truncated);
    close(fd);
}

static void cancellation_terminates_the_process(void **state) {
    process_fixture *self = *state;
    spawn_recorded(
        self, (gyre_process_options){.arguments = SHELL(IGNORES_SIGTERM), .kill_delay = GYRE_OFF});
    wait_for_printed_pid(self);
    assert_ok(gyre_future_cancel(self->future));
    wait_for_reaping(self);
    run_until(self->fixture, self->output.closed);
    start_run(self, (gyre_process_options){.arguments = ARGUMENTS("sleep", "1000")});
    assert_ok(gyre_future_cancel(self->future));
    run_stepping_until(self, 0, waitid(P_ALL, 0, &(siginfo_t){}, WEXITED | WNOHANG | WNOWAIT) < 0);
}

static void a_drain_terminates_a_process_and_delivers_its_last_output(void **state) {
    process_fixture *self = *state;
    spawn_recorded(self, (gyre_process_options){.arguments = SHELL(HANDLES_SIGTERM),
                                                .input.mode = GYRE_STDIO_CHANNEL});
    gyre_channel *input = gyre_channel_hold(gyre_process_get_channel(self->process, STDIN_FILENO));
    wait_for_printed_pid(self);
    assert_ok(gyre_loop_shutdown(self->fixture->loop, 0, LONG_DELAY, nullptr));
    assert_true(wait_for_result(self, 0)->has_succeeded);
    assert_int_equal(self->output.reads, 2);
    gyre_channel_unhold(input);
    run_stepping_until(self, 0, gyre_loop_state(self->fixture->loop) == GYRE_TERMINATED);
    assert_status(gyre_process_spawn(self->fixture->loop,
                                     &(gyre_process_options){.arguments = ARGUMENTS("true")},
                                     nullptr),
                  GYRE_ESHUTDOWN);
}

static void a_drain_waits_for_a_run(void **state) {
    process_fixture *self = *state;
    static const char input[1 << 20];
    start_run(self, (gyre_process_options){.arguments = ARGUMENTS("wc", "-c"),
                                           .input = {.bytes = input, .size = sizeof input}});
    assert_ok(gyre_loop_shutdown(self->fixture->loop, 0, LONG_DELAY, nullptr));
    assert_string_equal(wait_for_result(self, 0)->output, "1048576\n");
}

static void the_end_of_the_loop_kills_the_group_and_reaps_the_child(void **state) {
    process_fixture *self = *state;
    gyre_future *run = nullptr;
    assert_ok(gyre_process_run(self->fixture->loop,
                               &(gyre_process_options){.arguments = ARGUMENTS("sleep", "1000")},
                               &run));
    spawn_recorded(self, (gyre_process_options){
                             .arguments = SHELL("trap '' TERM; sleep 1000 & echo $!; wait")});
    pid_t descendant = wait_for_printed_pid(self);
    gyre_loop_shutdown_now(self->fixture->loop);
    assert_ok(gyre_loop_run(self->fixture->loop));
    assert_status(gyre_future_status(self->future), -ECANCELED);
    assert_status(get_status_and_release(run), -ECANCELED);
    assert_status(self->output.error, -ECANCELED);
    assert_ok(gyre_process_terminate(self->process));
    int status = 0;
    assert_int_equal(waitpid(descendant, &status, 0), descendant);
    assert_int_equal(WTERMSIG(status), SIGKILL);
}

static void a_detached_child_outlives_the_loop(void **state) {
    process_fixture *self = *state;
    spawn_recorded(
        self, (gyre_process_options){.arguments = ARGUMENTS("sleep", "1000"), .detached = true});
    pid_t pid = gyre_process_get_pid(self->process);
    assert_ok(gyre_loop_shutdown(self->fixture->loop, 0, LONG_DELAY, nullptr));
    assert_ok(gyre_loop_run(self->fixture->loop));
    assert_status(gyre_future_status(self->future), -ECANCELED);
    assert_int_equal(getsid(pid), pid);
    int status = 0;
    kill(pid, SIGPWR); /* An earlier fatal signal would take precedence. */
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(WTERMSIG(status), SIGPWR);
}

static void the_death_of_the_program_kills_the_child(void **) {
    if (fork() == 0) {
        gyre_loop *loop = nullptr;
        _exit(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &loop) ||
              gyre_process_spawn(
                  loop, &(gyre_process_options){.arguments = ARGUMENTS("sleep", "30")}, nullptr));
    }
    int first_status = 0, second_status = 0;
    assert_true(wait(&first_status) > 0 && wait(&second_status) > 0);
    assert_int_equal(first_status + second_status, W_EXITCODE(0, SIGKILL));
}

static void an_ignored_sigchld_fails_the_future(void **state) {
    process_fixture *self = *state;
    (void)signal(SIGCHLD, SIG_IGN);
    spawn_recorded(self, (gyre_process_options){.arguments = ARGUMENTS("true")});
    int status = wait_for_status(self, POLL_STEP);
    (void)signal(SIGCHLD, SIG_DFL);
    assert_status(status, -ECHILD);
}

static int start_sleeping_run(void *future, gyre_value *) {
    return gyre_process_run(gyre_loop_current(),
                            &(gyre_process_options){.arguments = ARGUMENTS("sleep", "1000")},
                            future);
}

static void another_thread_can_cancel_and_release(void **state) {
    process_fixture *self = *state;
    gyre_loop_free(self->fixture->loop);
    gyre_loop *loop = start_loop(self->fixture, (gyre_loop_options){});
    assert_status(
        gyre_process_spawn(loop, &(gyre_process_options){.arguments = ARGUMENTS("true")}, nullptr),
        GYRE_EWRONGTHREAD);
    for (int i = 0; i < 10; i++) {
        gyre_future *future = nullptr;
        assert_ok(run_on_loop(loop, start_sleeping_run, (void *)&future));
        assert_ok(gyre_future_cancel(future));
        gyre_future_release(future);
    }
    assert_ok(gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr));
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
}

int main() {
    const struct CMUnitTest tests[] = {
        process_test(a_channel_feeds_the_child_and_closes_before_the_future),
        process_test(the_exit_does_not_cut_off_paused_output),
        process_test(a_held_channel_does_not_delay_the_future),
        process_test(closing_the_output_early_ends_a_flood),
        process_test(signals_reach_the_child_or_its_group),
        process_test(a_timeout_sends_sigterm_even_to_a_stopped_child),
        process_test(sigkill_follows_for_a_descendant_that_ignores_sigterm),
        process_test(a_late_loop_reports_no_timeout_for_a_child_that_has_exited),
        process_test(a_descendant_may_write_after_the_exit),
        process_test(a_descendant_is_terminated_after_linger),
        process_test(a_flooding_descendant_is_terminated_despite_back_pressure),
        process_test(a_descendant_outside_the_group_cannot_keep_the_output_open),
        process_test(a_concurrent_fork_does_not_truncate_a_terminated_process),
        process_test(a_concurrent_fork_does_not_truncate_an_exited_process),
        process_test(a_foreign_writer_delays_termination_only_until_a_timeout),
        process_test(cancellation_terminates_the_process),
        process_test(a_drain_terminates_a_process_and_delivers_its_last_output),
        process_test(a_drain_waits_for_a_run),
        process_test(the_end_of_the_loop_kills_the_group_and_reaps_the_child),
        process_test(a_detached_child_outlives_the_loop),
        process_test(the_death_of_the_program_kills_the_child),
        process_test(an_ignored_sigchld_fails_the_future),
        process_test(another_thread_can_cancel_and_release),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
