/* The part of gyre_pool that is private to the executor. */
#pragma once

#include <gyre/pool.h>

/* Records that `owner` frees the pool when it terminates, so that a job's wait for that termination
 * returns -EDEADLK. Call it before the first job. */
void gyre__pool_set_owner(gyre_pool *pool, const gyre_loop *owner);

/* Any thread. Returns whether a job or cleanup is ready or running. */
bool gyre__pool_is_busy(gyre_pool *pool);
