/* The time from a deadline until a sleeping loop acts on it. */
#include "harness.h"
#include "workloads.h"

static gyre_timer timers[CALLBACK_COUNT];
static double deadline;
static double samples[LATENESS_SAMPLE_COUNT];
static size_t sample_count;

static void start_sample(gyre_timer *timer) {
    deadline = read_wall_ns() + LATENESS_DELAY_NS;
    exit_on_error(gyre_timer_start(timer, LATENESS_DELAY_NS), "start a timer");
}

CALLBACK_BODY void record_sample(gyre_timer *next_timer) {
    samples[sample_count++] = read_wall_ns() - deadline;
    if (sample_count < LATENESS_SAMPLE_COUNT)
        start_sample(next_timer);
    else
        signal_finished();
}

DEFINE_CALLBACKS(sample_callbacks, void, (void *, int), record_sample(&timers[next_index]));

static void start_sampling(void *, int) {
    for (size_t i = 0; i < CALLBACK_COUNT; i++)
        gyre_timer_init(&timers[i], loop, sample_callbacks[i], nullptr);
    start_sample(&timers[0]);
}

double measure_timer_late() {
    submit_task(loop, start_sampling);
    wait_until_finished();
    return compute_percentile(samples, LATENESS_SAMPLE_COUNT, 50);
}

double measure_timer_late_cpu() {
    return measure_cpu_time(start_sampling) / LATENESS_SAMPLE_COUNT;
}

double measure_shutdown_late() {
    constexpr int64_t quiet_period = GYRE_MS(20);
    double start_time = read_wall_ns();
    exit_on_error(gyre_loop_shutdown(loop, quiet_period, GYRE_SECONDS(1), nullptr),
                  "shut down a loop");
    exit_on_error(gyre_future_wait(gyre_loop_termination(loop), GYRE_FOREVER),
                  "wait for termination");
    return read_wall_ns() - start_time - (double)quiet_period;
}
