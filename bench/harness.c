#include "harness.h"

#include <pthread.h>
#include <semaphore.h>

gyre_loop *loop;
gyre_loop *other_loop;
int size_argument;
static sem_t finished;

DEFINE_CALLBACKS(empty_call_functions, int, (void *, gyre_value *), return 0);
const gyre_call_fn *const empty_calls = empty_call_functions;

void *allocate_array(int count, size_t element_size) {
    void *array = calloc((size_t)count, element_size);
    if (!array) exit_with_error(1, "cannot allocate %d elements of %zu bytes", count, element_size);
    return array;
}

void *wait_for_value(gyre_future *future, const char *action) {
    exit_on_error(gyre_future_wait(future, GYRE_FOREVER), action);
    void *value = gyre_future_take(future);
    gyre_future_release(future);
    return value;
}

void call_and_wait(gyre_loop *target, gyre_call_fn function) {
    gyre_future *call;
    exit_on_error(gyre_loop_call(target, function, nullptr, &call), "submit a call");
    exit_on_error(gyre_future_wait(call, GYRE_FOREVER), "wait for a call");
    gyre_future_release(call);
}

void close_channel(gyre_channel *channel) {
    gyre_channel_close(channel);
    gyre_channel_release(channel);
}

/* Waits until the thread runs, so that no workload measures the thread's creation. */
static gyre_loop *start_loop(const gyre_loop_options *options) {
    gyre_loop *new_loop;
    exit_on_error(gyre_loop_new(options, &new_loop), "create a loop");
    call_and_wait(new_loop, empty_calls[0]);
    return new_loop;
}

double run_workload(double (*workload)(), const gyre_loop_options *options) {
    check_system(sem_init(&finished, 0, 0), "create a semaphore");
    loop = start_loop(options);
    other_loop = start_loop(options);
    double result = workload();
    exit_on_error(gyre_loop_free(loop), "free a loop");
    exit_on_error(gyre_loop_free(other_loop), "free a loop");
    return result;
}

void signal_finished() {
    check_system(sem_post(&finished), "post a semaphore");
}

void wait_until_finished() {
    check_system(sem_wait(&finished), "wait for a semaphore");
}

double measure_wall_time(gyre_task_fn first_task) {
    double start_time = read_wall_ns();
    submit_task(loop, first_task);
    wait_until_finished();
    return read_wall_ns() - start_time;
}

double measure_cpu_time(gyre_task_fn first_task) {
    double start_time = read_cpu_ns();
    submit_task(loop, first_task);
    wait_until_finished();
    return read_cpu_ns() - start_time;
}

double measure_producers(int thread_count, void *(*produce)(void *arg), void *arg) {
    pthread_t threads[MAX_PRODUCER_COUNT];
    double start_time = read_wall_ns();
    for (int i = 0; i < thread_count; i++)
        exit_on_error(-pthread_create(&threads[i], nullptr, produce, arg),
                      "start a producer thread");
    wait_until_finished();
    double elapsed_ns = read_wall_ns() - start_time;
    for (int i = 0; i < thread_count; i++)
        exit_on_error(-pthread_join(threads[i], nullptr), "join a producer thread");
    return elapsed_ns;
}
