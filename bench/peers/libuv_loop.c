/* The loop workloads on libuv. libuv has no task queue, so this file adds the usual one: an array
 * under a mutex, which a uv_async callback exchanges for an empty array. */
#include "peer.h"

#include <uv.h>

typedef void (*task_fn)(void *arg);

typedef struct task {
    task_fn run;
    void *arg;
} task;

typedef struct task_array {
    task *tasks;
    size_t count, capacity;
} task_array;

typedef struct executor {
    alignas(128) uv_loop_t loop;
    uv_async_t wakeup;
    uv_mutex_t mutex;
    task_array queued, recycled;
    uv_thread_t thread;
} executor;

static executor loop, other_loop;
static uv_sem_t finished;
static padded_counter counter;

static void run_queued_tasks(uv_async_t *wakeup) {
    executor *self = wakeup->data;
    uv_mutex_lock(&self->mutex);
    task_array batch = self->queued;
    self->queued = self->recycled;
    uv_mutex_unlock(&self->mutex);
    for (size_t i = 0; i < batch.count; i++) batch.tasks[i].run(batch.tasks[i].arg);
    batch.count = 0;
    self->recycled = batch;
}

static void submit_task(executor *self, task_fn run) {
    uv_mutex_lock(&self->mutex);
    task_array *queue = &self->queued;
    if (queue->count == queue->capacity) {
        queue->capacity = 2 * queue->count + 1024;
        queue->tasks = check_allocation(realloc(queue->tasks, queue->capacity * sizeof(task)));
    }
    bool was_empty = queue->count == 0;
    queue->tasks[queue->count++] = (task){run, nullptr};
    uv_mutex_unlock(&self->mutex);
    if (was_empty) check_result(uv_async_send(&self->wakeup), "uv_async_send");
}

static void run_loop(void *uv_loop) {
    uv_sem_post(&finished);
    uv_run(uv_loop, UV_RUN_DEFAULT);
}

static void start_executor(executor *self) {
    check_result(uv_loop_init(&self->loop), "uv_loop_init");
    check_result(uv_async_init(&self->loop, &self->wakeup, run_queued_tasks), "uv_async_init");
    self->wakeup.data = self;
    check_result(uv_mutex_init(&self->mutex), "uv_mutex_init");
    check_result(uv_thread_create(&self->thread, run_loop, &self->loop), "uv_thread_create");
    uv_sem_wait(&finished);
}

DEFINE_CALLBACKS(countdown_tasks, void, (void *), if (--counter.value == 0) uv_sem_post(&finished));

static void produce_tasks(void *task_count) {
    for (int i = *(const int *)task_count; i > 0; i--)
        submit_task(&loop, SELECT_CALLBACK(countdown_tasks, i));
}

static double measure_remote_tasks(int thread_count) {
    uv_thread_t thread;
    int tasks_per_thread = SUBMIT_TASK_COUNT / thread_count;
    counter.value = SUBMIT_TASK_COUNT;
    double start_time = read_wall_ns();
    for (int i = 0; i < thread_count; i++)
        check_result(uv_thread_create(&thread, produce_tasks, &tasks_per_thread),
                     "uv_thread_create");
    uv_sem_wait(&finished);
    return (read_wall_ns() - start_time) / SUBMIT_TASK_COUNT;
}

static double measure_submit() {
    return measure_remote_tasks(1);
}

static double measure_submit4() {
    return measure_remote_tasks(4);
}

static double measure_sparse() {
    counter.value = SPARSE_TASK_COUNT;
    double start_time = read_cpu_ns();
    for (int i = 0; i < SPARSE_TASK_COUNT; i++) {
        sleep_sparse_interval();
        submit_task(&loop, SELECT_CALLBACK(countdown_tasks, i));
    }
    uv_sem_wait(&finished);
    return (read_cpu_ns() - start_time) / SPARSE_TASK_COUNT;
}

static double measure_wall_time(task_fn first_task) {
    double start_time = read_wall_ns();
    submit_task(&loop, first_task);
    uv_sem_wait(&finished);
    return read_wall_ns() - start_time;
}

CALLBACK_BODY void continue_chain(task_fn next_task) {
    if (__builtin_expect(++counter.value <= CHAIN_TASK_COUNT - CHAIN_COUNT, 1))
        submit_task(&loop, next_task);
    else if (counter.value == CHAIN_TASK_COUNT)
        uv_sem_post(&finished);
}

DEFINE_CALLBACKS(chain_tasks, void, (void *), continue_chain(chain_tasks[next_index]));

static void start_chains(void *) {
    for (int i = 0; i < CHAIN_COUNT; i++) submit_task(&loop, SELECT_CALLBACK(chain_tasks, i));
}

static double measure_chain() {
    return measure_wall_time(start_chains) / CHAIN_TASK_COUNT;
}

CALLBACK_BODY void send_ping(task_fn pong_task) {
    if (counter.value++ < ROUND_TRIP_COUNT)
        submit_task(&other_loop, pong_task);
    else
        uv_sem_post(&finished);
}

static const task_fn pong_tasks[CALLBACK_COUNT];
DEFINE_CALLBACKS(ping_tasks, void, (void *), send_ping(pong_tasks[own_index]));
DEFINE_CALLBACKS(pong_tasks, void, (void *), submit_task(&loop, ping_tasks[next_index]));

static double measure_pingpong() {
    return measure_wall_time(ping_tasks[0]) / ROUND_TRIP_COUNT;
}

static uv_timer_t *timers;

DEFINE_CALLBACKS(timer_callbacks, void, (uv_timer_t *), counter.value++);

static void start_timer(size_t index, uint32_t delay_ms) {
    check_result(
        uv_timer_start(&timers[index], SELECT_CALLBACK(timer_callbacks, index), delay_ms, 0),
        "uv_timer_start");
}

static void create_timers(int count, uint32_t (*draw_delay_ms)()) {
    uv_loop_t *main_loop = check_allocation(uv_default_loop());
    timers = check_allocation(calloc((size_t)count, sizeof *timers));
    for (size_t i = 0; i < (size_t)count; i++) {
        check_result(uv_timer_init(main_loop, &timers[i]), "uv_timer_init");
        start_timer(i, draw_delay_ms());
    }
}

static double measure_timer_reset() {
    int count = get_size(PENDING_TIMER_COUNT);
    create_timers(count, draw_pending_delay_ms);
    double start_time = read_wall_ns();
    for (int i = 0; i < TIMER_RESET_COUNT; i++) {
        size_t index = draw_index(count);
        start_timer(index, draw_pending_delay_ms());
    }
    return (read_wall_ns() - start_time) / TIMER_RESET_COUNT;
}

static double measure_timer_fire() {
    int count = get_size(FIRED_TIMER_COUNT);
    double start_time = read_cpu_ns();
    create_timers(count, draw_firing_delay_ms);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    require_true(counter.value == count, "a timer did not fire");
    return (read_cpu_ns() - start_time) / count;
}

static void queue_job(uv_work_t *request);

DEFINE_CALLBACKS(empty_jobs, void, (uv_work_t *), return);
DEFINE_CALLBACKS(job_callbacks, void, (uv_work_t * request, int status),
                 check_result(status, "uv_queue_work");
                 queue_job(request));

static void queue_job(uv_work_t *request) {
    long index = counter.value--;
    if (index <= 0) return;
    check_result(uv_queue_work(uv_default_loop(), request, SELECT_CALLBACK(empty_jobs, index),
                               SELECT_CALLBACK(job_callbacks, index)),
                 "uv_queue_work");
}

static double measure_jobs(int job_count, int in_flight_count) {
    uv_work_t *requests = check_allocation(calloc((size_t)in_flight_count, sizeof *requests));
    counter.value = job_count;
    double start_time = read_wall_ns();
    for (int i = 0; i < in_flight_count; i++) queue_job(&requests[i]);
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    double elapsed_ns = read_wall_ns() - start_time;
    free(requests);
    return elapsed_ns / job_count;
}

static double measure_pool() {
    return measure_jobs(POOL_JOB_COUNT, get_size(IN_FLIGHT_COUNT));
}

static double measure_pool_round_trip() {
    return measure_jobs(POOL_ROUND_TRIP_COUNT, 1);
}

static void on_signal(uv_signal_t *watcher, int signal_number) {
    if (++counter.value < SIGNAL_COUNT)
        check_errno(raise(signal_number), "raise");
    else
        uv_stop(watcher->loop);
}

static double measure_signal() {
    static uv_signal_t watcher;
    check_result(uv_signal_init(uv_default_loop(), &watcher), "uv_signal_init");
    check_result(uv_signal_start(&watcher, on_signal, SIGUSR1), "uv_signal_start");
    double start_time = read_wall_ns();
    check_errno(raise(SIGUSR1), "raise");
    uv_run(uv_default_loop(), UV_RUN_DEFAULT);
    return (read_wall_ns() - start_time) / SIGNAL_COUNT;
}

int main(int argc, char **argv) {
    static const workload workloads[] = {
        {"submit", measure_submit},
        {"submit4", measure_submit4},
        {"chain", measure_chain},
        {"pingpong", measure_pingpong},
        {"sparse", measure_sparse},
        {"timer_reset", measure_timer_reset},
        {"timer_fire", measure_timer_fire},
        {"pool", measure_pool},
        {"pool_round_trip", measure_pool_round_trip},
        {"signal", measure_signal},
        {},
    };
    check_result(uv_sem_init(&finished, 0), "uv_sem_init");
    start_executor(&loop);
    start_executor(&other_loop);
    run_workload(argc, argv, workloads);
}
