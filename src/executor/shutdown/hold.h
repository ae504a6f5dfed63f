/* Holds and active requests, which both delay the end of a loop's drain. */
#pragma once

#include <gyre/types.h>

/* Any thread. Counts an operation that runs elsewhere and completes with a listener on `loop`. */
void gyre__active_request_begin(gyre_loop *loop);

/* The remaining functions are for the loop's thread. */

void gyre__active_request_end(gyre_loop *loop);

/* Includes active requests. */
bool gyre__loop_has_holds(const gyre_loop *loop);

/* Notifies `pending_holds` that the drain has begun, for one time slice. */
void gyre__loop_notify_holds(gyre_loop *loop);

/* Calls every hold with -ECANCELED. The loop must already reject new holds. */
void gyre__loop_cancel_holds(gyre_loop *loop);
