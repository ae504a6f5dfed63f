/* Opening a loop's selector, detecting that it is faulty, and replacing it. */
#pragma once

#include "selector/selector.h"
#include <gyre/backend.h>

typedef struct {
    gyre__wait_report report;
    int64_t start_time;
    int error;
    bool is_blocking;   /* the loop intended to sleep */
    bool has_timed_out; /* the wait returned at or after its deadline */
} gyre__wait_result;

/* During construction. Sets `loop->selector` from `loop->options.backend`. */
[[nodiscard]] int gyre__loop_open_first_selector(gyre_loop *loop);

/* Loop's thread, but not during a dispatch. On failure the old selector stays in use. */
int gyre__loop_rebuild_selector(gyre_loop *loop, gyre_backend backend);

/* Call in each turn that waited. `did_work` says whether a timer, completion or task ran. May
 * rebuild the selector, or sleep briefly so that a faulty selector does not cause a busy loop. */
void gyre__loop_check_selector_health(gyre_loop *loop, const gyre__wait_result *wait,
                                      bool did_work);
