/* For tests of a selector without a loop. */
#pragma once

#include "selector/selector.h"

/* Dispatches everything that the last wait collected. */
static inline void dispatch_all(gyre__selector *selector) {
    gyre__time_slice slice = {};
    int64_t now = gyre_now();
    gyre__time_slice_begin(&slice, &(gyre_clock){}, &now, GYRE_FOREVER);
    selector->methods->dispatch(selector, &slice);
}
