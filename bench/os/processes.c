/* Child processes, one at a time, from a parent with much resident memory. */
#include "harness.h"
#include "os_fixtures.h"
#include "workloads.h"

static int completed_count;
static const gyre_listener_fn exit_listeners[CALLBACK_COUNT];

static void spawn_process(void *, int) {
    const gyre_process_options options = {.arguments = (const char *[]){"true", nullptr}};
    gyre_process *process;
    exit_on_error(gyre_process_spawn(loop, &options, &process), "spawn a process");
    add_listener_and_release(gyre_future_retain(gyre_process_get_exit(process)),
                             SELECT_CALLBACK(exit_listeners, completed_count));
    gyre_process_release(process);
}

CALLBACK_BODY void on_process_exit(gyre_future *future) {
    exit_on_error(gyre_future_status(future), "wait for a process");
    const gyre_process_result *result = gyre_future_value(future);
    check_count("exit code", result->exit_code, 0);
    if (++completed_count < PROCESS_COUNT)
        spawn_process(nullptr, 0);
    else
        signal_finished();
}

DEFINE_CALLBACKS(exit_listeners, void, (void *, gyre_future *future), on_process_exit(future));

double measure_process_spawn() {
    map_resident_memory();
    return measure_wall_time(spawn_process) / PROCESS_COUNT;
}
