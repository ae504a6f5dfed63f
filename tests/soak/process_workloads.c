/* Workloads with child processes. An interrupted one leaves its child to gyre. */
#include "soak/workload.h"
#include <gyre/process.h>
#include <signal.h>
#include <unistd.h>

SOAK_DEFINE_CLEANUP(gyre_process, gyre_process_release)

/* A drain terminates a child, so an unexpected status is an error that a restart can explain. */
static int await_exit(gyre_future *exited, int expected_exit_code) {
    int error = gyre_fiber_await(exited);
    if (error) return error;
    const gyre_process_result *result = gyre_future_value(exited);
    if (result->is_output_truncated) return GYRE_ETRUNCATED;
    return result->exit_code == expected_exit_code ? 0 : -EPROTO;
}

int soak_pipe_through_process(workload *self) {
    const gyre_stdio pipe_channel = {
        .channel = &(gyre_channel_options){.handler = &gyre_stream_placeholder}};
    /* `cat` reports a closed pipe after an interruption. */
    const gyre_process_options options = {.arguments = (const char *[]){"cat", nullptr},
                                          .input = pipe_channel,
                                          .output = pipe_channel,
                                          .error_output = {.mode = GYRE_STDIO_DISCARD}};
    SOAK_OWNED(gyre_process) process = nullptr;
    SOAK_OWNED(gyre_stream) input = nullptr;
    SOAK_OWNED(gyre_stream) output = nullptr;
    SOAK_TRY(gyre_process_spawn(self->loop, &options, &process));
    SOAK_TRY(gyre_stream_new(gyre_process_get_channel(process, STDIN_FILENO), &input));
    SOAK_TRY(gyre_stream_new(gyre_process_get_channel(process, STDOUT_FILENO), &output));
    SOAK_TRY(soak_echo_bytes(self, input, output));
    SOAK_TRY(gyre_stream_close(input));
    SOAK_TRY(await_exit(gyre_process_get_exit(process), 0));
    return 0;
}

int soak_collect_process_output(workload *self) {
    const gyre_process_options options = {
        .arguments = (const char *[]){"sh", "-c", "echo started >&2; exec cat", nullptr},
        .input = {.bytes = self->bytes, .size = self->size}};
    SOAK_OWNED(gyre_future) exited = nullptr;
    SOAK_TRY(gyre_process_run(self->loop, &options, &exited));
    SOAK_TRY(await_exit(exited, 0));
    const gyre_process_result *result = gyre_future_value(exited);
    soak_check_bytes(self, result->output, result->output_size);
    SOAK_ASSERT(strcmp(result->error_output, "started\n") == 0);
    return 0;
}

int soak_terminate_process(workload *self) {
    const gyre_process_options options = {.arguments = (const char *[]){"sleep", "600", nullptr},
                                          .timeout = GYRE_MS(1) << soak_draw_number(self, 4)};
    SOAK_OWNED(gyre_future) exited = nullptr;
    SOAK_TRY(gyre_process_run(self->loop, &options, &exited));
    SOAK_TRY(await_exit(exited, 128 + SIGTERM));
    SOAK_ASSERT(((const gyre_process_result *)gyre_future_value(exited))->has_timed_out);
    return 0;
}
