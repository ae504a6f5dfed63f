/* The stream of one call. It may outlive the call, to finish an upload or to be reset. */
#pragma once

#include "http2/client/connection.h"

extern const gyre_http_connection_operations gyre__http2_client_operations;
extern const gyre__http2_role gyre__http2_client_role;
