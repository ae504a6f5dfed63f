/* After a burst of short jobs, a pool must still wake a thread for every job that blocks. */
#include "stress/race.h"
#include "support/futures.h"
#include "support/spy.h"

enum { THREAD_COUNT = 4, ROUND_COUNT = 300, MAX_SHORT_JOB_COUNT = 400 };

typedef struct {
    gyre_pool *pool;
    gyre_loop *loop;
    uint64_t short_job_count;
    atomic_int completed_count, rejected_count, submitter_count;
    latch job_latch;
    gyre_future *blocked_jobs[THREAD_COUNT];
} race_state;

static int count_job(void *arg, gyre_value *) {
    ((race_state *)arg)->completed_count++;
    return 0;
}

static void submit_jobs(void *arg) {
    race_state *self = arg;
    int index = self->submitter_count++;
    for (uint64_t i = 0; i < self->short_job_count; i++) {
        int error =
            index ? gyre_pool_submit_keyed(self->pool, self->loop, i % 3, count_job, self, nullptr)
                  : gyre_pool_submit(self->pool, self->loop, count_job, self, nullptr);
        self->rejected_count += error != 0;
    }
    for (int i = index; i < THREAD_COUNT - 1; i += 2)
        self->rejected_count += gyre_pool_submit(self->pool, self->loop, wait_for_latch,
                                                 &self->job_latch, &self->blocked_jobs[i]) != 0;
}

/* Contract: thread-pool */
static void each_blocking_job_gets_a_thread_and_delays_no_other_job(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    gyre_pool *pool = nullptr;
    assert_ok(gyre_pool_new(&(gyre_pool_options){.threads = THREAD_COUNT}, &pool));
    const race_fn functions[] = {submit_jobs, submit_jobs};
    uint64_t seed = 1;
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state self = {.pool = pool,
                           .loop = loop,
                           .short_job_count = next_random(&seed) % MAX_SHORT_JOB_COUNT};
        race_run(functions, COUNT_OF(functions), &self);
        assert_int_equal(self.rejected_count, 0);
        wait_until(self.job_latch.waiter_count == THREAD_COUNT - 1);
        wait_until(self.completed_count == 2 * (int)self.short_job_count);
        self.job_latch.open = true;
        for (int i = 0; i < THREAD_COUNT - 1; i++)
            assert_ok(wait_and_release(self.blocked_jobs[i]));
    }
    assert_ok(gyre_pool_free(pool));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(each_blocking_job_gets_a_thread_and_delays_no_other_job),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
