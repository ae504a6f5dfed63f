/* Selects the timeout of a server connection from its wait state. connection.c handles the expiry.
 */
#pragma once

#include "http/server/http1/connection.h"

/* Restarts the deadline if there was progress or the wait state changed. Must not be called while
 * `is_dispatching`. */
void gyre__http_timeout_update(gyre__http_server_connection *self);

/* Records progress. The deadline restarts immediately, or after the current dispatch. */
void gyre__http_timeout_restart(gyre__http_server_connection *self);

/* For the deadline's callback. Returns true if the timeout applies, and false after restarting the
 * deadline. */
bool gyre__http_timeout_confirm_expiry(gyre__http_server_connection *self);

/* Keeps a draining channel open while a request may be in flight. */
void gyre__http_timeout_update_drain(gyre__http_server_connection *self);
