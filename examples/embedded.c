/* gyre inside a host program that has its own event loop, here poll(). The host adds gyre's file
 * descriptor and timeout to its wait, and every callback runs on the host's thread. */
#include "support/check.h"
#include "support/flags.h"

#include <fcntl.h>
#include <gyre/gyre.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

static constexpr int MAX_TICKS = 3;

/* An event source that belongs to the host. */
static int host_pipe[2];

static void on_tick(void *timer, int status) {
    static char tick_count;
    if (status < 0) return;
    printf("gyre: tick %d\n", ++tick_count);
    check_system(write(host_pipe[1], &tick_count, 1), "write to the host");
    if (tick_count == MAX_TICKS) exit_on_error(gyre_timer_stop(timer), "stop the timer");
}

static void on_host_event(gyre_loop *loop) {
    char tick;
    check_system(read(host_pipe[0], &tick, 1), "read the pipe");
    printf("host: received tick %d\n", tick);
    if (tick == MAX_TICKS)
        exit_on_error(gyre_loop_shutdown(loop, 0, GYRE_SECONDS(5), nullptr), "shut down");
}

static void run_host_loop(gyre_loop *loop) {
    struct pollfd poll_fds[] = {
        {.fd = host_pipe[0], .events = POLLIN},
        {.fd = exit_on_error(gyre_loop_fd(loop), "get the loop's descriptor"), .events = POLLIN},
    };
    int status = 0;
    while (status == 0) {
        check_system(poll(poll_fds, 2, gyre_loop_timeout_ms(loop)), "poll");
        if (poll_fds[0].revents) on_host_event(loop);
        status = gyre_loop_run_once(loop, 0);
    }
    if (status != GYRE_ESHUTDOWN) exit_on_error(status, "run the loop");
}

int main(int argc, char **argv) {
    parse_flags(argc, argv, "Runs a gyre loop inside a poll() loop.", nullptr, nullptr);
    check_system(pipe2(host_pipe, O_CLOEXEC), "create a pipe");

    gyre_loop *loop;
    gyre_timer timer;
    exit_on_error(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &loop), "create a loop");
    gyre_timer_init(&timer, loop, on_tick, &timer);
    exit_on_error(gyre_timer_start_fixed_delay(&timer, GYRE_MS(20), GYRE_MS(20)),
                  "start the timer");

    run_host_loop(loop);

    exit_on_error(gyre_loop_free(loop), "free the loop");
    puts("host: gyre has terminated");
    return 0;
}
