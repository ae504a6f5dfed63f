/* Submits tasks at every stage of a loop's transition to sleep, to detect a lost wake-up. */
#include "support/spy.h"
#include <semaphore.h>
#include <time.h>

enum { ROUND_TRIP_COUNT = 100000 };

static sem_t task_semaphore;

static void post_semaphore(void *, int) {
    sem_post(&task_semaphore);
}

static void wait_for_task() {
    /* Spinning first lets the next task arrive while the loop is still awake. */
    for (int64_t spin_deadline = gyre_now() + GYRE_US(20); gyre_now() < spin_deadline;)
        if (sem_trywait(&task_semaphore) == 0) return;
    /* Shorter than the 60 s timer, whose expiry would hide a lost wake-up. */
    assert_ok(sem_timedwait(&task_semaphore, &(struct timespec){.tv_sec = time(nullptr) + 30}));
}

static void make_round_trips(gyre_loop *loop, int round_trip_count, uint64_t max_delay) {
    static spy timer;
    uint64_t seed = 1;
    assert_ok(sem_init(&task_semaphore, 0, 0));
    assert_ok(gyre_loop_schedule(loop, GYRE_SECONDS(60), spy_call, &timer, nullptr));
    for (int i = 0; i < round_trip_count; i++) {
        int64_t submit_time = gyre_now() + (int64_t)(next_random(&seed) % max_delay);
        while (gyre_now() < submit_time) continue;
        assert_ok(gyre_loop_submit(loop, post_semaphore, nullptr));
        wait_for_task();
    }
    assert_int_equal(get_loop_stats(loop).rebuilds, 0);
}

/* Contract: no-lost-wakeup */
static void no_round_trip_stalls(void **state) {
    loop_fixture *fixture = *state;
    make_round_trips(start_loop(fixture, (gyre_loop_options){}), TSAN_SCALED(ROUND_TRIP_COUNT),
                     50000);
}

/* Contract: no-lost-wakeup. The tasks arrive closer to the start of the wait. */
static void no_round_trip_stalls_without_the_spin(void **state) {
    loop_fixture *fixture = *state;
    make_round_trips(
        start_loop(fixture, (gyre_loop_options){.strategy = {.decide = gyre_select_no_spin}}),
        ROUND_TRIP_COUNT / 5, 500);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(no_round_trip_stalls),
        loop_test(no_round_trip_stalls_without_the_spin),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
