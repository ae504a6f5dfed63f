#include "base/thread.h"

#include "base/cgroup.h"
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

/* Linux supports at most 8,192 CPUs, and rejects a mask that is smaller than its own. */
enum { MAX_CPUS = 8192 };
typedef struct {
    cpu_set_t set[MAX_CPUS / CPU_SETSIZE];
} cpu_mask;

/* Returns the main thread's mask, because the calling thread may be a loop pinned to one CPU. */
static cpu_mask get_process_cpu_mask() {
    cpu_mask mask = {};
    sched_getaffinity(getpid(), sizeof mask, mask.set);
    return mask;
}

size_t gyre__count_allowed_cpus() {
    cpu_mask mask = get_process_cpu_mask();
    int count = CPU_COUNT_S(sizeof mask, mask.set);
    return count > 0 ? (size_t)count : 1;
}

size_t gyre__pthread_count_cpus() {
    uint64_t allowed_count = gyre__count_allowed_cpus(),
             quota = (uint64_t)gyre__cgroup_get_cpu_limit();
    return (size_t)GYRE__MIN(allowed_count, quota);
}

int gyre__get_allowed_cpu(size_t index) {
    cpu_mask mask = get_process_cpu_mask();
    index %= gyre__count_allowed_cpus();
    for (size_t cpu = 0; cpu < MAX_CPUS; cpu++)
        if (CPU_ISSET_S(cpu, sizeof mask, mask.set) && index-- == 0) return (int)cpu;
    return 0;
}

bool gyre__signal_is_synchronous(int number) {
    return number == SIGSEGV || number == SIGBUS || number == SIGFPE || number == SIGILL ||
           number == SIGTRAP || number == SIGSYS || number == SIGABRT;
}

void gyre__validate_thread_options(gyre__validator *validator,
                                   const gyre__thread_options *options) {
    if (options->stack_size && options->stack_size < (size_t)PTHREAD_STACK_MIN)
        gyre__validator_fail(validator,
                             "stack_size is %zu; expected a value >= %zu or 0 for the default",
                             options->stack_size, (size_t)PTHREAD_STACK_MIN);
    if (options->cpu)
        gyre__validate_range(validator, "cpu", options->cpu, 1, sysconf(_SC_NPROCESSORS_CONF),
                             " or 0 for any CPU");
}

static int create_thread(const gyre_thread_factory *factory, const pthread_attr_t *attributes,
                         void *(*run)(void *), void *arg, pthread_t *thread) {
    /* The new thread inherits this signal mask, so no signal can arrive before it sets its own. */
    sigset_t blocked, old_mask;
    sigfillset(&blocked);
    for (int number = 1; number < SIGRTMIN; number++)
        if (gyre__signal_is_synchronous(number)) sigdelset(&blocked, number);
    pthread_sigmask(SIG_SETMASK, &blocked, &old_mask);
    int error = factory->create ? factory->create(factory->context, thread, attributes, run, arg)
                                : pthread_create(thread, attributes, run, arg);
    pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
    return error > 0 ? -error : error;
}

int gyre__pthread_start(const gyre__thread_options *options, void *(*run)(void *), void *arg,
                        pthread_t *thread) {
    cpu_mask allowed = {}, inherited = {};
    if (options->cpu)
        CPU_SET_S((size_t)options->cpu - 1, sizeof allowed, allowed.set);
    else
        allowed = get_process_cpu_mask();
    sched_getaffinity(0, sizeof inherited, inherited.set);

    pthread_attr_t attributes;
    int error = -pthread_attr_init(&attributes);
    if (error) return error;
    /* Sets the affinity only if it differs, because sandboxes often forbid that call. */
    if (!CPU_EQUAL_S(sizeof allowed, allowed.set, inherited.set))
        error = -pthread_attr_setaffinity_np(&attributes, sizeof allowed, allowed.set);
    if (!error && options->stack_size)
        error = -pthread_attr_setstacksize(&attributes, options->stack_size);
    if (!error) error = create_thread(&options->factory, &attributes, run, arg, thread);
    pthread_attr_destroy(&attributes);
    return error;
}

void gyre__pthread_set_name(const char *name) {
    char truncated_name[16];
    (void)snprintf(truncated_name, sizeof truncated_name, "%.15s", name);
    pthread_setname_np(pthread_self(), truncated_name);
}

bool gyre_thread_is_simulated() {
    return gyre__os != &gyre__linux;
}
