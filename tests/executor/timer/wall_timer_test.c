/* Changes of the clock happen only in the simulator. */
#include "support/futures.h"
#include "support/peer_socket.h"

#include <gyre/sim.h>
#include <gyre/wall_timer.h>

enum { TIMER_COUNT = 500 };

typedef struct {
    gyre_wall_timer timer;
    int64_t time;
    int status;
} test_timer;

static int64_t last_fired_time;
static bool has_fired_out_of_order;
static size_t call_count;

static void record_call(void *arg, int status) {
    test_timer *self = arg;
    has_fired_out_of_order |=
        self->time < last_fired_time || (!status && gyre_get_wall_time() < self->time);
    last_fired_time = self->time;
    self->status = status;
    call_count++;
}

static void start_timer(test_timer *self, int64_t time) {
    self->time = time;
    self->status = GYRE_EPENDING;
    assert_ok(gyre_wall_timer_start_at(&self->timer, time));
}

static void timers_fire_in_order_until_shutdown(void **state) {
    static test_timer timers[TIMER_COUNT];
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_loop(fixture, (gyre_loop_options){.caller_run = true});
    gyre_loop_run_once(loop, 0);
    uint64_t seed = 1;
    int64_t start_time = gyre_get_wall_time() - GYRE_MS(5);
    for (size_t i = 0; i < TIMER_COUNT; i++)
        gyre_wall_timer_init(&timers[i].timer, loop, record_call, &timers[i]);
    for (size_t i = 0; i < 2 * (size_t)TIMER_COUNT; i++)
        start_timer(&timers[i % TIMER_COUNT],
                    start_time + (int64_t)(next_random(&seed) % 30000000));
    for (size_t i = 0; i < TIMER_COUNT; i += 2) assert_ok(gyre_wall_timer_stop(&timers[i].timer));
    start_timer(&timers[0], start_time + GYRE_HOURS(1));
    assert_int_equal(call_count, 0);
    run_until(fixture, call_count == TIMER_COUNT / 2);
    for (size_t i = 0; i < TIMER_COUNT; i++)
        assert_status(timers[i].status, i % 2 ? 0 : GYRE_EPENDING);
    assert_true(gyre_wall_timer_is_active(&timers[0].timer));
    assert_sleeps(fixture);

    assert_ok(gyre_loop_shutdown(loop, 0, TEST_TIMEOUT, nullptr));
    run_until(fixture, gyre_loop_state(loop) == GYRE_TERMINATED);
    assert_status(timers[0].status, -ECANCELED);
    assert_false(has_fired_out_of_order);
    assert_status(gyre_wall_timer_start_at(&timers[0].timer, 0), GYRE_ESHUTDOWN);
}

static gyre_future *create_future_after(gyre_loop *loop, int64_t delay) {
    gyre_future *future = nullptr;
    GYRE_SIM_CHECK(!gyre_future_new_at_wall_time(loop, gyre_get_wall_time() + delay, &future));
    gyre_sim_sleep(GYRE_SECONDS(1));
    return future;
}

static int run_clock_changes(void *) {
    gyre_loop *loop = nullptr;
    GYRE_SIM_CHECK((gyre_get_wall_time() - GYRE_SIM_WALL_EPOCH) / GYRE_SECONDS(1) == 0);
    GYRE_SIM_CHECK(!gyre_loop_new(nullptr, &loop));

    gyre_future *future = create_future_after(loop, GYRE_HOURS(1));
    gyre_sim_step_wall_clock(GYRE_HOURS(-1));
    GYRE_SIM_CHECK(gyre_future_wait(future, GYRE_MINUTES(119)) == GYRE_EPENDING);
    GYRE_SIM_CHECK(gyre_future_wait(future, GYRE_MINUTES(1)) == 0);
    gyre_future_release(future);

    future = create_future_after(loop, GYRE_HOURS(1));
    gyre_sim_step_wall_clock(GYRE_MINUTES(59));
    GYRE_SIM_CHECK(gyre_future_wait(future, GYRE_SECONDS(58)) == GYRE_EPENDING);
    GYRE_SIM_CHECK(gyre_future_wait(future, GYRE_SECONDS(2)) == 0);
    gyre_future_release(future);

    gyre_future *monotonic = nullptr;
    GYRE_SIM_CHECK(!gyre_future_new_delayed(loop, GYRE_HOURS(1), &monotonic));
    future = create_future_after(loop, GYRE_HOURS(1));
    gyre_sim_suspend(GYRE_HOURS(8));
    GYRE_SIM_CHECK(gyre_future_wait(future, GYRE_SECONDS(1)) == 0);
    GYRE_SIM_CHECK(gyre_future_status(monotonic) == GYRE_EPENDING);
    gyre_future_release(monotonic);
    gyre_future_release(future);

    future = create_future_after(loop, GYRE_HOURS(1));
    GYRE_SIM_CHECK(!gyre_future_cancel(future));
    gyre_future_release(future);
    future = create_future_after(loop, GYRE_HOURS(1));
    gyre_loop_free(loop);
    GYRE_SIM_CHECK(get_status_and_release(future) == -ECANCELED);
    return 0;
}

static void timers_follow_steps_and_suspends(void **) {
    gyre_sim_options options = {.name = "wall clock", .seeds = 10, .faults = GYRE_OFF};
    assert_int_equal(gyre_sim_run(&options, run_clock_changes, nullptr, nullptr), 0);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(timers_fire_in_order_until_shutdown),
        cmocka_unit_test(timers_follow_steps_and_suspends),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
