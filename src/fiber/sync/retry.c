/* gyre_fiber_retry. */
#include "fiber/scheduler.h"
#include <gyre/fiber_sync.h>

bool gyre_fiber_retry_sized(int *error, int64_t *attempt_count, const gyre_retry_options *options,
                            size_t size) {
    ++*attempt_count;
    if (*error >= 0) return false;
    if (!gyre__fiber_get_current()) {
        *error = gyre__report_wait_outside_fiber("gyre_fiber_retry");
        return false;
    }
    int64_t delay = gyre_retry_compute_delay_sized(*error, *attempt_count, options, size);
    int result = delay < 0 ? (int)delay : gyre_fiber_sleep(delay);
    if (result) *error = result;
    return !result;
}
