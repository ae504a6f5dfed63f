/* One future that a fiber waits for, alone or among other things. For the fiber's thread. */
#pragma once

#include "fiber/wait.h"

typedef struct {
    gyre_future *future;
    gyre__wakeup wakeup; /* delivered after `future` has completed */
    gyre_listener listener;
} gyre__future_wait;

/* Makes the completion of `future` wake `fiber`. Cannot fail. */
void gyre__future_wait_start(gyre__future_wait *wait, gyre__fiber *fiber, gyre_future *future);

/* Ends `wait`, whose storage is then free. If `should_cancel`, first tries to cancel the future.
 * May suspend the fiber briefly. Returns the status of the future, or GYRE_EPENDING if the future
 * is pending or this call cancelled it. */
int gyre__future_wait_stop(gyre__future_wait *wait, bool should_cancel);
