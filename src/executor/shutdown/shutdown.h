#pragma once

#include <gyre/shutdown.h>

/* Any thread. Requests the shutdown of gyre_loop_free, unless one was already requested. */
void gyre__loop_request_default_shutdown(gyre_loop *loop);

/* Call after each turn. `has_run_tasks` restarts the quiet period. Sets
 * `loop->shutdown.next_step_deadline`, and returns true if the loop must now terminate. */
[[nodiscard]] bool gyre__loop_advance_shutdown(gyre_loop *loop, bool has_run_tasks);

/* Runs the closing phase, and completes `loop->terminated`. Requires a weak reference. Afterwards
 * `loop` is not gyre__current_loop. */
void gyre__loop_terminate(gyre_loop *loop);
