/* What the workloads share: two running loops, and a semaphore that the last callback posts. */
#ifndef BENCH_HARNESS_H
#define BENCH_HARNESS_H

#include "measure.h"
#include "rotation.h"
#include "support/check.h"

/* The headers whose inline functions have a parameter `loop` must precede the variable below. */
#include <gyre/channel.h>
#include <gyre/fiber.h>
#include <gyre/file_stream.h>
#include <gyre/gyre.h>
#include <gyre/pipe.h>
#include <gyre/process.h>
#include <gyre/socket.h>

/* Workloads run on `loop`. Those that need two loops also use `other_loop`. */
extern gyre_loop *loop;
extern gyre_loop *other_loop;

/* SIZE from the command line, or 0. */
extern int size_argument;

/* CALLBACK_COUNT functions that only return 0. */
extern const gyre_call_fn *const empty_calls;

static inline int get_size(int default_size) {
    return size_argument ? size_argument : default_size;
}

/* Returns zeroed memory, or exits. */
void *allocate_array(int count, size_t element_size);

/* Starts both loops, runs `workload`, frees the loops, and returns the workload's result. */
double run_workload(double (*workload)(), const gyre_loop_options *options);

/* Waits for `future`, releases it, and returns its value, which the caller owns. */
void *wait_for_value(gyre_future *future, const char *action);

void call_and_wait(gyre_loop *target, gyre_call_fn function);

/* Also releases `channel`. */
void close_channel(gyre_channel *channel);

/* Each signal_finished ends one wait_until_finished. */
void signal_finished();
void wait_until_finished();

/* Both submit `first_task` to `loop`, and return the nanoseconds until signal_finished. */
double measure_wall_time(gyre_task_fn first_task);
double measure_cpu_time(gyre_task_fn first_task);

/* Calls `produce(arg)` on `thread_count` new threads. Returns the wall time in nanoseconds until
 * signal_finished. */
double measure_producers(int thread_count, void *(*produce)(void *arg), void *arg);

static inline void submit_task(gyre_loop *target, gyre_task_fn task) {
    exit_on_error(gyre_loop_submit(target, task, nullptr), "submit a task");
}

static inline void add_listener_and_release(gyre_future *future, gyre_listener_fn listener) {
    exit_on_error(gyre_future_listen(future, listener, nullptr), "add a listener");
    gyre_future_release(future);
}

#endif
