/* The time from raise() until the signal's callback. As in the peers, the loop runs on the main
 * thread, which receives the signal, and the signal has one callback. */
#include "harness.h"
#include "workloads.h"

#include <signal.h>

static int received_count;

static void on_signal(void *main_loop, int status, int signal_number) {
    if (status) return;
    if (++received_count < SIGNAL_COUNT)
        check_system(raise(signal_number), "raise a signal");
    else
        gyre_loop_shutdown_now(main_loop);
}

double measure_signal() {
    gyre_loop *main_loop;
    gyre_signal *watcher;
    exit_on_error(gyre_loop_new(&(gyre_loop_options){.caller_run = true}, &main_loop),
                  "create a loop");
    exit_on_error(gyre_signal_new(main_loop, SIGUSR1, on_signal, main_loop, &watcher),
                  "watch SIGUSR1");
    double start_time = read_wall_ns();
    check_system(raise(SIGUSR1), "raise a signal");
    exit_on_error(gyre_loop_run(main_loop), "run a loop");
    double elapsed_ns = read_wall_ns() - start_time;
    exit_on_error(gyre_signal_free(watcher), "free a signal watcher");
    exit_on_error(gyre_loop_free(main_loop), "free a loop");
    return elapsed_ns / received_count;
}
