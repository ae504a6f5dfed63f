/* A connection has one deadline, which serves three timeouts: the handshake timeout, the record
 * timeout, and the grace period for which a drain waits for input in flight. */
#pragma once

#include "tls/connection.h"

[[nodiscard]] int gyre__tls_timeouts_start_handshake(gyre__tls_connection *self);

void gyre__tls_timeouts_finish_handshake(gyre__tls_connection *self);

/* Restarts or stops the deadline, and holds the channel during a grace period. Called after input
 * and when a drain begins. Does nothing unless `phase` is GYRE__TLS_OPEN. */
void gyre__tls_timeouts_update(gyre__tls_connection *self);

/* Called when plaintext is delivered. From then on, later handlers hold the channel themselves. */
void gyre__tls_timeouts_end_grace_period(gyre__tls_connection *self);
