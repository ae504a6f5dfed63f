/** @file
 * A trace records the timing of turns, sleeps, I/O and callbacks. It keeps the newest events in a
 * fixed amount of memory, so it can stay enabled and be saved when a problem occurs.
 *
 * Any thread may call these functions. They never wait for a loop, so they work while a loop is
 * blocked. */
#ifndef GYRE_TRACE_H
#define GYRE_TRACE_H

#include <gyre/group.h>

/** A trace of one or more loops. gyre_trace_free frees it. */
typedef struct gyre_trace gyre_trace;

/** Zero selects the default of each field. */
typedef struct gyre_trace_options {
    /** The number of events kept for each loop, at 64 bytes each. Default 65,536. */
    size_t events;
} gyre_trace_options;

/** Called by the inline wrappers below, which pass the struct sizes so that the structs can grow.
 */
GYRE_API int gyre_trace_start_sized(gyre_loop *const *loops, size_t count,
                                    const gyre_trace_options *options, size_t size,
                                    gyre_trace **trace);
GYRE_API int gyre_group_trace_start_sized(const gyre_group *group,
                                          const gyre_trace_options *options, size_t size,
                                          gyre_trace **trace);

/** Starts tracing `count` loops, using the first loop's allocator. `options` may be NULL. The trace
 * does not keep the loops running, and may be freed before or after them. The loops' allocators
 * must stay valid until the trace is freed.
 * @return 0; -EINVAL if `count` is 0; -EBUSY if a loop is already being traced; -ENOMEM. */
static inline int gyre_trace_start(gyre_loop *const *loops, size_t count,
                                   const gyre_trace_options *options, gyre_trace **trace) {
    return gyre_trace_start_sized(loops, count, options, sizeof *options, trace);
}

/** gyre_trace_start for a group's loops. */
static inline int gyre_group_trace_start(const gyre_group *group, const gyre_trace_options *options,
                                         gyre_trace **trace) {
    return gyre_group_trace_start_sized(group, options, sizeof *options, trace);
}

/** Stops recording, and keeps the recorded events. Further calls have no effect. */
GYRE_API void gyre_trace_stop(gyre_trace *trace);

/** Writes the events to `path` as Chrome trace JSON, which Perfetto opens. A running trace
 * continues, and callbacks in progress appear without an end time. This function blocks, so a loop
 * should call it through a gyre_pool. It temporarily allocates a copy of one loop's events.
 * @return 0; -ENOMEM; the error of opening or writing the file. */
GYRE_API int gyre_trace_save(gyre_trace *trace, const char *path);

/** Stops the trace and frees it. NULL is ignored. */
GYRE_API void gyre_trace_free(gyre_trace *trace);

#endif
