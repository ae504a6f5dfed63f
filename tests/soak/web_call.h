/* The calls of a WEB session. They run concurrently, and each draws its own handler and coding,
 * and whether it is paused, cancelled or aborted by the server. Each part of a response is compared
 * with the expected bytes as it arrives. */
#pragma once

#include "soak/session.h"

/* The calls that received a complete response, by handler and by coding. */
extern atomic_long soak_handler_counts[HANDLER_COUNT], soak_coding_counts[CODING_COUNT];

void soak_create_web_client(session *owner);

/* Unless it returns an error, it calls soak_finish_web_call later. */
int soak_start_web_call(session *owner, message_header header);
