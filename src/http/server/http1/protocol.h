/* The output of an HTTP/1.1 connection: the operations that its exchanges call. */
#pragma once

#include "http/server/http1/connection.h"

/* Its stream is a gyre__http_server_connection. */
extern const gyre_http_protocol gyre__http1_protocol;

/* Frees `large_body`, passes on an end of output that was delayed for it, and clears
 * `queued_bytes`. */
void gyre__http1_release_output(gyre__http_server_connection *self);
