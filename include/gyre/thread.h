/** @file
 * A custom function with which loops and pools start their threads. */
#ifndef GYRE_THREAD_H
#define GYRE_THREAD_H

#include <gyre/api.h>
#include <pthread.h>

typedef struct gyre_thread_factory {
    /** Behaves as pthread_create, and returns 0 or an errno value, negated or not. The thread
     * must be joinable. `attributes` holds the stack size and CPUs that the options specify. This
     * function is called on any thread, with asynchronous signals blocked, and must not call the
     * loop or pool that is starting. `run` sets the signal mask of the thread that created the loop
     * or pool. */
    int (*create)(void *context, pthread_t *thread, const pthread_attr_t *attributes,
                  void *(*run)(void *), void *arg);
    void *context;
} gyre_thread_factory;

/** Returns whether the calling thread runs inside a simulation (gyre/sim.h). A library uses this to
 * refuse an operation that virtual time cannot wait for. Any thread. */
GYRE_API bool gyre_thread_is_simulated();

#endif
