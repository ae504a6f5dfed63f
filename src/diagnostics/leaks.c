/* The public entry point of the leak report; base/leak_tracker.c does the tracking. */
#include "buffer/buffer_pool.h"
#include "executor/loop/loop.h"
#include <gyre/leaks.h>

int64_t gyre_loop_report_leaks(gyre_loop *loop) {
    gyre__leak_tracker *tracker = &loop->buffers->leak_tracker;
    return tracker->is_enabled ? gyre__leak_tracker_report(tracker, &loop->log) : -ENOTSUP;
}
