/* The inbound direction: runs the handshake, and decrypts records. */
#pragma once

#include "tls/connection.h"

/* Starts the handshake timeout. */
[[nodiscard]] int gyre__tls_input_init(gyre__tls_connection *self);

/* Queues the step that sends the ClientHello. Does nothing on a server. */
[[nodiscard]] int gyre__tls_input_start_client_handshake(gyre__tls_connection *self);

/* `data` is borrowed. */
void gyre__tls_input_receive(gyre__tls_connection *self, gyre_buffer *data);

/* After a pause or a yield: decrypts `pending_input`, and then calls gyre__tls_input_report_end. */
void gyre__tls_input_resume(gyre__tls_connection *self);

/* Reports a deferred error or the transport's EOF, once all earlier input has been delivered. */
void gyre__tls_input_report_end(gyre__tls_connection *self);

/* Drops `pending_input` and all later input. */
void gyre__tls_input_discard(gyre__tls_connection *self);
