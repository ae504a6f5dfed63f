/* Spin waits and futexes. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

static inline void gyre__cpu_relax() {
#if defined __x86_64__ || defined __i386__
    __builtin_ia32_pause();
#elif defined __aarch64__
    __asm__ volatile("isb");
#endif
}

/* One iteration of a wait for another thread's short critical section. `*attempt_count` starts at
 * 0. The first iterations spin and later ones sleep, so that a preempted thread gets a CPU whatever
 * its priority. Returns whether this iteration slept. */
bool gyre__spin_wait(unsigned *attempt_count);

/* Sleeps while `*futex` is `expected`, until `deadline` on gyre_now's clock. May return early. */
void gyre__futex_wait(atomic_int *futex, int expected, int64_t deadline);
void gyre__futex_wake_all(atomic_int *futex);
