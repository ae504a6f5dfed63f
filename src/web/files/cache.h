/* Each loop's cache of small files. It holds no descriptors. Loop only. */
#pragma once

#include "web/files/lookup.h"

/* Returns a sequence number for a request that the loop has received, if the file of `query` is in
 * such demand that other requests of this turn are likely to be for it too. Otherwise returns 0. */
uint64_t gyre__web_join_file_check(gyre_loop *loop, const gyre_web_files *files,
                                   const gyre__web_file_query *query);

/* If the file for `query` is cached and has not changed, fills in `file`, which the caller closes.
 * A check that was made after `sequence_number` was issued is not repeated, unless that is 0. */
bool gyre__web_find_cached_file(gyre_loop *loop, const gyre_web_files *files,
                                const gyre__web_file_query *query, uint64_t sequence_number,
                                gyre__web_file *file);

/* Adds `file` if it is cacheable and memory is available. It shares the file's content. */
void gyre__web_cache_file(gyre_loop *loop, const gyre_web_files *files,
                          const gyre__web_file_query *query, const gyre__web_file *file);
