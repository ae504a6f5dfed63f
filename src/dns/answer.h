/* The value of a lookup's future. */
#pragma once

#include "dns/address_order.h"
#include "dns/record_set.h"
#include <gyre/buffer.h>
#include <gyre/promise.h>

/* Completes `promise` with the sorted addresses of `results`, of which at least one is not null, or
 * else with -ENOMEM. */
void gyre__dns_deliver_answer(gyre_promise *promise, gyre_buffer_pool *pool,
                              gyre__dns_rank_cache *ranks, gyre__dns_record_set *const *results,
                              size_t result_count);
