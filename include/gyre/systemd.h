/** @file
 * Notifications to systemd, as sd_notify(3) describes: readiness, reloading, stopping, the
 * watchdog, and the new main process after a handover. In gyre::os. For socket activation, see
 * gyre_systemd_socket in gyre/handover.h.
 *
 * Without NOTIFY_SOCKET in the environment, or in a simulation, every function succeeds and sends
 * nothing. Any thread may call any function here until the notifier is freed. The environment is
 * not changed.
 *
 * A send does not block. While systemd's queue is full, a watchdog ping is dropped, and other
 * messages wait in order in a backlog, which a loop retries. If that loop terminates or the
 * notifier is freed first, it blocks for up to 1 s to send them, and logs a failure. */
#ifndef GYRE_SYSTEMD_H
#define GYRE_SYSTEMD_H

#include <gyre/handover.h>

/** Sends one process's notifications. */
typedef struct gyre_systemd_notifier gyre_systemd_notifier;

/** Set `group`, `loop` or both. Zero selects the default of any other field. */
typedef struct gyre_systemd_options {
    /** The loops to supervise. WATCHDOG=1 is sent four times in each watchdog timeout, but only if
     * every one of these loops has run since the previous ping. When any of them begins to shut
     * down after gyre_systemd_notify_ready, STOPPING=1 is sent. */
    gyre_group *group;
    gyre_loop *loop;
    /** A handover that is not ready yet, which must not be in use on another thread. The notifier
     * sends RELOADING=1 when a new process connects, and READY=1 if that process fails. If it
     * succeeds, the notifier sends its MAINPID with READY=1, and nothing afterwards. */
    gyre_handover *handover;
    /** The watchdog timeout, or GYRE_OFF for no pings. Default: WATCHDOG_USEC, if WATCHDOG_PID is
     * unset or names this process. With a `handover`, WATCHDOG_PID may name an earlier process, and
     * pings then begin at gyre_systemd_notify_ready. */
    int64_t watchdog_timeout;
} gyre_systemd_options;

/** Called by the inline wrapper below, which passes the struct size for ABI compatibility. */
GYRE_API int gyre_systemd_notifier_new_sized(const gyre_systemd_options *options, size_t size,
                                             gyre_systemd_notifier **notifier);

/** Creates a notifier, and starts the watchdog pings. The caller frees the notifier.
 * @return 0; -EINVAL, with a log line that names the option or environment variable; the error of
 * gyre_handover_set_observer; -EMFILE; -ENOMEM; as gyre_loop_submit. */
static inline int gyre_systemd_notifier_new(const gyre_systemd_options *options,
                                            gyre_systemd_notifier **notifier) {
    return gyre_systemd_notifier_new_sized(options, sizeof *options, notifier);
}

/** Sends any backlog, stops all notifications, and frees the notifier without waiting for the
 * loops. It may be called before or after the loops and the handover are freed. NULL is ignored. */
GYRE_API void gyre_systemd_notifier_free(gyre_systemd_notifier *notifier);

/** Sends `state`, which is assignments separated by newlines, such as "STATUS=3 clients".
 * @return 0; -EINVAL if `state` is NULL or empty; -ENOBUFS if the backlog has 64 messages (128 for
 * the functions below); -ENOMEM; the error of sendto, such as -ECONNREFUSED. */
GYRE_API int gyre_systemd_notify(gyre_systemd_notifier *notifier, const char *state);

/** Sends READY=1, after start-up or a reload. With a `handover`, it also sends this process's
 * MAINPID, so call it only after gyre_handover_ready has succeeded.
 * @return As gyre_systemd_notify. */
GYRE_API int gyre_systemd_notify_ready(gyre_systemd_notifier *notifier);

/** Sends RELOADING=1, with the MONOTONIC_USEC that Type=notify-reload requires. A successful
 * handover or gyre_systemd_notify_ready ends the reload.
 * @return As gyre_systemd_notify. */
GYRE_API int gyre_systemd_notify_reloading(gyre_systemd_notifier *notifier);

/** Sends STOPPING=1, unless it has been sent. Use it if the process drains its servers before it
 * shuts down its loops.
 * @return As gyre_systemd_notify. */
GYRE_API int gyre_systemd_notify_stopping(gyre_systemd_notifier *notifier);

#endif
