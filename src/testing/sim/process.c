#include "testing/sim/process.h"

#include <stdlib.h>
#include <string.h>

/* MAX_PAUSE exceeds the default of every inactivity timeout. */
static constexpr int64_t MIN_PAUSE = GYRE_MS(50);
static constexpr int64_t MAX_PAUSE = GYRE_SECONDS(100);

struct gyre__sim_process {
    gyre__sim_process *next;
    int64_t resume_time;
    char name[];
};

static gyre__sim_process *processes;
static size_t process_count;

static size_t get_length_without_index(const char *name) {
    const char *dash = strrchr(name, '-');
    bool has_index = dash && dash[1] && !dash[1 + strspn(dash + 1, "0123456789")];
    return has_index ? (size_t)(dash - name) : strlen(name);
}

gyre__sim_process *gyre__sim_get_or_create_process(const char *thread_name) {
    size_t length = get_length_without_index(thread_name);
    for (gyre__sim_process *candidate = processes; candidate; candidate = candidate->next)
        if (strlen(candidate->name) == length && memcmp(candidate->name, thread_name, length) == 0)
            return candidate;
    gyre__sim_process *process =
        gyre__sim_check_allocation(calloc(1, sizeof *process + length + 1));
    memcpy(process->name, thread_name, length);
    process->next = processes;
    process_count++;
    return processes = process;
}

int64_t gyre__sim_process_get_resume_time(const gyre__sim_process *process) {
    return process ? process->resume_time : 0;
}

static void stop_process(gyre__sim_process *process, int64_t duration) {
    process->resume_time =
        GYRE__MAX(process->resume_time, gyre_time_after(gyre__sim.now, duration));
    gyre_sim_note("fault: %s is stopped for %g s", process->name, gyre__sim_to_seconds(duration));
}

void gyre_sim_stop_process(const char *name, int64_t duration) {
    gyre__sim_require_run(__func__);
    if (!name)
        gyre_sim_fail("%s: name is NULL; expected the name of a loop, group or pool", __func__);
    stop_process(gyre__sim_get_or_create_process(name), duration);
}

/* Returns the duration of a stop or stall, or 0. Every wait is an injection point, so each
 * injection halves the rate. That keeps the total pause time of a long run far below its time
 * limit. */
static int64_t draw_pause(enum gyre_sim_fault fault) {
    if (!gyre__sim_should_inject_fault(fault)) return 0;
    gyre__sim_halve_fault_rate(fault);
    return gyre__sim_draw_log_uniform(MIN_PAUSE, MAX_PAUSE);
}

void gyre__sim_inject_stop() {
    int64_t duration = process_count ? draw_pause(GYRE_SIM_STOPS) : 0;
    if (!duration) return;
    /* A `chosen_index` equal to `process_count` stops all processes, as a paused machine does. */
    size_t chosen_index = gyre_sim_random(process_count + 1), index = 0;
    for (gyre__sim_process *process = processes; process; process = process->next)
        if (index++ == chosen_index || chosen_index == process_count)
            stop_process(process, duration);
}

int64_t gyre__sim_draw_stall(const char *thread_name) {
    int64_t duration = draw_pause(GYRE_SIM_STALLS);
    if (duration)
        gyre_sim_note("fault: %s stalls for %g s", thread_name, gyre__sim_to_seconds(duration));
    return duration;
}

void gyre__sim_free_processes() {
    while (processes) {
        gyre__sim_process *process = processes;
        processes = process->next;
        free(process);
    }
    process_count = 0;
}
