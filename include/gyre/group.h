/** @file
 * A fixed set of loops that start, share work and shut down together. Any thread may call any
 * function here until the group is freed. */
#ifndef GYRE_GROUP_H
#define GYRE_GROUP_H

#include <gyre/loop.h>
#include <gyre/schedule.h>
#include <gyre/shutdown.h>
#include <gyre/task.h>

typedef struct gyre_chooser {
    /** Runs on any thread. Returns a loop's index, which is taken modulo the group's size.
     */
    size_t (*choose)(void *context, gyre_group *group);
    void *context;
} gyre_chooser;

/** Zero selects the default of each field. */
typedef struct gyre_group_options {
    /** The number of loops, at most 4,096. Default: the number of CPUs that the process may use,
     * but no more than its cgroup's CPU quota, rounded up. */
    size_t loops;
    /** Pins the loops to the process's CPUs, one CPU for each loop, round-robin. */
    bool pin;
    /** Selects the loop for gyre_group_next. Default: round-robin. */
    gyre_chooser chooser;
    /** The options of every loop. Each loop's index is appended to `name`. `caller_run` must be
     * false. */
    const gyre_loop_options *loop;
} gyre_group_options;

/** Called by gyre_group_new with the struct sizes, so that later versions can add fields. */
GYRE_API int gyre_group_new_sized(const gyre_group_options *options, size_t size, size_t loop_size,
                                  gyre_group **group);

/** Creates a group, whose threads start on first use. `options` may be NULL. Free the group with
 * gyre_group_free.
 * @return As gyre_loop_new. */
static inline int gyre_group_new(const gyre_group_options *options, gyre_group **group) {
    return gyre_group_new_sized(options, sizeof *options, sizeof(gyre_loop_options), group);
}

/** Shuts down all loops concurrently as gyre_loop_free does, waits for them, and frees the group.
 * NULL is ignored.
 * @return 0; the error of a loop that failed, in which case the group is still freed; -EDEADLK on
 * one of the group's loops or their default pools, in which case nothing is done. */
GYRE_API int gyre_group_free(gyre_group *group);

/** Returns the number of loops. */
GYRE_API size_t gyre_group_size(const gyre_group *group);

/** Returns the loop at `index`, borrowed from the group, or NULL if `index` is out of range. */
GYRE_API gyre_loop *gyre_group_loop(const gyre_group *group, size_t index);

/** Returns the next loop, round-robin or from the chooser. The loop is borrowed from the group. */
GYRE_API gyre_loop *gyre_group_next(gyre_group *group);

/** Returns the earliest state among the loops. The result is GYRE_TERMINATED only once the group's
 * termination future has completed. */
GYRE_API gyre_state gyre_group_state(const gyre_group *group);

/** Calls gyre_loop_shutdown on every loop. `terminated`, unless NULL, receives the group's
 * termination future for the caller to release. */
GYRE_API int gyre_group_shutdown(gyre_group *group, int64_t quiet_period, int64_t timeout,
                                 gyre_future **terminated);

/** Calls gyre_loop_shutdown_now on every loop. */
GYRE_API void gyre_group_shutdown_now(gyre_group *group);

/** Returns the future that completes when all loops have terminated. It fails if a loop failed. It
 * is borrowed from the group and cannot be cancelled. */
GYRE_API gyre_future *gyre_group_termination(gyre_group *group);

/** Calls gyre_loop_submit on the next loop. */
static inline int gyre_group_submit(gyre_group *group, gyre_task_fn fn, void *arg) {
    return gyre_loop_submit(gyre_group_next(group), fn, arg);
}

/** Calls gyre_loop_call on the next loop. */
static inline int gyre_group_call(gyre_group *group, gyre_call_fn fn, void *arg,
                                  gyre_future **future) {
    return gyre_loop_call(gyre_group_next(group), fn, arg, future);
}

/** Calls gyre_loop_schedule on the next loop. */
static inline int gyre_group_schedule(gyre_group *group, int64_t delay, gyre_call_fn fn, void *arg,
                                      gyre_future **future) {
    return gyre_loop_schedule(gyre_group_next(group), delay, fn, arg, future);
}

/** Calls gyre_loop_schedule_at on the next loop. */
static inline int gyre_group_schedule_at(gyre_group *group, int64_t deadline, gyre_call_fn fn,
                                         void *arg, gyre_future **future) {
    return gyre_loop_schedule_at(gyre_group_next(group), deadline, fn, arg, future);
}

/** Calls gyre_loop_schedule_fixed_rate on the next loop. */
static inline int gyre_group_schedule_fixed_rate(gyre_group *group, int64_t delay, int64_t period,
                                                 gyre_call_fn fn, void *arg, gyre_future **future) {
    return gyre_loop_schedule_fixed_rate(gyre_group_next(group), delay, period, fn, arg, future);
}

/** Calls gyre_loop_schedule_fixed_delay on the next loop. */
static inline int gyre_group_schedule_fixed_delay(gyre_group *group, int64_t delay, int64_t period,
                                                  gyre_call_fn fn, void *arg,
                                                  gyre_future **future) {
    return gyre_loop_schedule_fixed_delay(gyre_group_next(group), delay, period, fn, arg, future);
}

#endif
