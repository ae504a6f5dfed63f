/* A loop's default pool. */
#include "support/futures.h"

static gyre_promise *source;
static gyre_future *derived, *job;

static void succeed_next(void *, gyre_future *, gyre_promise *next) {
    assert_ok(gyre_promise_succeed(next, nullptr, nullptr));
}

static atomic_bool is_closing;

/* This attachment is newer than the pool, so the loop destroys it just before the pool. */
static void record_closing(void *) {
    is_closing = true;
}

static int complete_source_and_wait(void *, gyre_value *) {
    while (!is_closing) sleep_for(GYRE_US(100));
    gyre_promise_succeed(source, nullptr, nullptr);
    return gyre_future_wait(derived, TEST_TIMEOUT);
}

static int start_job(void *loop, gyre_value *) {
    gyre_pool *pool;
    int error = gyre_loop_get_default_pool(loop, &pool);
    if (!error) error = gyre_loop_add_attachment(loop, &is_closing, &is_closing, record_closing);
    return error ? error : gyre_pool_submit(pool, loop, complete_source_and_wait, nullptr, &job);
}

static void a_terminating_loop_runs_the_listeners_that_its_jobs_wait_for(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    source = new_promise(loop);
    assert_ok(gyre_future_then(gyre_promise_future(source), succeed_next, nullptr, &derived));
    assert_ok(run_on_loop(loop, start_job, loop));
    gyre_loop_shutdown_now(loop);
    assert_ok(wait_and_release(job));
    assert_ok(gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT));
    gyre_future_release(derived);
    gyre_promise_release(source);
}

static int wait_for_loop(void *loop, gyre_value *) {
    return gyre_future_wait(gyre_loop_termination(loop), TEST_TIMEOUT);
}

static int wait_for_group(void *loop, gyre_value *) {
    return gyre_future_wait(gyre_group_termination(gyre_loop_group(loop)), TEST_TIMEOUT);
}

static int free_loop(void *loop, gyre_value *) {
    return gyre_loop_free(loop);
}

static int free_group(void *loop, gyre_value *) {
    return gyre_group_free(gyre_loop_group(loop));
}

static int get_default_pool(void *pool, gyre_value *) {
    return gyre_loop_get_default_pool(gyre_loop_current(), pool);
}

/* Runs `fn(arg)` on the default pool of `loop`, and returns its result. */
static int run_job(gyre_loop *loop, gyre_call_fn fn, void *arg) {
    gyre_pool *pool = nullptr;
    gyre_future *future = nullptr;
    assert_ok(run_on_loop(loop, get_default_pool, (void *)&pool));
    assert_ok(gyre_pool_submit(pool, loop, fn, arg, &future));
    return wait_and_release(future);
}

static void a_job_can_wait_only_for_the_termination_of_other_loops(void **state) {
    gyre_group *group = nullptr;
    assert_ok(gyre_group_new(&(gyre_group_options){.loops = 2}, &group));
    gyre_loop *loop = gyre_group_loop(group, 1);
    assert_status(run_job(loop, wait_for_loop, loop), -EDEADLK);
    assert_status(run_job(loop, wait_for_group, loop), -EDEADLK);
    assert_status(run_job(loop, free_loop, loop), -EDEADLK);
    assert_status(run_job(loop, free_group, loop), -EDEADLK);
    assert_int_equal(gyre_loop_state(loop), GYRE_STARTED);
    assert_ok(run_job(start_loop(*state, (gyre_loop_options){}), free_group, loop));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_terminating_loop_runs_the_listeners_that_its_jobs_wait_for),
        loop_test(a_job_can_wait_only_for_the_termination_of_other_loops),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
