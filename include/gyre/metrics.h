/** @file
 * The statistics of gyre_loop_get_stats in the Prometheus text format. Each series has the loop's
 * name as its `loop` label, so the loops in one text need different names. The metrics of the
 * process's memory budget (gyre/memory_budget.h) follow, without a label. */
#ifndef GYRE_METRICS_H
#define GYRE_METRICS_H

#include <gyre/buffer.h>
#include <gyre/group.h>

/** The Content-Type of an HTTP response that contains the text. */
#define GYRE_METRICS_CONTENT_TYPE "text/plain; version=0.0.4; charset=utf-8"

/** Formats the metrics of `count` loops. Any thread; it does not wait for the loops. `text`
 * receives a buffer, which the caller releases and may append its own metrics to.
 * @return 0; -EINVAL if `count` is 0 or two loops have the same name; -ENOMEM. */
GYRE_API int gyre_metrics_format(gyre_loop *const *loops, size_t count, gyre_buffer **text);

/** gyre_metrics_format for one loop. */
static inline int gyre_loop_format_metrics(gyre_loop *loop, gyre_buffer **text) {
    return gyre_metrics_format(&loop, 1, text);
}

/** gyre_metrics_format for a group's loops. */
GYRE_API int gyre_group_format_metrics(const gyre_group *group, gyre_buffer **text);

#endif
