/* Combinators and scheduled calls that are created, completed and cancelled while their loop shuts
 * down. */
#include "stress/race.h"
#include "support/futures.h"
#include "support/spy.h"

enum { INPUT_COUNT = 16, ROUND_COUNT = 1000 };
enum { ALL, ANY, THEN, TIMEOUT, SCHEDULED, RESULT_COUNT };

typedef struct {
    gyre_loop *loops[2];
    gyre_promise *promises[INPUT_COUNT];
    spy values[INPUT_COUNT], input_listeners[INPUT_COUNT], listeners[RESULT_COUNT], work;
    gyre_future *results[RESULT_COUNT]; /* null if the creation failed */
    bool should_cancel;
} race_state;

static void follow_source(void *, gyre_future *source, gyre_promise *next) {
    gyre_promise_follow(next, source);
}

static void create_combinators(void *arg) {
    race_state *self = arg;
    gyre_future *inputs[INPUT_COUNT];
    for (size_t i = 0; i < INPUT_COUNT; i++) inputs[i] = gyre_promise_future(self->promises[i]);
    gyre_future_all(self->loops[1], inputs, INPUT_COUNT, &self->results[ALL]);
    gyre_future_any(self->loops[1], inputs, INPUT_COUNT, &self->results[ANY]);
    gyre_future_then(inputs[0], follow_source, nullptr, &self->results[THEN]);
    gyre_future_timeout(inputs[0], GYRE_US(10), &self->results[TIMEOUT]);
    gyre_loop_schedule(self->loops[0], GYRE_US(10), spy_call, &self->work,
                       &self->results[SCHEDULED]);
    for (size_t i = 0; i < RESULT_COUNT; i++) {
        if (!self->results[i]) continue;
        gyre_future_listen(self->results[i], spy_listener, &self->listeners[i]);
        if (self->should_cancel) gyre_future_cancel(self->results[i]);
    }
}

static void complete_inputs(void *arg) {
    race_state *self = arg;
    for (size_t i = 0; i < INPUT_COUNT; i++)
        gyre_promise_succeed(self->promises[i], &self->values[i], spy_destructor);
}

static void shut_down_first_loop(void *arg) {
    gyre_loop_shutdown_now(((race_state *)arg)->loops[0]);
}

static void check_results(race_state *self) {
    for (size_t i = 0; i < RESULT_COUNT; i++) {
        if (!self->results[i]) continue;
        int status = wait_and_release(self->results[i]);
        wait_until(self->listeners[i].calls);
        assert_called_once(self->listeners[i], status);
        if (i == SCHEDULED) assert_int_equal(self->work.calls, status == 0);
        if (i <= THEN && !self->should_cancel) assert_ok(status);
        if (i != ALL || status) continue;
        for (size_t j = 0; j < INPUT_COUNT; j++) assert_called_once(self->input_listeners[j], 0);
    }
}

/* Contract: timer-cancel, listeners, combinators */
static void every_result_completes_once_and_nothing_leaks(void **state) {
    gyre_loop *persistent_loop = start_loop(*state, (gyre_loop_options){});
    gyre_loop_options options = get_fixture_options(*state, (gyre_loop_options){});
    const race_fn functions[] = {create_combinators, complete_inputs, shut_down_first_loop};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state self = {.loops[1] = persistent_loop, .should_cancel = round % 2};
        assert_ok(gyre_loop_new(&options, &self.loops[0]));
        for (size_t i = 0; i < INPUT_COUNT; i++) {
            self.promises[i] = new_promise(self.loops[i % 2]);
            assert_ok(gyre_future_listen(gyre_promise_future(self.promises[i]), spy_listener,
                                         &self.input_listeners[i]));
        }
        race_run(functions, COUNT_OF(functions), &self);
        check_results(&self);
        assert_ok(gyre_loop_free(self.loops[0]));
        for (size_t i = 0; i < INPUT_COUNT; i++) gyre_promise_release(self.promises[i]);
        for (size_t i = 0; i < INPUT_COUNT; i++) wait_until(self.values[i].calls == 1);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(every_result_completes_once_and_nothing_leaks),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
