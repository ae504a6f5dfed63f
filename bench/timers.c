/* The cost of a gyre_timer. Deadlines are computed from the loop's cached time, as in libev and
 * libuv. The `_delay` workloads call gyre_timer_start instead, which reads the clock each time. */
#include "harness.h"
#include "workloads.h"

static bool use_delay;
static gyre_timer *timers;
static int timer_count;
static padded_counter fired;
static double reset_elapsed_ns;
static pause_tracker pauses;

DEFINE_CALLBACKS(timer_callbacks, void, (void *, int),
                 if (++fired.value == timer_count) signal_finished());

static inline void start_timer(gyre_timer *timer, int64_t now, uint32_t delay_ms) {
    int64_t delay = delay_ms * GYRE_MS(1);
    exit_on_error(use_delay ? gyre_timer_start(timer, delay)
                            : gyre_timer_start_at(timer, now + delay),
                  "start a timer");
}

static inline void create_timers(int count, uint32_t (*draw_delay_ms)()) {
    int64_t now = gyre_loop_now(loop);
    timers = allocate_array(count, sizeof *timers);
    timer_count = count;
    for (int i = 0; i < count; i++) {
        gyre_timer_init(&timers[i], loop, SELECT_CALLBACK(timer_callbacks, i), nullptr);
        start_timer(&timers[i], now, draw_delay_ms());
    }
}

static void stop_timers_and_finish() {
    for (int i = 0; i < timer_count; i++)
        exit_on_error(gyre_timer_stop(&timers[i]), "stop a timer");
    signal_finished();
}

static void reset_timers(void *, int) {
    int count = get_size(PENDING_TIMER_COUNT);
    create_timers(count, draw_pending_delay_ms);
    int64_t now = gyre_loop_now(loop);

    double start_time = read_wall_ns();
    for (int i = 0; i < TIMER_RESET_COUNT; i++) {
        gyre_timer *timer = &timers[draw_index(count)];
        start_timer(timer, now, draw_pending_delay_ms());
    }
    reset_elapsed_ns = read_wall_ns() - start_time;
    stop_timers_and_finish();
}

double measure_timer_reset() {
    submit_task(loop, reset_timers);
    wait_until_finished();
    free(timers);
    return reset_elapsed_ns / TIMER_RESET_COUNT;
}

double measure_timer_reset_delay() {
    use_delay = true;
    return measure_timer_reset();
}

static void create_firing_timers(void *, int) {
    create_timers(get_size(FIRED_TIMER_COUNT), draw_firing_delay_ms);
}

double measure_timer_fire() {
    double cpu_ns = measure_cpu_time(create_firing_timers);
    free(timers);
    return cpu_ns / timer_count;
}

double measure_timer_fire_delay() {
    use_delay = true;
    return measure_timer_fire();
}

CALLBACK_BODY void track_pause(gyre_task_fn next_task) {
    if (record_pause(&pauses))
        submit_task(loop, next_task);
    else
        stop_timers_and_finish();
}

DEFINE_CALLBACKS(pause_tasks, void, (void *, int), track_pause(pause_tasks[next_index]));

/* The timer wheel's worst case: every timer is postponed, and then its original deadline passes,
 * at which the wheel has to reinsert the timer. */
static void postpone_timers(void *, int) {
    create_timers(get_size(POSTPONED_TIMER_COUNT), draw_pause_delay_ms);
    int64_t now = gyre_loop_now(loop);
    for (int i = 0; i < timer_count; i++) start_timer(&timers[i], now, draw_pending_delay_ms());
    start_pause_tracker(&pauses);
    submit_task(loop, pause_tasks[0]);
}

double measure_timer_pause() {
    submit_task(loop, postpone_timers);
    wait_until_finished();
    free(timers);
    return pauses.max_pause_ns;
}

DEFINE_CALLBACKS(periodic_callbacks, void, (void *, int),
                 if (++fired.value == PERIODIC_RUN_COUNT) stop_timers_and_finish());

static void create_periodic_timers(void *, int) {
    timer_count = PERIODIC_TIMER_COUNT;
    timers = allocate_array(timer_count, sizeof *timers);
    for (int i = 0; i < timer_count; i++) {
        int64_t delay = (1 + i % PERIOD_MS) * GYRE_MS(1);
        /* Timers with the same delay have indexes PERIOD_MS apart, and run consecutively. */
        gyre_timer_init(&timers[i], loop, SELECT_CALLBACK(periodic_callbacks, i / PERIOD_MS),
                        nullptr);
        exit_on_error(gyre_timer_start_fixed_rate(&timers[i], delay, GYRE_MS(PERIOD_MS)),
                      "start a timer");
    }
}

double measure_timer_periodic() {
    double cpu_ns = measure_cpu_time(create_periodic_timers);
    free(timers);
    return cpu_ns / PERIODIC_RUN_COUNT;
}
