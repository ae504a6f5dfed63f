/* The timer and signal workloads on libev, which keeps its timers in a 4-ary heap. */
#include "peer.h"

#include <ev.h>

static struct ev_loop *main_loop;
static ev_timer *timers;
static padded_counter fired;

DEFINE_CALLBACKS(timer_callbacks, void, (struct ev_loop *, ev_timer *, int), fired.value++);

static void create_timers(int count, uint32_t (*draw_delay_ms)()) {
    timers = check_allocation(calloc((size_t)count, sizeof *timers));
    for (int i = 0; i < count; i++) {
        ev_timer_init(&timers[i], SELECT_CALLBACK(timer_callbacks, i), draw_delay_ms() * 1e-3, 0);
        ev_timer_start(main_loop, &timers[i]);
    }
}

static inline void reset_timer(ev_timer *timer) {
    timer->repeat = draw_pending_delay_ms() * 1e-3;
    ev_timer_again(main_loop, timer);
}

static double measure_timer_reset() {
    int count = get_size(PENDING_TIMER_COUNT);
    create_timers(count, draw_pending_delay_ms);
    double start_time = read_wall_ns();
    for (int i = 0; i < TIMER_RESET_COUNT; i++) reset_timer(&timers[draw_index(count)]);
    return (read_wall_ns() - start_time) / TIMER_RESET_COUNT;
}

static double measure_timer_fire() {
    int count = get_size(FIRED_TIMER_COUNT);
    double start_time = read_cpu_ns();
    create_timers(count, draw_firing_delay_ms);
    ev_run(main_loop, 0);
    require_true(fired.value == count, "a timer did not fire");
    return (read_cpu_ns() - start_time) / count;
}

static double measure_timer_late() {
    static double samples[LATENESS_SAMPLE_COUNT];
    for (int i = 0; i < LATENESS_SAMPLE_COUNT; i++) {
        ev_timer timer;
        double deadline = read_wall_ns() + LATENESS_DELAY_NS;
        ev_now_update(main_loop);
        ev_timer_init(&timer, SELECT_CALLBACK(timer_callbacks, i), LATENESS_DELAY_NS * 1e-9, 0);
        ev_timer_start(main_loop, &timer);
        ev_run(main_loop, 0);
        samples[i] = read_wall_ns() - deadline;
    }
    return compute_percentile(samples, LATENESS_SAMPLE_COUNT, 50);
}

static double measure_timer_pause() {
    int count = get_size(POSTPONED_TIMER_COUNT);
    create_timers(count, draw_pause_delay_ms);
    for (int i = 0; i < count; i++) reset_timer(&timers[i]);
    pause_tracker pauses;
    start_pause_tracker(&pauses);
    do ev_run(main_loop, EVRUN_NOWAIT);
    while (record_pause(&pauses));
    return pauses.max_pause_ns;
}

static double measure_timer_periodic() {
    double start_time = read_cpu_ns();
    timers = check_allocation(calloc(PERIODIC_TIMER_COUNT, sizeof *timers));
    for (int i = 0; i < PERIODIC_TIMER_COUNT; i++) {
        ev_timer_init(&timers[i], SELECT_CALLBACK(timer_callbacks, i / PERIOD_MS),
                      (1 + i % PERIOD_MS) * 1e-3, PERIOD_MS * 1e-3);
        ev_timer_start(main_loop, &timers[i]);
    }
    while (fired.value < PERIODIC_RUN_COUNT) ev_run(main_loop, EVRUN_ONCE);
    return (read_cpu_ns() - start_time) / (double)fired.value;
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int) {
    if (++fired.value < SIGNAL_COUNT)
        check_errno(raise(watcher->signum), "raise");
    else
        ev_break(loop, EVBREAK_ONE);
}

static double measure_signal() {
    static ev_signal watcher;
    ev_signal_init(&watcher, on_signal, SIGUSR1);
    ev_signal_start(main_loop, &watcher);
    double start_time = read_wall_ns();
    check_errno(raise(SIGUSR1), "raise");
    ev_run(main_loop, 0);
    return (read_wall_ns() - start_time) / SIGNAL_COUNT;
}

int main(int argc, char **argv) {
    static const workload workloads[] = {
        {"timer_reset", measure_timer_reset},
        {"timer_fire", measure_timer_fire},
        {"timer_late", measure_timer_late},
        {"timer_pause", measure_timer_pause},
        {"timer_periodic", measure_timer_periodic},
        {"signal", measure_signal},
        {},
    };
    main_loop = ev_default_loop(0);
    require_true(main_loop != nullptr, "ev_default_loop failed");
    run_workload(argc, argv, workloads);
}
