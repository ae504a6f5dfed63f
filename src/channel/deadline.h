/* The channel layer's own variants of gyre_deadline. */
#pragma once

#include <gyre/deadline.h>

/* As gyre_deadline_start, for a wait on output: any acknowledged byte is progress, and neither a
 * pause nor unread input extends it. */
int gyre__deadline_start_for_output(gyre_deadline *deadline, int64_t timeout);

/* Returns whether a check has found progress since gyre_deadline_init. */
bool gyre__deadline_had_progress(const gyre_deadline *deadline);

/* As gyre__timer_detach and gyre__timer_attach. */
bool gyre__deadline_detach(gyre_deadline *deadline);
void gyre__deadline_attach(gyre_deadline *deadline, gyre_loop *loop, bool was_active);
