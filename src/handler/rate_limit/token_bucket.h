/* The token bucket of the read and write rate limits. A token is one byte. */
#pragma once

#include <gyre/rate_limit.h>

typedef struct {
    uint64_t bytes;
    int64_t available_time;
} gyre__token_reservation;

/* Reserves the available tokens, up to `requested_bytes`. If fewer than a chunk are available,
 * reserves a chunk at a later `available_time`, after earlier reservations. Any thread. */
gyre__token_reservation gyre__token_bucket_reserve(gyre_token_bucket *bucket,
                                                   uint64_t requested_bytes, int64_t now);

/* Adds `handler` with the bucket that `user_options` describe as its arg. The handler owns a
 * reference to the bucket, and its `added` must not fail. `function` is for the log. */
[[nodiscard]] int gyre__token_bucket_add_handler(const char *function, gyre_channel *channel,
                                                 const gyre_handler *handler,
                                                 const gyre_rate_limit_options *user_options,
                                                 size_t size, gyre_context **added);
