/* The delay future, join, select_success and retry. */
#include "support/futures.h"
#include "support/spy.h"
#include <gyre/retry.h>
#include <gyre/sim.h>
#include <sys/wait.h>
#include <unistd.h>

enum { INPUT_COUNT = 3, MAX_ATTEMPT_COUNT = 8 };

typedef int (*combine_fn)(gyre_loop *loop, gyre_future *const *inputs, size_t count,
                          gyre_discard_fn discard, gyre_future **combined);

/* The value of input `i` is `&discards[i]`, and the discard function is spy_destructor. */
typedef struct {
    loop_fixture *fixture;
    gyre_promise *promises[INPUT_COUNT];
    gyre_future *inputs[INPUT_COUNT], *combined;
    spy discards[INPUT_COUNT];
} combination;

static void create_inputs(combination *self, loop_fixture *fixture) {
    *self = (combination){.fixture = fixture};
    if (!fixture->loop) start_manual_loop(fixture, (gyre_loop_options){});
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        self->promises[i] = new_promise(fixture->loop);
        self->inputs[i] = gyre_promise_future(self->promises[i]);
    }
}

static void start_combination(combination *self, loop_fixture *fixture, combine_fn combine) {
    create_inputs(self, fixture);
    assert_ok(combine(fixture->loop, self->inputs, INPUT_COUNT, spy_destructor, &self->combined));
}

static void complete_input(combination *self, size_t index, int status) {
    assert_ok(status
                  ? gyre_promise_fail(self->promises[index], status)
                  : gyre_promise_succeed(self->promises[index], &self->discards[index], nullptr));
    advance_clock(self->fixture, 0);
}

/* `expected_discards` has one digit for each input: the number of calls of the discard function. */
static void end_combination(combination *self, int expected_status, const char *expected_discards) {
    advance_clock(self->fixture, 0);
    assert_status(get_status_and_release(self->combined), expected_status);
    for (size_t i = 0; i < INPUT_COUNT; i++) {
        assert_int_not_equal(gyre_future_status(self->inputs[i]), GYRE_EPENDING);
        assert_int_equal(self->discards[i].calls, expected_discards[i] - '0');
        gyre_promise_release(self->promises[i]);
    }
}

static void a_delayed_future_succeeds_after_its_delay(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    gyre_future *future = nullptr;
    assert_ok(gyre_future_new_delayed(loop, GYRE_SECONDS(1), &future));
    advance_clock(*state, GYRE_SECONDS(1) - 1);
    assert_status(gyre_future_status(future), GYRE_EPENDING);
    advance_clock(*state, 1);
    assert_ok(get_status_and_release(future));
}

static void join_succeeds_when_every_input_has_succeeded(void **state) {
    combination join;
    start_combination(&join, *state, gyre_future_join);
    for (size_t i = INPUT_COUNT; i--;) {
        assert_status(gyre_future_status(join.combined), GYRE_EPENDING);
        complete_input(&join, i, 0);
    }
    end_combination(&join, 0, "000");
    assert_ok(gyre_future_join(join.fixture->loop, nullptr, 0, nullptr, &join.combined));
    assert_ok(get_status_and_release(join.combined));
}

static void record_input_status(void *arg, gyre_future *) {
    combination *self = arg;
    self->discards[0].status = gyre_future_status(self->inputs[0]);
}

static void join_fails_fast_and_cancels_or_discards_the_other_inputs(void **state) {
    combination join;
    start_combination(&join, *state, gyre_future_join);
    assert_ok(gyre_future_listen(join.combined, record_input_status, &join));
    complete_input(&join, 1, 0);
    complete_input(&join, 2, -EIO);
    assert_status(join.discards[0].status, -ECANCELED);
    end_combination(&join, -EIO, "010");
}

static void select_success_ignores_failures_and_cancels_the_other_inputs(void **state) {
    combination select;
    start_combination(&select, *state, gyre_future_select_success);
    complete_input(&select, 0, -EIO);
    complete_input(&select, 2, 0);
    assert_ptr_equal(gyre_future_value(select.combined), &select.discards[2]);
    assert_status(gyre_future_status(select.inputs[1]), -ECANCELED);
    end_combination(&select, 0, "000");
}

static void select_success_fails_with_the_error_of_the_first_input(void **state) {
    combination select;
    start_combination(&select, *state, gyre_future_select_success);
    complete_input(&select, 1, -EIO);
    complete_input(&select, 0, -EPIPE);
    complete_input(&select, 2, -EIO);
    end_combination(&select, -EPIPE, "000");
}

static void select_success_discards_simultaneous_and_late_successes(void **state) {
    combination select;
    start_combination(&select, *state, gyre_future_select_success);
    assert_ok(gyre_promise_set_uncancellable(select.promises[2]));
    assert_ok(gyre_promise_succeed(select.promises[1], &select.discards[1], nullptr));
    complete_input(&select, 0, 0);
    assert_ptr_equal(gyre_future_value(select.combined), &select.discards[1]);
    complete_input(&select, 2, 0);
    end_combination(&select, 0, "101");
}

static void cancelling_a_combined_future_cancels_or_discards_every_input(void **state) {
    const combine_fn functions[] = {gyre_future_join, gyre_future_select_success};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        combination self;
        start_combination(&self, *state, functions[i]);
        assert_ok(gyre_promise_succeed(self.promises[1], &self.discards[1], nullptr));
        assert_ok(gyre_future_cancel(self.combined));
        end_combination(&self, -ECANCELED, "010");
    }
}

static void a_refused_combination_does_not_affect_its_inputs(void **state) {
    loop_fixture *fixture = *state;
    combination self;
    create_inputs(&self, fixture);
    gyre_future *inputs[] = {self.inputs[0], nullptr};
    assert_status(gyre_future_join(fixture->loop, inputs, 2, nullptr, &self.combined), -EINVAL);
    assert_status(gyre_future_select_success(fixture->loop, inputs, 0, nullptr, &self.combined),
                  -EINVAL);
    for (long index = 1;; index++) {
        fixture->heap.fail_in = index;
        int error = gyre_future_select_success(fixture->loop, self.inputs, INPUT_COUNT,
                                               spy_destructor, &self.combined);
        if (!error) break;
        assert_status(error, -ENOMEM);
        advance_clock(fixture, 0);
        assert_status(gyre_future_status(self.inputs[0]), GYRE_EPENDING);
    }
    /* A success that cannot be forwarded is discarded. */
    fixture->heap.fail_in = 1;
    complete_input(&self, 0, 0);
    end_combination(&self, -ENOMEM, "100");
}

/* The attempts of a retry, which the test completes. */
typedef struct {
    loop_fixture *fixture;
    gyre_loop *attempt_loop;
    int start_error; /* if set, no attempt starts */
    size_t count;
    gyre_promise *attempts[MAX_ATTEMPT_COUNT];
    gyre_future *future;
    spy discard;
} retry_test;

static int start_attempt(void *arg, gyre_future **attempt) {
    retry_test *self = arg;
    gyre_promise **promise = &self->attempts[self->count++];
    int error = self->start_error ?: gyre_promise_new(self->attempt_loop, promise);
    if (!error) *attempt = gyre_future_retain(gyre_promise_future(*promise));
    return error;
}

static void start_retry(retry_test *self, loop_fixture *fixture, int64_t timeout,
                        gyre_retry_options options) {
    if (!fixture->loop) start_manual_loop(fixture, (gyre_loop_options){});
    *self = (retry_test){.fixture = fixture, .attempt_loop = fixture->loop};
    options.jitter_percent = GYRE_OFF;
    assert_ok(gyre_future_retry(fixture->loop, start_attempt, self, spy_destructor, timeout,
                                &options, &self->future));
    assert_int_equal(self->count, 0);
}

static void complete_attempt(retry_test *self, int status) {
    advance_clock(self->fixture, 0);
    gyre_promise *attempt = self->attempts[self->count - 1];
    assert_ok(status ? gyre_promise_fail(attempt, status)
                     : gyre_promise_succeed(attempt, &self->discard, nullptr));
    advance_clock(self->fixture, 0);
}

static void expect_attempt_after(retry_test *self, int64_t delay) {
    size_t count = self->count;
    advance_clock(self->fixture, delay - 1);
    assert_int_equal(self->count, count);
    advance_clock(self->fixture, 1);
    assert_int_equal(self->count, count + 1);
}

static void end_retry(retry_test *self, int expected_status, size_t expected_count) {
    assert_status(get_status_and_release(self->future), expected_status);
    if (self->fixture->loop) advance_clock(self->fixture, GYRE_HOURS(1));
    assert_int_equal(self->count, expected_count);
    for (size_t i = 0; i < self->count; i++) {
        if (!self->attempts[i]) continue;
        assert_int_not_equal(gyre_future_status(gyre_promise_future(self->attempts[i])),
                             GYRE_EPENDING);
        gyre_promise_release(self->attempts[i]);
    }
}

static void retry_doubles_its_delay_up_to_the_limit_until_an_attempt_succeeds(void **state) {
    retry_test retry;
    start_retry(&retry, *state, GYRE_FOREVER, (gyre_retry_options){.max_delay = GYRE_MS(300)});
    const int64_t delays[] = {GYRE_MS(100), GYRE_MS(200), GYRE_MS(300), GYRE_MS(300)};
    for (size_t i = 0; i < COUNT_OF(delays); i++) {
        complete_attempt(&retry, -ECONNREFUSED);
        expect_attempt_after(&retry, delays[i]);
    }
    complete_attempt(&retry, 0);
    assert_ptr_equal(gyre_future_value(retry.future), &retry.discard);
    end_retry(&retry, 0, 5);
    assert_not_called(retry.discard);
}

static void retry_counts_a_refused_start_and_fails_with_the_last_error(void **state) {
    retry_test retry;
    start_retry(&retry, *state, GYRE_FOREVER, (gyre_retry_options){.max_attempts = 3});
    complete_attempt(&retry, -ECONNREFUSED);
    retry.start_error = -EMFILE;
    expect_attempt_after(&retry, GYRE_MS(100));
    retry.start_error = 0;
    expect_attempt_after(&retry, GYRE_MS(200));
    complete_attempt(&retry, -EPIPE);
    end_retry(&retry, -EPIPE, 3);
}

static bool is_refusal(int error) {
    return error == -ECONNREFUSED;
}

static void retry_ends_at_an_error_that_is_not_retryable(void **state) {
    retry_test retry;
    start_retry(&retry, *state, GYRE_FOREVER, (gyre_retry_options){.is_retryable = is_refusal});
    complete_attempt(&retry, -ECONNREFUSED);
    expect_attempt_after(&retry, GYRE_MS(100));
    complete_attempt(&retry, -EIO);
    end_retry(&retry, -EIO, 2);
    start_retry(&retry, *state, GYRE_FOREVER, (gyre_retry_options){});
    complete_attempt(&retry, -ECANCELED);
    end_retry(&retry, -ECANCELED, 1);
}

static void a_cancel_or_timeout_ends_a_retry_in_each_phase(void **state) {
    enum { IN_ATTEMPT, IN_UNCANCELLABLE_ATTEMPT, IN_DELAY, PHASE_COUNT };
    for (int i = 0; i < 2 * PHASE_COUNT; i++) {
        int phase = i / 2, expected = i % 2 ? -ETIMEDOUT : -ECANCELED;
        retry_test retry;
        start_retry(&retry, *state, GYRE_MS(50), (gyre_retry_options){});
        advance_clock(*state, 0);
        if (phase == IN_DELAY) complete_attempt(&retry, -EIO);
        if (phase == IN_UNCANCELLABLE_ATTEMPT)
            assert_ok(gyre_promise_set_uncancellable(retry.attempts[0]));
        if (expected == -ECANCELED) assert_ok(gyre_future_cancel(retry.future));
        advance_clock(*state, GYRE_MS(50));
        if (phase == IN_UNCANCELLABLE_ATTEMPT) complete_attempt(&retry, 0);
        end_retry(&retry, expected, 1);
        assert_int_equal(retry.discard.calls, phase == IN_UNCANCELLABLE_ATTEMPT);
    }
    retry_test retry;
    start_retry(&retry, *state, GYRE_FOREVER, (gyre_retry_options){});
    assert_ok(gyre_future_cancel(retry.future));
    end_retry(&retry, -ECANCELED, 0);
}

static void cancel_future(void *future, int) {
    assert_ok(gyre_future_cancel(future));
}

static void a_cancel_in_the_turn_of_the_backoff_timer_prevents_the_attempt(void **state) {
    retry_test retry;
    start_retry(&retry, *state, GYRE_FOREVER, (gyre_retry_options){});
    complete_attempt(&retry, -EIO);
    gyre_timer timer;
    gyre_timer_init(&timer, retry.fixture->loop, cancel_future, retry.future);
    assert_ok(gyre_timer_start(&timer, GYRE_MS(99)));
    advance_clock(*state, GYRE_MS(100));
    end_retry(&retry, -ECANCELED, 1);
}

static int start_attempt_with_timeout(void *arg, gyre_future **attempt) {
    return gyre_future_retry(gyre_loop_current(), start_attempt, arg, spy_destructor,
                             GYRE_SECONDS(1), &(gyre_retry_options){.max_attempts = 1}, attempt);
}

static void a_nested_retry_limits_each_attempt_and_discards_a_late_success(void **state) {
    gyre_loop *loop = start_manual_loop(*state, (gyre_loop_options){});
    retry_test retry = {.fixture = *state, .attempt_loop = loop};
    assert_ok(gyre_future_retry(loop, start_attempt_with_timeout, &retry, spy_destructor,
                                GYRE_FOREVER, &(gyre_retry_options){.jitter_percent = GYRE_OFF},
                                &retry.future));
    advance_clock(*state, 0);
    assert_ok(gyre_promise_set_uncancellable(retry.attempts[0]));
    advance_clock(*state, GYRE_SECONDS(1));
    complete_attempt(&retry, 0);
    assert_int_equal(retry.discard.calls, 1);
    expect_attempt_after(&retry, GYRE_MS(100));
    complete_attempt(&retry, 0);
    end_retry(&retry, 0, 2);
    assert_int_equal(retry.discard.calls, 1);
}

static void a_shutdown_ends_a_retry_whose_attempt_belongs_to_another_loop(void **state) {
    loop_fixture *fixture = *state;
    retry_test retry;
    start_retry(&retry, fixture, GYRE_FOREVER, (gyre_retry_options){});
    assert_ok(gyre_loop_new(nullptr, &retry.attempt_loop));
    advance_clock(fixture, 0);
    assert_ok(gyre_promise_set_uncancellable(retry.attempts[0]));
    assert_ok(gyre_loop_free(fixture->loop));
    fixture->loop = nullptr;
    assert_ok(gyre_promise_succeed(retry.attempts[0], &retry.discard, nullptr));
    wait_until(retry.discard.calls == 1);
    assert_ptr_equal(retry.discard.loop, retry.attempt_loop);
    end_retry(&retry, -ECANCELED, 1);
    assert_ok(gyre_loop_free(retry.attempt_loop));
}

static void retry_rejects_bad_options(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    gyre_future *future = nullptr;
    assert_status(gyre_future_retry(loop, start_attempt, nullptr, nullptr, GYRE_FOREVER,
                                    &(gyre_retry_options){.jitter_percent = 101}, &future),
                  -EINVAL);
    assert_true(log_contains(&fixture->log, "jitter_percent is 101"));
    assert_status(gyre_future_retry(loop, start_attempt, nullptr, nullptr, 0, nullptr, &future),
                  -EINVAL);
    assert_true(log_contains(&fixture->log, "timeout is 0"));
}

static void a_delay_stays_in_its_range_without_overflow(void **) {
    gyre_retry_options options = {.max_attempts = GYRE_OFF};
    int64_t min_delay = INT64_MAX, max_delay = 0;
    for (int i = 0; i < 1000; i++) {
        int64_t delay = gyre_retry_compute_delay(-EIO, INT64_MAX - 1, &options);
        min_delay = delay < min_delay ? delay : min_delay;
        max_delay = delay > max_delay ? delay : max_delay;
    }
    assert_in_range(min_delay, GYRE_SECONDS(5), GYRE_SECONDS(5.5));
    assert_in_range(max_delay, GYRE_SECONDS(9.5), GYRE_SECONDS(10));
    options.max_delay = GYRE_FOREVER;
    assert_in_range(gyre_retry_compute_delay(-EIO, 100, &options), INT64_MAX / 2, INT64_MAX);
    options = (gyre_retry_options){.initial_delay = GYRE_MINUTES(1), .jitter_percent = GYRE_OFF};
    assert_int_equal(gyre_retry_compute_delay(-EIO, 4, &options), GYRE_MINUTES(1));
    assert_int_equal(gyre_retry_compute_delay(-EIO, 5, &options), -EIO);
}

static int draw_delay(void *delay) {
    gyre_retry_options options = {.initial_delay = GYRE_HOURS(1000)};
    *(int64_t *)delay = gyre_retry_compute_delay(-EIO, 1, &options);
    return 0;
}

static void jitter_depends_only_on_the_seed_in_a_simulation(void **) {
    int64_t delays[3];
    for (size_t i = 0; i < COUNT_OF(delays); i++)
        assert_ok(gyre_sim_run(&(gyre_sim_options){.first_seed = 1 + i / 2}, draw_delay, &delays[i],
                               nullptr));
    assert_int_equal(delays[0], delays[1]);
    assert_int_not_equal(delays[0], delays[2]);
}

static void jitter_differs_between_a_parent_and_its_forked_child(void **) {
    int fds[2];
    int64_t delay = 0, child_delay = 0;
    assert_ok(pipe(fds));
    draw_delay(&delay); /* Initializes any state that the child would inherit. */
    pid_t child = fork();
    draw_delay(&delay);
    if (!child) _exit(write(fds[1], &delay, sizeof delay) != sizeof delay);
    close(fds[1]);
    assert_int_equal(read(fds[0], &child_delay, sizeof child_delay), sizeof child_delay);
    assert_int_equal(waitpid(child, nullptr, 0), child);
    close(fds[0]);
    assert_int_not_equal(delay, child_delay);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(a_delayed_future_succeeds_after_its_delay),
        loop_test(join_succeeds_when_every_input_has_succeeded),
        loop_test(join_fails_fast_and_cancels_or_discards_the_other_inputs),
        loop_test(select_success_ignores_failures_and_cancels_the_other_inputs),
        loop_test(select_success_fails_with_the_error_of_the_first_input),
        loop_test(select_success_discards_simultaneous_and_late_successes),
        loop_test(cancelling_a_combined_future_cancels_or_discards_every_input),
        loop_test(a_refused_combination_does_not_affect_its_inputs),
        loop_test(retry_doubles_its_delay_up_to_the_limit_until_an_attempt_succeeds),
        loop_test(retry_counts_a_refused_start_and_fails_with_the_last_error),
        loop_test(retry_ends_at_an_error_that_is_not_retryable),
        loop_test(a_cancel_or_timeout_ends_a_retry_in_each_phase),
        loop_test(a_cancel_in_the_turn_of_the_backoff_timer_prevents_the_attempt),
        loop_test(a_nested_retry_limits_each_attempt_and_discards_a_late_success),
        loop_test(a_shutdown_ends_a_retry_whose_attempt_belongs_to_another_loop),
        loop_test(retry_rejects_bad_options),
        cmocka_unit_test(a_delay_stays_in_its_range_without_overflow),
        cmocka_unit_test(jitter_depends_only_on_the_seed_in_a_simulation),
        cmocka_unit_test(jitter_differs_between_a_parent_and_its_forked_child),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
