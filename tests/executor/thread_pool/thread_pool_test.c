/* The pool for blocking work. */
#include "support/futures.h"
#include "support/spy.h"
#include "support/test.h"

static gyre_pool *new_pool(loop_fixture *fixture, gyre_pool_options options) {
    options.allocator = get_allocator_interface(&fixture->heap);
    options.logger = get_logger_interface(&fixture->log);
    gyre_pool *pool = nullptr;
    assert_ok(gyre_pool_new(&options, &pool));
    return pool;
}

/* Returns once one of the pool's threads is blocked on `worker_latch`. */
static void block_worker(gyre_pool *pool, gyre_loop *loop, latch *worker_latch,
                         gyre_future **future) {
    assert_ok(gyre_pool_submit(pool, loop, wait_for_latch, worker_latch, future));
    wait_until(worker_latch->waiter_count);
}

typedef struct {
    atomic_int started_count;
    int max_count;
} thread_quota;

static int create_thread_within_quota(void *context, pthread_t *thread,
                                      const pthread_attr_t *attributes,
                                      void *(*thread_main)(void *), void *arg) {
    thread_quota *quota = context;
    if (quota->started_count == quota->max_count) return EAGAIN;
    quota->started_count++;
    return pthread_create(thread, attributes, thread_main, arg);
}

typedef struct {
    gyre_pool *pool;
    spy job_spy, listener_spy;
} job_request;

static int submit_request(void *arg, gyre_value *) {
    job_request *self = arg;
    gyre_future *future = nullptr;
    int error = gyre_pool_submit(self->pool, nullptr, spy_call, &self->job_spy, &future);
    if (!error) error = gyre_future_listen(future, spy_listener, &self->listener_spy);
    gyre_future_release(future);
    return error;
}

/* Contract: thread-pool */
static void work_runs_off_the_loop_and_its_result_arrives_on_the_calling_loop(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    job_request job = {.pool = new_pool(*state, (gyre_pool_options){})};
    assert_status(submit_request(&job, nullptr), -EINVAL);
    assert_status(gyre_pool_submit(job.pool, loop, nullptr, nullptr, nullptr), -EINVAL);
    assert_ok(run_on_loop(loop, submit_request, &job));
    wait_until(job.listener_spy.calls);
    assert_called_once(job.job_spy, 0);
    assert_false(gyre_loop_is_thread(loop, job.job_spy.thread));
    assert_true(gyre_loop_is_thread(loop, job.listener_spy.thread));
    assert_ok(gyre_pool_free(job.pool));
}

/* Contract: thread-pool */
static void threads_start_as_needed_up_to_the_limit(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    thread_quota quota = {.max_count = 100};
    gyre_pool *pool = new_pool(
        *state,
        (gyre_pool_options){.threads = 3, .thread_factory = {create_thread_within_quota, &quota}});
    latch worker_latch = {};
    for (int i = 0; i < 10; i++) {
        assert_int_equal(quota.started_count, i < 3 ? i : 3);
        assert_ok(gyre_pool_submit(pool, loop, wait_for_latch, &worker_latch, nullptr));
    }
    wait_until(worker_latch.waiter_count == 3);
    worker_latch.open = true;
    assert_ok(gyre_pool_free(pool));
    assert_int_equal(worker_latch.waiter_count, 10);
}

static void a_thread_creation_error_fails_a_submit_only_if_the_pool_has_no_thread(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    thread_quota quota = {};
    gyre_pool *pool = new_pool(
        *state, (gyre_pool_options){.thread_factory = {create_thread_within_quota, &quota}});
    latch worker_latch = {};
    spy job_spy = {};
    assert_status(gyre_pool_submit(pool, loop, spy_call, &job_spy, nullptr), -EAGAIN);
    quota.max_count = 1;
    block_worker(pool, loop, &worker_latch, nullptr);
    assert_ok(gyre_pool_submit(pool, loop, spy_call, &job_spy, nullptr));
    worker_latch.open = true;
    assert_ok(gyre_pool_free(pool));
    assert_called_once(job_spy, 0);
}

/* Contract: thread-pool */
static void the_queue_is_bounded_and_a_cancel_frees_a_slot(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){.threads = 1, .queue_limit = 1});
    latch worker_latch = {};
    spy cancelled_spy = {}, accepted_spy = {};
    gyre_future *running_future = nullptr, *queued_future = nullptr;
    block_worker(pool, loop, &worker_latch, &running_future);
    assert_ok(gyre_pool_submit(pool, loop, spy_call, &cancelled_spy, &queued_future));
    assert_status(gyre_pool_submit(pool, loop, spy_call, &accepted_spy, nullptr), GYRE_EQUEUEFULL);
    assert_status(gyre_future_cancel(running_future), GYRE_EUNCANCELLABLE);
    assert_ok(gyre_future_cancel(queued_future));
    assert_ok(gyre_pool_submit(pool, loop, spy_call, &accepted_spy, nullptr));
    worker_latch.open = true;
    assert_ok(gyre_pool_free(pool));
    assert_not_called(cancelled_spy);
    assert_called_once(accepted_spy, 0);
    assert_ok(get_status_and_release(running_future));
    assert_status(get_status_and_release(queued_future), -ECANCELED);
}

/* Contract: thread-pool */
static void jobs_with_one_key_run_in_order_and_block_no_other_key(void **state) {
    enum { KEY_COUNT = 200, JOBS_PER_KEY = 3 };
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){.threads = 4});
    latch worker_latch = {};
    spy job_spies[JOBS_PER_KEY][KEY_COUNT] = {};
    assert_ok(gyre_pool_submit_keyed(pool, loop, 0, wait_for_latch, &worker_latch, nullptr));
    for (size_t i = 0; i < JOBS_PER_KEY; i++)
        for (size_t key = 0; key < KEY_COUNT; key++)
            assert_ok(
                gyre_pool_submit_keyed(pool, loop, key, spy_call, &job_spies[i][key], nullptr));
    wait_until(job_spies[JOBS_PER_KEY - 1][KEY_COUNT - 1].calls);
    assert_not_called(job_spies[0][0]);
    worker_latch.open = true;
    assert_ok(gyre_pool_free(pool));
    for (size_t key = 0; key < KEY_COUNT; key++)
        assert_true(job_spies[0][key].order < job_spies[1][key].order &&
                    job_spies[1][key].order < job_spies[2][key].order);
}

/* Contract: thread-pool */
static void cancelling_a_keyed_job_does_not_block_other_jobs_with_its_key(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){.threads = 1});
    latch worker_latch = {};
    spy job_spies[4] = {};
    gyre_future *futures[4];
    block_worker(pool, loop, &worker_latch, nullptr);
    for (size_t i = 0; i < 4; i++)
        assert_ok(gyre_pool_submit_keyed(pool, loop, 7, spy_call, &job_spies[i], &futures[i]));
    assert_ok(gyre_future_cancel(futures[0]));
    assert_ok(gyre_future_cancel(futures[2]));
    worker_latch.open = true;
    assert_ok(gyre_pool_free(pool));
    for (size_t i = 0; i < 4; i++) {
        assert_int_equal(job_spies[i].calls, i % 2);
        assert_status(get_status_and_release(futures[i]), i % 2 ? 0 : -ECANCELED);
    }
}

static void shutdown_now_cancels_queued_jobs(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){.threads = 1});
    latch worker_latch = {};
    spy job_spy = {};
    gyre_future *running_future = nullptr, *queued_futures[2];
    block_worker(pool, loop, &worker_latch, &running_future);
    for (size_t i = 0; i < 2; i++)
        assert_ok(gyre_pool_submit_keyed(pool, loop, 7, spy_call, &job_spy, &queued_futures[i]));
    gyre_pool_shutdown_now(pool);
    for (size_t i = 0; i < 2; i++)
        assert_status(get_status_and_release(queued_futures[i]), -ECANCELED);
    assert_status(gyre_pool_submit(pool, loop, spy_call, &job_spy, nullptr), GYRE_ESHUTDOWN);
    worker_latch.open = true;
    assert_ok(gyre_pool_free(pool));
    assert_ok(get_status_and_release(running_future));
    assert_not_called(job_spy);
}

/* Contract: drain */
static void a_loops_graceful_shutdown_waits_for_its_work(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){});
    latch worker_latch = {};
    block_worker(pool, loop, &worker_latch, nullptr);
    assert_ok(gyre_loop_shutdown(loop, 0, 100, nullptr));
    advance_clock(*state, 50);
    assert_int_equal(gyre_loop_state(loop), GYRE_SHUTTING_DOWN);
    worker_latch.open = true;
    assert_ok(gyre_pool_free(pool));
    advance_clock(*state, 0);
    assert_int_equal(gyre_loop_state(loop), GYRE_TERMINATED);
}

static void work_that_outlives_its_loop_still_completes(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){});
    latch worker_latch = {};
    gyre_future *running_future = nullptr;
    block_worker(pool, loop, &worker_latch, &running_future);
    gyre_loop_shutdown_now(loop);
    advance_clock(*state, 0);
    assert_status(gyre_pool_submit(pool, loop, wait_for_latch, &worker_latch, nullptr),
                  GYRE_ESHUTDOWN);
    worker_latch.open = true;
    assert_ok(wait_and_release(running_future));
    assert_ok(gyre_pool_free(pool));
}

typedef struct {
    gyre_pool *pool;
    gyre_loop *loop;
    uint64_t key;
    spy job_spy;
} nested_job;

static int submit_job_and_wait(void *arg, gyre_value *) {
    nested_job *job = arg;
    gyre_future *inner_future = nullptr;
    int error = gyre_pool_submit_keyed(job->pool, job->loop, job->key, spy_call, &job->job_spy,
                                       &inner_future);
    return error ? error : wait_and_release(inner_future);
}

/* Returns the status with which a job with key 0 waits for a job with `key`. */
static int wait_inside_pool(loop_fixture *fixture, size_t thread_count, uint64_t key) {
    nested_job job = {.pool = new_pool(fixture, (gyre_pool_options){.threads = thread_count}),
                      .loop = fixture->loop,
                      .key = key};
    gyre_future *outer_future = nullptr;
    assert_ok(
        gyre_pool_submit_keyed(job.pool, job.loop, 0, submit_job_and_wait, &job, &outer_future));
    int status = wait_and_release(outer_future);
    assert_ok(gyre_pool_free(job.pool));
    return status;
}

/* Contract: future-wait */
static void a_job_cannot_wait_for_a_job_that_it_blocks(void **state) {
    start_loop(*state, (gyre_loop_options){});
    assert_status(wait_inside_pool(*state, 1, 1), -EDEADLK);
    assert_status(wait_inside_pool(*state, 2, 0), -EDEADLK);
    assert_ok(wait_inside_pool(*state, 2, 1));
}

static int free_pool(void *pool, gyre_value *) {
    return gyre_pool_free(pool);
}

static void a_job_cannot_free_its_pool(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){});
    gyre_future *future = nullptr;
    assert_ok(gyre_pool_submit(pool, loop, free_pool, pool, &future));
    assert_status(wait_and_release(future), -EDEADLK);
    assert_ok(gyre_pool_free(pool));
}

static void invalid_options_are_rejected_by_name(void **state) {
    loop_fixture *fixture = *state;
    const struct {
        gyre_pool_options options;
        const char *name;
    } cases[] = {{{.threads = 4097}, "threads"},
                 {{.queue_limit = -2}, "queue_limit"},
                 {{.stack_size = 1}, "stack_size"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gyre_pool *pool = nullptr;
        gyre_pool_options options = cases[i].options;
        options.logger = get_logger_interface(&fixture->log);
        assert_status(gyre_pool_new(&options, &pool), -EINVAL);
        assert_true(log_contains(&fixture->log, cases[i].name));
    }
}

typedef struct {
    gyre_pool_cleanup storage;
    atomic_int call_count;
    pthread_t thread;
} cleanup_spy;

static void record_cleanup(void *arg) {
    cleanup_spy *self = arg;
    self->thread = pthread_self();
    self->call_count++;
}

static void a_cleanup_survives_a_full_queue_and_a_shutdown(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = new_pool(*state, (gyre_pool_options){.threads = 1, .queue_limit = 1});
    latch worker_latch = {};
    block_worker(pool, loop, &worker_latch, nullptr);
    assert_ok(gyre_pool_submit(pool, loop, wait_for_latch, &worker_latch, nullptr));
    cleanup_spy cleanup = {};
    gyre_pool_submit_cleanup(pool, &cleanup.storage, record_cleanup, &cleanup);
    gyre_pool_shutdown_now(pool);
    assert_int_equal(cleanup.call_count, 0);
    worker_latch.open = true;
    gyre_pool_retain_weak(pool);
    assert_ok(gyre_pool_free(pool));
    assert_int_equal(cleanup.call_count, 1);
    assert_false(pthread_equal(cleanup.thread, pthread_self()));

    assert_status(gyre_pool_submit(pool, loop, wait_for_latch, nullptr, nullptr), GYRE_ESHUTDOWN);
    gyre_pool_submit_cleanup(pool, &cleanup.storage, record_cleanup, &cleanup);
    assert_int_equal(cleanup.call_count, 2);
    assert_true(pthread_equal(cleanup.thread, pthread_self()));
    gyre_pool_release_weak(pool);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(work_runs_off_the_loop_and_its_result_arrives_on_the_calling_loop),
        loop_test(threads_start_as_needed_up_to_the_limit),
        loop_test(a_thread_creation_error_fails_a_submit_only_if_the_pool_has_no_thread),
        loop_test(the_queue_is_bounded_and_a_cancel_frees_a_slot),
        loop_test(jobs_with_one_key_run_in_order_and_block_no_other_key),
        loop_test(cancelling_a_keyed_job_does_not_block_other_jobs_with_its_key),
        loop_test(shutdown_now_cancels_queued_jobs),
        loop_test(a_loops_graceful_shutdown_waits_for_its_work),
        loop_test(work_that_outlives_its_loop_still_completes),
        loop_test(a_job_cannot_wait_for_a_job_that_it_blocks),
        loop_test(a_job_cannot_free_its_pool),
        loop_test(a_cleanup_survives_a_full_queue_and_a_shutdown),
        loop_test(invalid_options_are_rejected_by_name),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
