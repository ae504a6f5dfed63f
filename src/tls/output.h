/* The outbound direction: queues writes, and encrypts them into records. */
#pragma once

#include "tls/connection.h"

/* Implements the handler's `write` callback. */
int gyre__tls_output_write(gyre__tls_connection *self, gyre_message message, gyre_task_fn done,
                           void *arg);

/* Encrypts the next window of pending writes, unless the previous window is still being sent. Sends
 * close_notify after the last write if a shutdown is pending. Never calls a write's completion. */
void gyre__tls_output_flush(gyre__tls_connection *self);

/* Completes all pending writes with `error`. */
void gyre__tls_output_fail_pending(gyre__tls_connection *self, int error);

/* Lists the memory of the pending writes. */
void gyre__tls_output_add_to_migration(gyre__tls_connection *self, gyre_migration *migration);
