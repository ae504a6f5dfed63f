/* Suppresses SIGPIPE during a write that cannot pass MSG_NOSIGNAL.
 */
#pragma once

#include <signal.h>

typedef struct {
    sigset_t old_mask;
    bool was_pending;
} gyre__sigpipe_guard;

void gyre__sigpipe_block(gyre__sigpipe_guard *guard);

/* `raised` is true if the write failed with EPIPE. */
void gyre__sigpipe_restore(const gyre__sigpipe_guard *guard, bool raised);
