/* Runs a command with a timeout: `job_runner --timeout 60 -- make test`. It prints each line of the
 * command's output as `stdout: LINE` or `stderr: LINE`, and leaves no descendant running. It exits
 * with the command's status, with 124 after the timeout, or with 128 + N after signal N. */
#include "job/descendants.h"
#include "support/check.h"

#include <gyre/gyre.h>
#include <gyre/pipe.h>
#include <gyre/process.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As in timeout(1). */
enum { TIMED_OUT = 124, RUNNER_FAILED = 125, NOT_EXECUTABLE = 126, NOT_FOUND = 127 };

static const char usage[] = "usage: job_runner [--timeout SECONDS] -- COMMAND...";

static gyre_loop *loop;
static gyre_channel *output;
static gyre_process *job;
static int exit_status = -1;

/* The first cause decides the exit status. */
static void stop_job(int status) {
    if (exit_status < 0) exit_status = status;
    gyre_process_terminate(job);
}

static void set_job_paused(bool is_paused) {
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        (is_paused ? gyre_channel_pause : gyre_channel_resume)(gyre_process_get_channel(job, fd));
}

static void print_line(gyre_context *context, gyre_buffer *line) {
    const char *prefix = gyre_context_arg(context);
    gyre_channel_write(output, prefix, strlen(prefix));
    gyre_channel_write_buffer(output, gyre_buffer_retain(line));
    gyre_channel_write(output, "\n", 1);
}

static void on_lines_closed(gyre_context *, gyre_close_cause, int error) {
    if (error) stop_job(RUNNER_FAILED);
}

static int set_up_lines(gyre_channel *channel, void *prefix) {
    static const gyre_handler printer = {.read = print_line, .closed = on_lines_closed};
    /* A job may print a long line, or part of a line long before the rest. */
    const gyre_framing lines = {
        .kind = GYRE_FRAMING_LINE, .max_size = GYRE_OFF, .timeout = GYRE_OFF};
    int error = gyre_framing_add(channel, &lines);
    return error ? error : gyre_pipeline_add(channel, &printer, prefix);
}

static void on_output_writability(gyre_context *, bool is_writable) {
    set_job_paused(!is_writable);
}

static void on_output_closed(gyre_context *, gyre_close_cause, int error) {
    if (error == -ECONNRESET) stop_job(128 + SIGPIPE);
    if (error && error != -ECONNRESET) stop_job(RUNNER_FAILED);
    set_job_paused(false);
}

static void on_signal(void *, int status, int number) {
    if (status) return;
    if (number == SIGCHLD) {
        reap_orphans(gyre_process_get_pid(job));
        return;
    }
    stop_job(128 + number);
    /* Bounds the wait for a reader of the output that has stopped. */
    gyre_loop_shutdown(loop, 0, GYRE_SECONDS(3), nullptr);
}

static void on_job_finished(void *, gyre_future *) {
    kill_descendants();
    gyre_channel_unhold(output);
    gyre_loop_shutdown(loop, 0, GYRE_FOREVER, nullptr);
}

static int get_exit_status(const gyre_process_result *result) {
    if (!result) return RUNNER_FAILED;
    if (result->has_timed_out) return TIMED_OUT;
    /* gyre has logged the truncation. */
    return result->is_output_truncated && !result->exit_code ? RUNNER_FAILED : result->exit_code;
}

static int64_t parse_timeout(const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    if (*end || !(seconds > 0 && seconds <= 1e9))
        exit_with_error(2, "--timeout takes a positive number of seconds, not '%s'", text);
    return (int64_t)(seconds * 1e9) + 1;
}

static char **parse_arguments(char **arguments, int64_t *timeout) {
    for (; *arguments && strcmp(*arguments, "--") != 0; arguments++) {
        if (strcmp(*arguments, "--help") == 0) exit(puts(usage) < 0);
        if (strncmp(*arguments, "--timeout=", 10) == 0)
            *timeout = parse_timeout(*arguments + 10);
        else if (strcmp(*arguments, "--timeout") == 0 && arguments[1])
            *timeout = parse_timeout(*++arguments);
        else
            exit_with_error(2, "%s", usage);
    }
    if (!*arguments || !arguments[1]) exit_with_error(2, "%s", usage);
    return arguments + 1;
}

int main(int, char **argv) {
    gyre_process_options options = {
        /* The job is in a background group, so a read from the terminal would stop it. */
        .input.mode = isatty(STDIN_FILENO) ? GYRE_STDIO_DISCARD : GYRE_STDIO_INHERIT,
        .output.channel = &(gyre_channel_options){.setup = set_up_lines, .arg = "stdout: "},
        .error_output.channel = &(gyre_channel_options){.setup = set_up_lines, .arg = "stderr: "},
        .kill_delay = GYRE_SECONDS(2)};
    options.arguments = (const char **)parse_arguments(argv + 1, &options.timeout);
    adopt_orphans();

    exit_on_error(
        gyre_loop_new(&(gyre_loop_options){.name = "job_runner", .caller_run = true}, &loop),
        "create a loop");
    static const int signal_numbers[] = {SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGHUP};
    constexpr size_t SIGNAL_COUNT = sizeof signal_numbers / sizeof *signal_numbers;
    gyre_signal *watchers[SIGNAL_COUNT] = {};
    for (size_t i = 0; i < SIGNAL_COUNT; i++)
        if (signal_numbers[i] != SIGHUP || signal(SIGHUP, SIG_IGN) != SIG_IGN) /* not under nohup */
            exit_on_error(
                gyre_signal_new(loop, signal_numbers[i], on_signal, nullptr, &watchers[i]),
                "watch a signal");

    static const gyre_handler output_handler = {.writability = on_output_writability,
                                                .closed = on_output_closed};
    const gyre_channel_options output_options = {.handler = &output_handler,
                                                 .write_limit = GYRE_OFF};
    exit_on_error(gyre_pipe_open(loop, -1, STDOUT_FILENO, &output_options, &output),
                  "open the output");
    gyre_channel_hold(output); /* so that a drain leaves it open for the job's last lines */

    int error = gyre_process_spawn(loop, &options, &job);
    if (error)
        _exit(error == -ENOENT ? NOT_FOUND : NOT_EXECUTABLE); /* gyre has logged the cause. */
    gyre_future_listen(gyre_process_get_exit(job), on_job_finished, nullptr);
    gyre_loop_run(loop);

    const gyre_process_result *result = gyre_future_value(gyre_process_get_exit(job));
    if (exit_status < 0) exit_status = get_exit_status(result);
    for (size_t i = 0; i < SIGNAL_COUNT; i++) gyre_signal_free(watchers[i]);
    gyre_process_release(job);
    gyre_channel_release(output);
    gyre_loop_free(loop);
    return exit_status;
}
