/* Sends a notifier's messages without blocking. While systemd's queue is full, they wait in order
 * in a backlog, which a timer on one of the loops retries. For any thread that has a reference. */
#pragma once

#include "os/systemd/notifier.h"

/* The backlog's limits. The second leaves space for the messages that change the service's state.
 */
enum { GYRE__NOTIFIER_MAX_USER_BACKLOG = 64, GYRE__NOTIFIER_MAX_BACKLOG = 128 };

/* Requires `lock`. Bypasses the backlog, and so can return -EAGAIN. */
int gyre__notifier_try_send(gyre_systemd_notifier *notifier, const char *state);

/* Requires `lock`. Returns -ENOBUFS if `max_backlog_count` messages are waiting. */
int gyre__notifier_send(gyre_systemd_notifier *notifier, const char *state,
                        size_t max_backlog_count);

/* Takes `lock`. Blocks for up to 1 s to send the backlog, and then drops the rest. */
void gyre__notifier_flush(gyre_systemd_notifier *notifier);

/* Logs `error` unless it is 0. The log's callback may use the notifier, so release `lock` first. */
void gyre__notifier_log_error(gyre_systemd_notifier *notifier, int error);
