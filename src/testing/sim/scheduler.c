#include "testing/sim/scheduler.h"

#include "testing/sim/event_queue.h"
#include "testing/sim/process.h"
#include "testing/sim/thread_stack.h"
#include "testing/sim/wall_clock.h"
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each clock read advances the time, as on a real machine, so that busy-waiting terminates. */
static constexpr int64_t CLOCK_READ_DURATION = 25;
static constexpr int64_t MIN_WAKEUP_LATENCY = 500;
static constexpr int64_t MAX_WAKEUP_LATENCY = GYRE_US(20);
static constexpr int64_t MAX_INJECTED_WAKEUP_LATENCY = GYRE_MS(20);
/* How long threads may outlive the scenario: a released loop shuts down asynchronously. */
static constexpr int64_t THREAD_EXIT_TIMEOUT = GYRE_MINUTES(5);

typedef struct {
    gyre__list threads_node, waiting_node;
    gyre__sim_event wakeup_event;
    gyre__thread_stack *stack; /* null after the thread has exited */
    const void *wait_key;
    gyre__sim_process *process; /* null for the scenario's thread, which is never stopped */
    bool was_stopped;           /* whether a process stop extended the latest wait */
    void *(*run)(void *);
    void *arg;
    char name[16];
} sim_thread;

static gyre__list threads, waiting_threads;
static sim_thread *main_thread, *current_thread, *next_thread;
static size_t live_thread_count;
static int64_t run_deadline;
static void (*before_each_switch)();

static sim_thread *get_thread(pthread_t id) {
    return (sim_thread *)id; // NOLINT(performance-no-int-to-ptr): glibc also stores a pointer
}

static int64_t draw_wakeup_latency() {
    return gyre__sim_draw_log_uniform(MIN_WAKEUP_LATENCY,
                                      gyre__sim_should_inject_fault(GYRE_SIM_DELAYS)
                                          ? MAX_INJECTED_WAKEUP_LATENCY
                                          : MAX_WAKEUP_LATENCY);
}

static void on_wakeup(gyre__sim_event *wakeup_event) {
    sim_thread *self = GYRE__CONTAINER(wakeup_event, sim_thread, wakeup_event);
    if (gyre__list_is_linked(&self->waiting_node)) gyre__list_remove(&self->waiting_node);
    int64_t resume_time = gyre__sim_process_get_resume_time(self->process);
    if (resume_time <= gyre__sim.now) {
        next_thread = self;
        return;
    }
    self->was_stopped = true;
    gyre__sim_event_schedule(wakeup_event, gyre_time_after(resume_time, draw_wakeup_latency()));
}

[[noreturn]] static void fail_blocked_run() {
    char names[sizeof gyre__sim.report.failure] = "";
    GYRE__LIST_EACH (node, &threads) {
        const sim_thread *thread = GYRE__CONTAINER(node, sim_thread, threads_node);
        size_t length = strlen(names);
        if (thread->stack)
            (void)snprintf(names + length, sizeof names - length, "%s%s", length ? ", " : "",
                           thread->name);
    }
    if (!main_thread->stack) gyre_sim_fail("the scenario left threads running: %s", names);
    if (gyre__sim_get_next_event_time() == GYRE_FOREVER)
        gyre_sim_fail("deadlock: every thread is blocked with no timeout: %s", names);
    gyre_sim_fail("the run exceeded time_limit with these threads running: %s", names);
}

/* Runs events until one wakes a thread, makes that thread current, and returns its stack. */
static gyre__thread_stack *schedule_next_thread() {
    before_each_switch();
    for (next_thread = nullptr; !next_thread; gyre__sim_run_next_event())
        if (gyre__sim_get_next_event_time() >= run_deadline) fail_blocked_run();
    current_thread = next_thread;
    return current_thread->stack;
}

static void block_thread(const void *wait_key, int64_t deadline) {
    sim_thread *self = current_thread;
    int saved_errno = errno;
    self->wait_key = wait_key;
    if (wait_key) gyre__list_append(&waiting_threads, &self->waiting_node);
    gyre__sim_event_schedule(
        &self->wakeup_event,
        gyre_time_after(GYRE__MAX(deadline, gyre__sim.now), draw_wakeup_latency()));
    gyre__thread_state state = gyre__sim.hooks->exchange_state((gyre__thread_state){});
    gyre__thread_stack *next = schedule_next_thread();
    if (next != self->stack) gyre__thread_stack_switch(next);
    gyre__sim.hooks->exchange_state(state);
    errno = saved_errno;
}

void gyre__sim_inject_stall() {
    int64_t duration = main_thread->stack ? gyre__sim_draw_stall(current_thread->name) : 0;
    if (duration) block_thread(nullptr, gyre__sim.now + duration);
}

bool gyre__sim_wait(const void *wait_key, int64_t deadline) {
    /* After the scenario has returned, a stop would only consume THREAD_EXIT_TIMEOUT. */
    if (main_thread->stack) gyre__sim_inject_stop();
    current_thread->was_stopped = false;
    block_thread(wait_key, deadline);
    if (current_thread->process) gyre__sim_inject_stall();
    return current_thread->was_stopped;
}

void gyre__sim_wake(const void *wait_key, int max_count) {
    for (gyre__list *node = waiting_threads.next; node != &waiting_threads && max_count;) {
        sim_thread *thread = GYRE__CONTAINER(node, sim_thread, waiting_node);
        node = node->next;
        if (thread->wait_key != wait_key) continue;
        gyre__list_remove(&thread->waiting_node);
        int64_t time = gyre__sim.now + draw_wakeup_latency();
        if (!gyre__sim_event_is_scheduled(&thread->wakeup_event) ||
            time < thread->wakeup_event.time)
            gyre__sim_event_schedule(&thread->wakeup_event, time);
        max_count--;
    }
}

static void run_thread(void *) {
    sim_thread *self = current_thread;
    self->run(self->arg);
    gyre__sim.hooks->exchange_state((gyre__thread_state){});
    self->stack = nullptr;
    gyre__sim_wake(self, INT_MAX);
    if (self == main_thread)
        run_deadline = GYRE__MIN(run_deadline, gyre__sim.now + THREAD_EXIT_TIMEOUT);
    gyre__thread_stack_exit(--live_thread_count ? schedule_next_thread()
                                                : gyre__thread_stack_get_root());
}

static sim_thread *create_thread(size_t stack_size, void *(*run)(void *), void *arg) {
    sim_thread *thread = malloc(sizeof *thread);
    gyre__thread_stack *stack = thread ? gyre__thread_stack_new(stack_size, run_thread) : nullptr;
    if (!stack) {
        free(thread);
        return nullptr;
    }
    *thread = (sim_thread){
        .wakeup_event.callback = on_wakeup, .stack = stack, .run = run, .arg = arg, .name = "main"};
    gyre__list_append(&threads, &thread->threads_node);
    live_thread_count++;
    return thread;
}

void gyre__sim_run_threads(void *(*entry)(void *), void *arg, void (*before_switch)()) {
    gyre__list_init(&threads);
    gyre__list_init(&waiting_threads);
    live_thread_count = 0;
    before_each_switch = before_switch;
    run_deadline = gyre_time_after(gyre__sim.now, gyre__sim.options.time_limit);
    gyre__thread_state caller_state = gyre__sim.hooks->exchange_state((gyre__thread_state){});
    current_thread = main_thread = create_thread(0, entry, arg);
    if (current_thread)
        gyre__thread_stack_switch(current_thread->stack);
    else
        (void)snprintf(gyre__sim.report.failure, sizeof gyre__sim.report.failure,
                       "allocating the stack of the scenario's thread failed");
    gyre__sim.hooks->exchange_state(caller_state);
    for (gyre__list *node = nullptr; (node = gyre__list_pop(&threads));)
        free(GYRE__CONTAINER(node, sim_thread, threads_node));
}

/* Ignores the thread factory and CPU affinity, which apply only to real threads. */
static int start_thread(const gyre__thread_options *options, void *(*run)(void *), void *arg,
                        pthread_t *id) {
    sim_thread *thread = create_thread(options->stack_size, run, arg);
    if (!thread) return -EAGAIN;
    gyre__sim_event_schedule(&thread->wakeup_event, gyre__sim.now + draw_wakeup_latency());
    *id = (pthread_t)thread;
    return 0;
}

static void name_thread(const char *name) {
    (void)snprintf(current_thread->name, sizeof current_thread->name, "%s", name);
    current_thread->process = gyre__sim_get_or_create_process(name);
}

static size_t get_cpu_count() {
    return gyre__sim.options.cpus;
}

static pthread_t get_current_thread_id() {
    return (pthread_t)current_thread;
}

static int join_thread(pthread_t id, void **) {
    while (get_thread(id)->stack) gyre__sim_wait(get_thread(id), GYRE_FOREVER);
    return 0;
}

/* Every sim_thread is freed when the run ends. */
static int detach_thread(pthread_t) {
    return 0;
}

static int64_t to_nanoseconds(const struct timespec *time) {
    return (int64_t)time->tv_sec * GYRE_SECONDS(1) + time->tv_nsec;
}

static void wait_on_futex(atomic_int *futex, int expected, const struct timespec *deadline) {
    if (*futex == expected)
        gyre__sim_wait(futex, deadline ? to_nanoseconds(deadline) : GYRE_FOREVER);
}

static void wake_futex(atomic_int *futex, int max_count) {
    gyre__sim_wake(futex, max_count);
}

static int wait_on_condition(pthread_cond_t *condition, pthread_mutex_t *lock) {
    pthread_mutex_unlock(lock);
    gyre__sim_wait(condition, GYRE_FOREVER);
    return pthread_mutex_lock(lock);
}

static int signal_condition(pthread_cond_t *condition) {
    gyre__sim_wake(condition, 1);
    return 0;
}

static int broadcast_condition(pthread_cond_t *condition) {
    gyre__sim_wake(condition, INT_MAX);
    return 0;
}

static int read_clock(clockid_t clock, struct timespec *time) {
    gyre__sim.now += CLOCK_READ_DURATION;
    *time = gyre__to_timespec(gyre__sim_get_time(clock));
    return 0;
}

void gyre_sim_sleep(int64_t duration) {
    gyre__sim_require_run(__func__);
    gyre__sim_wait(nullptr, gyre_time_after(gyre__sim.now, duration));
}

static int sleep_thread(const struct timespec *duration, struct timespec *) {
    gyre_sim_sleep(to_nanoseconds(duration));
    return 0;
}

void gyre__sim_install_scheduler(gyre__os_table *system) {
    system->is_parallel = false;
    system->count_cpus = get_cpu_count;
    system->start_thread = start_thread;
    system->set_thread_name = name_thread;
    system->futex_wait = wait_on_futex;
    system->futex_wake = wake_futex;
    system->pthread_self = get_current_thread_id;
    system->pthread_join = join_thread;
    system->pthread_detach = detach_thread;
    system->pthread_cond_wait = wait_on_condition;
    system->pthread_cond_signal = signal_condition;
    system->pthread_cond_broadcast = broadcast_condition;
    system->clock_gettime = read_clock;
    system->nanosleep = sleep_thread;
}
