/* Threads that create and release a loop's futures while the loop trims its cache or terminates. */
#include "stress/race.h"
#include "support/futures.h"

enum { BURST_SIZE = 300, BURST_COUNT = 3, ROUND_COUNT = 300 };

typedef struct {
    loop_fixture *fixture;
    gyre_loop *loop;
    atomic_int wrong_value_count;
} race_state;

static int return_argument(void *arg, gyre_value *result) {
    result->pointer = arg;
    return 0;
}

/* If two futures shared memory, one would return the value of the other. */
static void create_and_release_futures(void *arg) {
    race_state *self = arg;
    gyre_future *futures[BURST_SIZE];
    for (int burst = 0; burst < BURST_COUNT; burst++) {
        size_t created_count = 0;
        for (; created_count < BURST_SIZE; created_count++)
            if (gyre_loop_call(self->loop, return_argument, nullptr, nullptr) ||
                gyre_loop_call(self->loop, return_argument, &futures[created_count],
                               &futures[created_count]))
                break;
        for (size_t i = 0; i < created_count; i++) {
            if (gyre_future_wait(futures[i], TEST_TIMEOUT) == 0)
                self->wrong_value_count += gyre_future_value(futures[i]) != &futures[i];
            gyre_future_release(futures[i]);
        }
        self->fixture->clock.now += GYRE_MS(700); /* Makes a cache trim due. */
    }
}

static void shut_down_loop(void *arg) {
    race_state *self = arg;
    create_and_release_futures(self);
    gyre_loop_shutdown_now(self->loop);
}

/* The fixture's teardown detects futures that were leaked in the cache. */
static void no_future_is_allocated_twice_or_leaked(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop_options options = get_fixture_options(
        fixture, (gyre_loop_options){.clock = get_clock_interface(&fixture->clock)});
    const race_fn race_functions[] = {create_and_release_futures, create_and_release_futures,
                                      shut_down_loop};
    for (int round = 0; race_should_continue(round, ROUND_COUNT); round++) {
        race_state self = {.fixture = fixture};
        assert_ok(gyre_loop_new(&options, &self.loop));
        race_run(race_functions, COUNT_OF(race_functions), &self);
        assert_ok(gyre_loop_free(self.loop));
        assert_int_equal(self.wrong_value_count, 0);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(no_future_is_allocated_twice_or_leaked),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
