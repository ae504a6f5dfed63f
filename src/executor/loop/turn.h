/* A turn is one iteration of a loop. For the loop's thread. */
#pragma once

#include <gyre/types.h>
#include <stdint.h>

/* `loop` must be gyre__current_loop, and the caller must have a weak reference. Sleeps for at most
 * `timeout`. Returns false if the loop has terminated. */
bool gyre__loop_run_turn(gyre_loop *loop, int64_t timeout);

/* Single steps without a time limit, for termination. Flushing tasks requires closed queues. */
void gyre__loop_flush_completions(gyre_loop *loop);
void gyre__loop_flush_tasks(gyre_loop *loop);
void gyre__loop_run_end_of_turn_completions(gyre_loop *loop);
