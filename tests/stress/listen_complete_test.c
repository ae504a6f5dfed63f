/* Threads concurrently add and remove listeners, wait for a future, and complete it. */
#include "stress/race.h"
#include "support/futures.h"
#include "support/spy.h"

enum { LISTENER_COUNT = 100, ROUND_COUNT = 1000 };

typedef struct {
    gyre_promise *promise;
    gyre_future *future;
    spy listeners[LISTENER_COUNT], value;
    bool was_removed[LISTENER_COUNT];
    int succeed_result, fail_result, cancel_result, wait_result;
} race_state;

static race_state *reset_race_state(gyre_loop *loop) {
    static race_state self;
    self = (race_state){.promise = new_promise(loop)};
    self.future = gyre_promise_future(self.promise);
    return &self;
}

static void add_listeners(void *arg) {
    race_state *self = arg;
    for (size_t i = 0; i < LISTENER_COUNT; i++)
        gyre_future_listen(self->future, spy_listener, &self->listeners[i]);
}

static void remove_listeners(void *arg) {
    race_state *self = arg;
    for (size_t i = 0; i < LISTENER_COUNT; i += 2)
        self->was_removed[i] =
            !gyre_future_unlisten(self->future, spy_listener, &self->listeners[i]);
}

static void succeed_promise(void *arg) {
    race_state *self = arg;
    self->succeed_result = gyre_promise_succeed(self->promise, &self->value, spy_destructor);
}

static void fail_promise(void *arg) {
    ((race_state *)arg)->fail_result = gyre_promise_fail(((race_state *)arg)->promise, -EIO);
}

static void cancel_future(void *arg) {
    ((race_state *)arg)->cancel_result = gyre_future_cancel(((race_state *)arg)->future);
}

static void wait_for_completion(void *arg) {
    ((race_state *)arg)->wait_result = gyre_future_wait(((race_state *)arg)->future, GYRE_FOREVER);
}

static void shut_down_loop(void *arg) {
    gyre_loop_shutdown_now(gyre_future_loop(((race_state *)arg)->future));
}

static void assert_called_in_order(const race_state *self) {
    long previous_order = -1;
    for (size_t i = 0; i < LISTENER_COUNT; i++) {
        assert_int_equal(self->listeners[i].calls, !self->was_removed[i]);
        if (self->was_removed[i]) continue;
        assert_true(self->listeners[i].order > previous_order);
        previous_order = self->listeners[i].order;
    }
}

/* Contract: listeners */
static void listeners_run_once_in_order_on_the_loop_unless_their_removal_succeeded(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    const race_fn functions[] = {add_listeners, succeed_promise, remove_listeners};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state *self = reset_race_state(loop);
        race_run(functions, round % 2 ? 3 : 2, self);
        wait_until(self->listeners[LISTENER_COUNT - 1].calls);
        gyre_promise_release(self->promise);
        wait_until(self->value.calls);
        assert_called_in_order(self);
        for (size_t i = 0; i < LISTENER_COUNT; i++)
            if (!self->was_removed[i]) assert_ptr_equal(self->listeners[i].loop, loop);
    }
}

/* Contract: listeners */
static void termination_loses_no_listener(void **state) {
    loop_fixture *fixture = *state;
    const race_fn functions[] = {add_listeners, succeed_promise, shut_down_loop};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state *self = reset_race_state(start_loop(fixture, (gyre_loop_options){}));
        race_run(functions, COUNT_OF(functions), self);
        assert_ok(gyre_loop_free(fixture->loop));
        fixture->loop = nullptr;
        gyre_promise_release(self->promise);
        assert_called_in_order(self);
    }
}

/* Contract: promise-once, future-wait */
static void exactly_one_completion_wins_and_the_waiter_sees_it(void **state) {
    gyre_loop *loop = start_loop(*state, (gyre_loop_options){});
    const race_fn functions[] = {succeed_promise, fail_promise, cancel_future, wait_for_completion};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state *self = reset_race_state(loop);
        race_run(functions, COUNT_OF(functions), self);
        gyre_promise_release(self->promise);
        assert_int_equal(!self->succeed_result + !self->fail_result + !self->cancel_result, 1);
        assert_status(self->wait_result, !self->succeed_result ? 0
                                         : !self->fail_result  ? -EIO
                                                               : -ECANCELED);
        assert_called_once(self->value, 0);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(listeners_run_once_in_order_on_the_loop_unless_their_removal_succeeded),
        loop_test(termination_loses_no_listener),
        loop_test(exactly_one_completion_wins_and_the_waiter_sees_it),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
