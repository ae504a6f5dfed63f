/* The cost of a task: from other threads, from the loop itself, between two loops, and at a low
 * rate. */
#include "harness.h"
#include "workloads.h"

static padded_counter counter;

DEFINE_CALLBACKS(countdown_tasks, void, (void *, int), if (--counter.value == 0) signal_finished());

static void *produce_tasks(void *task_count) {
    for (int i = *(const int *)task_count; i > 0; i--)
        submit_task(loop, SELECT_CALLBACK(countdown_tasks, i));
    return nullptr;
}

static double measure_remote_tasks(int thread_count) {
    int tasks_per_thread = SUBMIT_TASK_COUNT / thread_count;
    counter.value = SUBMIT_TASK_COUNT;
    return measure_producers(thread_count, produce_tasks, &tasks_per_thread) / SUBMIT_TASK_COUNT;
}

double measure_submit() {
    return measure_remote_tasks(1);
}

double measure_submit4() {
    return measure_remote_tasks(4);
}

CALLBACK_BODY void continue_chain(gyre_task_fn next_task) {
    if (__builtin_expect(++counter.value <= CHAIN_TASK_COUNT - CHAIN_COUNT, 1))
        submit_task(loop, next_task);
    else if (counter.value == CHAIN_TASK_COUNT)
        signal_finished();
}

DEFINE_CALLBACKS(chain_tasks, void, (void *, int), continue_chain(chain_tasks[next_index]));

static void start_chains(void *, int) {
    for (int i = 0; i < CHAIN_COUNT; i++) submit_task(loop, SELECT_CALLBACK(chain_tasks, i));
}

double measure_chain() {
    return measure_wall_time(start_chains) / CHAIN_TASK_COUNT;
}

double measure_chain_watched() {
    gyre_watchdog *watchdog;
    exit_on_error(gyre_watchdog_new(&loop, 1, nullptr, &watchdog), "start a watchdog");
    double task_ns = measure_chain();
    exit_on_error(gyre_watchdog_free(watchdog), "free a watchdog");
    return task_ns;
}

double measure_chain_traced() {
    gyre_trace *trace;
    exit_on_error(gyre_trace_start(&loop, 1, nullptr, &trace), "start a trace");
    double task_ns = measure_chain();
    gyre_trace_free(trace);
    return task_ns;
}

CALLBACK_BODY void send_ping(gyre_task_fn pong_task) {
    if (counter.value++ < ROUND_TRIP_COUNT)
        submit_task(other_loop, pong_task);
    else
        signal_finished();
}

static const gyre_task_fn pong_tasks[CALLBACK_COUNT];
DEFINE_CALLBACKS(ping_tasks, void, (void *, int), send_ping(pong_tasks[own_index]));
DEFINE_CALLBACKS(pong_tasks, void, (void *, int), submit_task(loop, ping_tasks[next_index]));

double measure_pingpong() {
    return measure_wall_time(ping_tasks[0]) / ROUND_TRIP_COUNT;
}

double measure_sparse() {
    counter.value = SPARSE_TASK_COUNT;
    double start_time = read_cpu_ns();
    for (int i = 0; i < SPARSE_TASK_COUNT; i++) {
        sleep_sparse_interval();
        submit_task(loop, SELECT_CALLBACK(countdown_tasks, i));
    }
    wait_until_finished();
    return (read_cpu_ns() - start_time) / SPARSE_TASK_COUNT;
}
