/* Empty jobs on a thread pool. The listener of each job runs on the loop and submits the next. */
#include "harness.h"
#include "workloads.h"

static gyre_pool *pool;
static int job_count, in_flight_count;
static padded_counter submitted, completed;
static const gyre_listener_fn job_listeners[CALLBACK_COUNT];

static void submit_job() {
    long index = submitted.value++;
    gyre_future *job;
    exit_on_error(
        gyre_pool_submit(pool, nullptr, SELECT_CALLBACK(empty_calls, index), nullptr, &job),
        "submit a job");
    add_listener_and_release(job, SELECT_CALLBACK(job_listeners, index));
}

CALLBACK_BODY void on_job_complete(gyre_future *job) {
    exit_on_error(gyre_future_status(job), "run a job");
    if (submitted.value < job_count) submit_job();
    if (++completed.value == job_count) signal_finished();
}

DEFINE_CALLBACKS(job_listeners, void, (void *, gyre_future *job), on_job_complete(job));

static void submit_first_jobs(void *, int) {
    for (int i = 0; i < in_flight_count && i < job_count; i++) submit_job();
}

static double measure_jobs(int total_count, int concurrency) {
    job_count = total_count;
    in_flight_count = concurrency;
    exit_on_error(gyre_pool_new(nullptr, &pool), "create a pool");
    double elapsed_ns = measure_wall_time(submit_first_jobs);
    exit_on_error(gyre_pool_free(pool), "free a pool");
    return elapsed_ns / job_count;
}

double measure_pool() {
    return measure_jobs(POOL_JOB_COUNT, get_size(IN_FLIGHT_COUNT));
}

double measure_pool_round_trip() {
    return measure_jobs(POOL_ROUND_TRIP_COUNT, 1);
}
