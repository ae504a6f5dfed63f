/* The watchdog's stall detection. It compares successive samples of a loop's open spans, so that
 * the loop itself reads no clock. */
#pragma once

#include "base/symbolizer.h"
#include "executor/instrumentation/span_recorder.h"
#include <gyre/watchdog.h>

/* The span that earlier samples showed at each depth. All zeroes is the initial state. */
typedef struct {
    struct {
        uint64_t serial;
        int64_t first_seen_time;
        bool is_reported;
    } spans_seen[GYRE__MAX_SPAN_DEPTH];
} gyre__stall_detector;

/* A gyre_stall, and the storage for its strings. */
typedef struct {
    gyre_stall stall;
    gyre__span span;
    gyre__symbol symbol;
    char text[512];
} gyre__stall_report;

/* Samples `loop`. If a span has been open for `limit` and has not been reported, fills in `report`
 * and returns true. */
bool gyre__stall_detect(gyre__stall_detector *detector, gyre_loop *loop, int64_t limit,
                        gyre__stall_report *report);
