/* Signalling and reaping a child and its process group, without ever affecting a process that has
 * reused their number. */
#pragma once

#include <gyre/process.h>

typedef struct {
    pid_t pid;
    bool has_group; /* the child leads a group that may still have members */
    bool is_reaped;
    /* Once `is_reaped`. */
    int error; /* -ECHILD if the status is lost */
    int exit_code, signal_number;
} gyre__child;

/* Reaps the child if it has exited. Returns `is_reaped`. */
bool gyre__child_try_reap(gyre__child *self);

/* Polls gyre__child_try_reap for `timeout` at most, and blocks meanwhile. */
bool gyre__child_wait(gyre__child *self, int64_t timeout);

/* These return 0 or an error. Without a group, the second signals the child. */
int gyre__child_signal(const gyre__child *self, int signal_number);
int gyre__child_signal_group(gyre__child *self, int signal_number);

/* Requires `is_reaped`. */
bool gyre__child_has_group_members(gyre__child *self);
