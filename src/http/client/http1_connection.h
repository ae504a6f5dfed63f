/* The handler of every new connection, and of one that uses HTTP/1.1. */
#pragma once

#include "http/client/connection_pool.h"

int gyre__http1_connection_add_handler(gyre_channel *channel, gyre__http_origin *origin);
