/* Compares embedded timers with a reference model that scans an array. The timer callbacks also
 * start and stop timers. */
#include "support/test.h"

enum { TIMER_COUNT = 48, STEP_COUNT = 3000, SEED_COUNT = 20 };

typedef struct {
    gyre_timer timer;
    enum { IDLE, WAITING, DUE, RUNNING } state;
    int64_t deadline, fixed_rate_period, fixed_delay;
    long sequence_number;
} timer_model;

static timer_model models[TIMER_COUNT];
static fake_clock *model_clock;
static uint64_t seed;
static long next_sequence_number, fire_count;

/* Half of the durations are whole milliseconds, so that deadlines are often equal. */
static int64_t get_random_duration() {
    uint64_t is_coarse = next_random(&seed) % 2, value = next_random(&seed);
    return (int64_t)(is_coarse ? value % 8 * 1000000 : value % 8000000);
}

static void set_expected_deadline(timer_model *timer, int64_t deadline) {
    timer->state = WAITING;
    timer->deadline = deadline;
    timer->sequence_number = next_sequence_number++;
}

static void change_random_timer() {
    timer_model *timer = &models[next_random(&seed) % TIMER_COUNT];
    int64_t now = model_clock->now, delay = get_random_duration() - GYRE_MS(1),
            period = get_random_duration() + GYRE_MS(2);
    assert_int_equal(gyre_timer_is_active(&timer->timer), timer->state != IDLE);
    timer->fixed_rate_period = timer->fixed_delay = 0;
    set_expected_deadline(timer, delay > 0 ? now + delay : now);
    switch (next_random(&seed) % 6) {
    case 0:
        assert_ok(gyre_timer_start(&timer->timer, delay));
        break;
    case 1:
        timer->deadline = now + delay;
        assert_ok(gyre_timer_start_at(&timer->timer, timer->deadline));
        break;
    case 2:
        timer->fixed_rate_period = period;
        assert_ok(gyre_timer_start_fixed_rate(&timer->timer, delay, period));
        break;
    case 3:
        timer->fixed_delay = period;
        assert_ok(gyre_timer_start_fixed_delay(&timer->timer, delay, period));
        break;
    default:
        timer->state = IDLE;
        assert_ok(gyre_timer_stop(&timer->timer));
    }
}

static timer_model *find_first_due_timer() {
    timer_model *first = nullptr;
    for (timer_model *timer = models; timer < models + TIMER_COUNT; timer++)
        if (timer->state == DUE && (!first || timer->deadline < first->deadline ||
                                    (timer->deadline == first->deadline &&
                                     timer->sequence_number < first->sequence_number)))
            first = timer;
    return first;
}

/* A timer that is started during an expiry fires after all timers of that expiry. */
static timer_model *find_next_timer_to_fire() {
    if (!find_first_due_timer())
        for (timer_model *timer = models; timer < models + TIMER_COUNT; timer++)
            if (timer->state == WAITING && timer->deadline <= model_clock->now) timer->state = DUE;
    return find_first_due_timer();
}

static void on_timer(void *arg, int status) {
    timer_model *timer = arg;
    if (status) return;
    fire_count++;
    assert_ptr_equal(timer, find_next_timer_to_fire());
    timer->state = timer->fixed_rate_period || timer->fixed_delay ? RUNNING : IDLE;
    if (next_random(&seed) % 3 == 0) change_random_timer();
    if (timer->state == RUNNING)
        set_expected_deadline(timer, timer->fixed_rate_period
                                         ? timer->deadline + timer->fixed_rate_period
                                         : model_clock->now + timer->fixed_delay);
}

/* Contract: timer-modes, timer-order, timer-cancel, timer-forms */
static void timers_fire_in_the_order_of_the_model(void **state) {
    loop_fixture *fixture = *state;
    gyre_loop *loop = start_manual_loop(fixture, (gyre_loop_options){});
    model_clock = &fixture->clock;
    for (timer_model *timer = models; timer < models + TIMER_COUNT; timer++)
        gyre_timer_init(&timer->timer, loop, on_timer, timer);
    for (uint64_t run_number = 1; run_number <= SEED_COUNT; run_number++) {
        seed = run_number;
        for (int step = 0; step < STEP_COUNT; step++) {
            change_random_timer();
            if (next_random(&seed) % 8) continue;
            advance_clock(fixture, get_random_duration());
            assert_null(find_next_timer_to_fire());
        }
    }
    assert_true(fire_count > STEP_COUNT);
}

int main() {
    const struct CMUnitTest tests[] = {
        loop_test(timers_fire_in_the_order_of_the_model),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
