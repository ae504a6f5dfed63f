/* A notifier, and its monitors: the notifier's state on each supervised loop.
 *
 * The user, the handover and each monitor have one reference. Messages are sent under `lock`, so
 * that none follows the MAINPID of a new process, and none is sent after the notifier is freed. */
#pragma once

#include "os/systemd/environment.h"
#include "util/refcount.h"
#include <gyre/shutdown.h>
#include <gyre/systemd.h>
#include <gyre/timer.h>
#include <pthread.h>
#include <sys/queue.h>

typedef struct {
    gyre_systemd_notifier *notifier;
    gyre_loop *loop;    /* a weak reference */
    bool is_responsive; /* under `lock`: has run since the last ping, or has stopped */
    bool is_stopped;    /* written under `lock`, on the loop */

    /* For the loop's thread. */
    gyre_timer timer;
    gyre_hold *hold; /* only to learn of a shutdown */
} gyre__loop_monitor;

struct gyre_systemd_notifier {
    gyre__refcount refcount;
    gyre_buffer_pool *pool;
    gyre__systemd_environment environment;
    int64_t ping_interval; /* 0 for no pings */
    bool has_handover;
    int fd; /* or -1; closed when the user frees the notifier */

    pthread_mutex_t lock;
    /* Under `lock`. */
    bool is_enabled; /* false without NOTIFY_SOCKET, once replaced, and once freed */
    bool may_ping, is_ready, is_stopping;
    size_t responsive_count;
    STAILQ_HEAD(, gyre__notification) backlog;
    size_t backlog_count;
    bool is_retrying; /* a task or `retry_timer` is pending, and has a reference */
    gyre_timer retry_timer;

    size_t started_count; /* of `monitors`; for the user's thread */
    size_t monitor_count;
    gyre__loop_monitor monitors[];
};

/* All functions are for any thread that has a reference. */

void gyre__notifier_release(gyre_systemd_notifier *notifier);

/* Sends STOPPING=1 if the process has been ready, and logs a failure. */
void gyre__notifier_on_shutdown(gyre_systemd_notifier *notifier);
