/* Combinators whose inputs complete on different loops while the result is cancelled. */
#include "stress/race.h"
#include "support/futures.h"
#include "support/spy.h"

enum { INPUT_COUNT = 2, ROUND_COUNT = 2000 };
typedef enum { ALL, ANY, THEN, TIMEOUT, COMBINATOR_COUNT } combinator_type;

typedef struct {
    gyre_promise *inputs[INPUT_COUNT];
    spy values[INPUT_COUNT], listener;
    gyre_future *combined;
    atomic_int next_input_index;
    int cancel_result;
} race_state;

static void complete_input(void *arg) {
    race_state *self = arg;
    int i = self->next_input_index++;
    gyre_promise_succeed(self->inputs[i], &self->values[i], spy_destructor);
    gyre_promise_release(self->inputs[i]);
}

static void cancel_result_future(void *arg) {
    ((race_state *)arg)->cancel_result = gyre_future_cancel(((race_state *)arg)->combined);
}

static void follow_source(void *, gyre_future *source, gyre_promise *next) {
    gyre_promise_follow(next, source);
}

static int create_combinator(combinator_type type, gyre_loop *loop, gyre_future **inputs,
                             gyre_future **combined) {
    if (type == ALL) return gyre_future_all(loop, inputs, INPUT_COUNT, combined);
    if (type == ANY) return gyre_future_any(loop, inputs, INPUT_COUNT, combined);
    if (type == THEN) return gyre_future_then(inputs[0], follow_source, nullptr, combined);
    return gyre_future_timeout(inputs[0], GYRE_US(100), combined);
}

/* Contract: combinators */
static void the_result_completes_once_and_every_value_is_destroyed_once(void **state) {
    gyre_group *group = nullptr;
    gyre_loop_options options = get_fixture_options(*state, (gyre_loop_options){});
    assert_ok(
        gyre_group_new(&(gyre_group_options){.loops = INPUT_COUNT + 1, .loop = &options}, &group));
    const race_fn functions[] = {complete_input, complete_input, cancel_result_future};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state self = {};
        combinator_type type = (combinator_type)(round % COMBINATOR_COUNT);
        gyre_future *inputs[INPUT_COUNT];
        for (size_t i = 0; i < INPUT_COUNT; i++) {
            self.inputs[i] = new_promise(gyre_group_next(group));
            inputs[i] = gyre_promise_future(self.inputs[i]);
        }
        assert_ok(create_combinator(type, gyre_group_next(group), inputs, &self.combined));
        assert_ok(gyre_future_listen(self.combined, spy_listener, &self.listener));
        race_run(functions, COUNT_OF(functions), &self);

        int status = get_status_and_release(self.combined);
        assert_int_equal(status == -ECANCELED, self.cancel_result == 0);
        assert_true(!status || status == -ECANCELED || (type == TIMEOUT && status == -ETIMEDOUT));
        wait_until(self.listener.calls && self.values[0].calls && self.values[1].calls);
        assert_called_once(self.listener, status);
        for (size_t i = 0; i < INPUT_COUNT; i++) assert_called_once(self.values[i], 0);
    }
    assert_ok(gyre_group_free(group));
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(the_result_completes_once_and_every_value_is_destroyed_once),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
