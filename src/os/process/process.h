/* The process struct. Only the loop's thread uses its fields, except those that are constant after
 * the spawn.
 *
 * References: the caller's, one until the process is finished, one for the listener that detects a
 * cancellation, and one for each channel's handler. */
#pragma once

#include "os/process/child.h"
#include "os/process/options.h"
#include "os/process/result.h"
#include "util/refcount.h"
#include <gyre/shutdown.h>
#include <gyre/timer.h>
#include <gyre/watcher.h>

/* The phase only advances, and may skip some. */
typedef enum {
    GYRE__PROCESS_RUNNING,
    GYRE__PROCESS_LINGERING,    /* the child has exited */
    GYRE__PROCESS_TERMINATING,  /* SIGTERM was sent */
    GYRE__PROCESS_KILLING,      /* SIGKILL was sent */
    GYRE__PROCESS_AWAITING_EOF, /* the group is empty, but an output still has a writer */
    GYRE__PROCESS_COLLECTING,   /* waits for the child and the buffered output, but no descendant */
    GYRE__PROCESS_FINISHED
} gyre__process_phase;

typedef struct {
    gyre_process *process;
    gyre_channel *channel; /* a reference, or null */
    bool is_open;          /* the channel has not closed */
    bool has_ended;        /* the channel has delivered EOF */
} gyre__process_stream;

struct gyre_process {
    gyre__refcount refcount;
    gyre_loop *loop; /* a weak reference */
    gyre_promise *promise;
    gyre_listener cancellation_listener;
    gyre__process_result *result; /* until the process is finished */
    gyre__child child;
    gyre__process_stream streams[GYRE__STDIO_COUNT];
    gyre_process_line_fn on_line;
    void *arg;
    int64_t max_line_size;

    gyre__process_phase phase;
    int64_t kill_delay, linger, poll_interval;
    int64_t termination_time; /* when SIGTERM was sent */
    int linger_step_count;    /* the steps that are used up */
    bool has_read_output;     /* since the last step */
    bool is_detached, finishes_on_drain;
    gyre_hold *hold;
    int pidfd;             /* or -1 */
    gyre_watcher *watcher; /* of `pidfd`; if null, `check_timer` polls for the exit */
    gyre_timer timeout_timer, phase_timer, check_timer;
};

/* gyre_process_spawn, after gyre__process_resolve_options. */
[[nodiscard]] int gyre__process_spawn(gyre_loop *loop, gyre__process_options *options,
                                      gyre_process **process);

/* Checks soon, outside the current callback, whether the process is finished. */
void gyre__process_schedule_check(gyre_process *self);
