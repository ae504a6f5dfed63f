/* Starts gyre's own threads, real or simulated, and queries the CPUs that they may use. */
#pragma once

#include "base/os.h"
#include "util/validator.h"
#include <signal.h>

/* Fails the validation if no thread could start with `options`. */
void gyre__validate_thread_options(gyre__validator *validator, const gyre__thread_options *options);

/* Starts a joinable thread with asynchronous signals blocked. */
[[nodiscard]] static inline int gyre__thread_start(const gyre__thread_options *options,
                                                   void *(*run)(void *), void *arg,
                                                   pthread_t *thread) {
    return gyre__os->start_thread(options, run, arg, thread);
}

/* Names the calling thread. The kernel keeps the first 15 bytes of `name`. */
static inline void gyre__thread_set_name(const char *name) {
    gyre__os->set_thread_name(name);
}

static inline void gyre__thread_get_signal_mask(sigset_t *mask) {
    pthread_sigmask(SIG_BLOCK, nullptr, mask);
}

/* For a thread that runs user callbacks. system, popen and posix_spawn copy the calling thread's
 * mask to the child, and call no fork handler that could replace the mask. */
static inline void gyre__thread_set_signal_mask(const sigset_t *mask) {
    /* A simulated thread shares the mask of the thread that runs the simulation. */
    if (gyre__os == &gyre__linux) pthread_sigmask(SIG_SETMASK, mask, nullptr);
}

/* Returns true for a signal that a failing thread raises on itself, which must not be blocked. */
bool gyre__signal_is_synchronous(int number);

/* Returns the number of CPUs in the process's affinity mask, regardless of its CPU quota. */
size_t gyre__count_allowed_cpus();

/* Returns the kernel's number of the CPU at `index` in that mask. `index` wraps around. */
int gyre__get_allowed_cpu(size_t index);

/* Returns the number of CPUs that the affinity mask and the cgroup's quota both allow. */
static inline size_t gyre__count_usable_cpus() {
    return gyre__os->count_cpus();
}

/* Returns whether another thread can make progress while the calling thread spins. */
static inline bool gyre__can_spin() {
    return gyre__os->is_parallel && gyre__count_allowed_cpus() > 1;
}

/* The implementations in gyre__linux. Other code calls the wrappers above. */
int gyre__pthread_start(const gyre__thread_options *options, void *(*run)(void *), void *arg,
                        pthread_t *thread);
void gyre__pthread_set_name(const char *name);
size_t gyre__pthread_count_cpus();
