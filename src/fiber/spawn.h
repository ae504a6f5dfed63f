#pragma once

#include "fiber/scheduler.h"

/* As gyre_fiber_spawn, in a callback of `loop`, for a caller that handles the fiber's result
 * itself. `*fiber` is valid until `fn` returns. The caller starts it with gyre__fiber_wake or
 * gyre__fiber_run_now. */
[[nodiscard]] int gyre__fiber_spawn_parked(gyre_loop *loop, gyre_call_fn fn, void *arg,
                                           const gyre_fiber_options *options, gyre__fiber **fiber);
