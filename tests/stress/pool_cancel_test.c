/* Cancels a pool's jobs while its threads start them. */
#include "stress/race.h"
#include "support/futures.h"
#include "support/spy.h"

enum { JOB_COUNT = 120, KEY_COUNT = 3, ROUND_COUNT = 500 };

typedef struct {
    gyre_pool *pool;
    gyre_loop *loop;
    atomic_int submitted_count;
    spy job_spies[JOB_COUNT];
    gyre_future *futures[JOB_COUNT]; /* null if the submission failed */
    bool was_cancelled[JOB_COUNT];
} race_state;

/* Key 0 means that the job has no key. */
static uint64_t get_job_key(int job) {
    return (uint64_t)job % KEY_COUNT;
}

static void submit_jobs(void *arg) {
    race_state *self = arg;
    for (int i = 0; i < JOB_COUNT; self->submitted_count = ++i) {
        if (get_job_key(i))
            gyre_pool_submit_keyed(self->pool, self->loop, get_job_key(i), spy_call,
                                   &self->job_spies[i], &self->futures[i]);
        else
            gyre_pool_submit(self->pool, self->loop, spy_call, &self->job_spies[i],
                             &self->futures[i]);
    }
}

static void cancel_even_jobs(void *arg) {
    race_state *self = arg;
    for (int i = 0; i < JOB_COUNT; i += 2) {
        while (self->submitted_count <= i) sched_yield();
        self->was_cancelled[i] = self->futures[i] && !gyre_future_cancel(self->futures[i]);
    }
}

static void shut_down_pool(void *arg) {
    race_state *self = arg;
    while (self->submitted_count < JOB_COUNT / 2) sched_yield();
    gyre_pool_shutdown_now(self->pool);
}

static void check_jobs(race_state *self, bool was_shut_down) {
    long previous_orders[KEY_COUNT] = {};
    for (int i = 0; i < JOB_COUNT; i++) {
        int status = self->futures[i] ? get_status_and_release(self->futures[i]) : -ECANCELED;
        if (self->was_cancelled[i] || !was_shut_down)
            assert_status(status, self->was_cancelled[i] ? -ECANCELED : 0);
        assert_int_equal(self->job_spies[i].calls, status != -ECANCELED);
        if (status || !get_job_key(i)) continue;
        assert_true(self->job_spies[i].order >= previous_orders[get_job_key(i)]);
        previous_orders[get_job_key(i)] = self->job_spies[i].order;
    }
}

/* Contract: thread-pool */
static void work_either_runs_in_key_order_or_is_cancelled(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    const race_fn functions[] = {submit_jobs, cancel_even_jobs, shut_down_pool};
    gyre_pool_options options = {.threads = 2,
                                 .allocator = get_allocator_interface(&fixture->heap)};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state self = {.loop = loop};
        assert_ok(gyre_pool_new(&options, &self.pool));
        race_run(functions, round % 2 ? 3 : 2, &self);
        assert_ok(gyre_pool_free(self.pool));
        check_jobs(&self, round % 2);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(work_either_runs_in_key_order_or_is_cancelled),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
