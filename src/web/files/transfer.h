/* A response that cannot be sent at once: its lookup blocks, or its body has several parts. */
#pragma once

#include "web/files/lookup.h"

/* Responds with `file`, which it takes over, also on failure. If `file` is NULL, it looks `query`
 * up on the pool. Returns as gyre_http_respond. */
int gyre__web_start_transfer(gyre_web_files *files, gyre_http_exchange *exchange,
                             const gyre_http_message *request, const gyre__web_file_query *query,
                             gyre__web_file *file);

/* The same for a request without conditions, after gyre__web_join_file_check. */
int gyre__web_start_deferred_transfer(gyre_web_files *files, gyre_http_exchange *exchange,
                                      const gyre_http_message *request,
                                      const gyre__web_file_query *query, uint64_t sequence_number);
