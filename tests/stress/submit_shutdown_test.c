/* Every type of submission races with shutdown. An accepted callback runs exactly once, and a
 * rejected callback never runs. */
#include "stress/race.h"
#include "support/spy.h"

enum { PRODUCER_COUNT = 2, SUBMISSIONS_PER_PRODUCER = 256, ROUND_COUNT = 400 };
typedef enum {
    PLAIN,
    LAZY,
    END_OF_TURN,
    BATCH,
    CALL,
    SCHEDULE,
    HOOK,
    PROMISE,
    SUBMISSION_TYPE_COUNT
} submission_type;

typedef struct {
    int error, task_count;
    spy callback_spy;
} submission;

typedef struct {
    gyre_loop *loop;
    int round;
    atomic_int producer_count, progress;
    submission submissions[PRODUCER_COUNT][SUBMISSIONS_PER_PRODUCER];
} race_state;

static int do_nothing(void *, gyre_value *) {
    return 0;
}

static int submit_by_type(gyre_loop *loop, submission_type type, spy *callback_spy) {
    gyre_task batch[] = {{spy_task, callback_spy}, {spy_task, callback_spy}};
    if (type == PLAIN) return gyre_loop_submit(loop, spy_task, callback_spy);
    if (type == LAZY) return gyre_loop_submit_lazy(loop, spy_task, callback_spy);
    if (type == END_OF_TURN) return gyre_loop_submit_end_of_turn(loop, spy_task, callback_spy);
    if (type == BATCH) return gyre_loop_submit_batch(loop, batch, COUNT_OF(batch));
    if (type == HOOK) return gyre_loop_add_shutdown_hook(loop, spy_task, callback_spy);

    gyre_future *future = nullptr;
    int error = type == CALL ? gyre_loop_call(loop, do_nothing, nullptr, &future)
                : type == SCHEDULE
                    ? gyre_loop_schedule(loop, GYRE_US(50), do_nothing, nullptr, &future)
                    : gyre_future_new_failed(loop, -EIO, &future);
    if (!error) error = gyre_future_listen(future, spy_listener, callback_spy);
    gyre_future_release(future);
    return error;
}

static void run_producer(void *arg) {
    race_state *self = arg;
    submission *own_submissions = self->submissions[self->producer_count++];
    for (int i = 0; i < SUBMISSIONS_PER_PRODUCER; i++) {
        /* Odd rounds cycle through the types. Even rounds use a single type. */
        submission_type type =
            (submission_type)((self->round / 2 + self->round % 2 * i) % SUBMISSION_TYPE_COUNT);
        own_submissions[i].task_count = type == BATCH ? 2 : 1;
        own_submissions[i].error =
            submit_by_type(self->loop, type, &own_submissions[i].callback_spy);
        atomic_store_explicit(&self->progress, i, memory_order_relaxed);
        if (i % 64 == 0) sched_yield();
    }
}

static void wait_for_progress(race_state *self) {
    int target_progress = self->round % 3 ? self->round % SUBMISSIONS_PER_PRODUCER : 0;
    while (atomic_load_explicit(&self->progress, memory_order_relaxed) < target_progress)
        sched_yield();
}

static void shut_down_gracefully(void *arg) {
    wait_for_progress(arg);
    gyre_loop_shutdown(((race_state *)arg)->loop, 0, TEST_TIMEOUT, nullptr);
}

static void shut_down_with_quiet_period(void *arg) {
    wait_for_progress(arg);
    gyre_loop_shutdown(((race_state *)arg)->loop, GYRE_US(20), GYRE_US(100), nullptr);
}

static void shut_down_now(void *arg) {
    wait_for_progress(arg);
    gyre_loop_shutdown_now(((race_state *)arg)->loop);
}

static void check_submission(const submission *result) {
    if (result->error) assert_status(result->error, GYRE_ESHUTDOWN);
    assert_int_equal(result->callback_spy.calls, result->error ? 0 : result->task_count);
}

static void run_rounds(loop_fixture *fixture, race_fn first_shutdown, race_fn second_shutdown) {
    static race_state self;
    const race_fn functions[] = {run_producer, run_producer, first_shutdown, second_shutdown};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        self = (race_state){.loop = start_loop(fixture, (gyre_loop_options){}), .round = round};
        if (round % 5 < 2)
            flush_tasks(self.loop); /* In other rounds, the loop starts during the race. */
        race_run(functions, second_shutdown ? 4 : 3, &self);
        assert_ok(gyre_future_wait(gyre_loop_termination(self.loop), TEST_TIMEOUT));
        fixture->loop = nullptr;
        assert_ok(gyre_loop_free(self.loop));
        for (int producer = 0; producer < PRODUCER_COUNT; producer++)
            for (int i = 0; i < SUBMISSIONS_PER_PRODUCER; i++)
                check_submission(&self.submissions[producer][i]);
        assert_int_equal(fixture->heap.live_bytes, 0);
    }
}

/* Contract: exactly-once, termination */
static void graceful_shutdown_loses_nothing(void **state) {
    run_rounds(*state, shut_down_gracefully, nullptr);
}

/* Contract: exactly-once, shutdown-timeout */
static void a_quiet_period_that_times_out_loses_nothing(void **state) {
    run_rounds(*state, shut_down_with_quiet_period, nullptr);
}

/* Contract: exactly-once, shutdown-now */
static void immediate_shutdown_loses_nothing(void **state) {
    run_rounds(*state, shut_down_now, nullptr);
}

/* Contract: exactly-once, shutdown-request */
static void two_shutdowns_at_once_lose_nothing(void **state) {
    run_rounds(*state, shut_down_gracefully, shut_down_now);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(graceful_shutdown_loses_nothing),
        loop_test(a_quiet_period_that_times_out_loses_nothing),
        loop_test(immediate_shutdown_loses_nothing),
        loop_test(two_shutdowns_at_once_lose_nothing),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
