/** @file
 * Handlers that limit a channel's read or write rate with a token bucket.
 *
 * They split buffers and file regions into chunks to smooth the rate, and coalesce small delayed
 * writes. Add them first, next to the socket, where that cannot affect framing. A message of
 * another type is not split, and counts as its type's `size`. */
#ifndef GYRE_RATE_LIMIT_H
#define GYRE_RATE_LIMIT_H

#include <gyre/pipeline.h>

/** A rate limit that several channels share in turn. The channels may be on any loops that use the
 * same clock. */
typedef struct gyre_token_bucket gyre_token_bucket;

/** Creates a full bucket, with `rate` and `burst` as in the options below. `loop` provides only the
 * allocator and logger. The caller releases the bucket. Any thread.
 * @return 0; -EINVAL, with a log line; -ENOMEM. */
GYRE_API int gyre_token_bucket_new(gyre_loop *loop, int64_t rate, int64_t burst,
                                   gyre_token_bucket **bucket);

/** Releases the caller's reference. Each handler has its own reference. Any thread. NULL is
 * ignored. */
GYRE_API void gyre_token_bucket_release(gyre_token_bucket *bucket);

/** Set either `rate` or `shared`. */
typedef struct gyre_rate_limit_options {
    /** Bytes per second. */
    int64_t rate;
    /** The bucket's capacity: the bytes that may pass at once after an idle period. Default: a
     * tenth of `rate`. */
    int64_t burst;
    gyre_token_bucket *shared;
} gyre_rate_limit_options;

/** The implementation of the inline API below. `size` lets the struct grow. */
GYRE_API int gyre_read_rate_limit_add_sized(gyre_channel *channel,
                                            const gyre_rate_limit_options *options, size_t size,
                                            gyre_context **added);
GYRE_API int gyre_write_rate_limit_add_sized(gyre_channel *channel,
                                             const gyre_rate_limit_options *options, size_t size,
                                             gyre_context **added);

/** Adds a handler at the end of the pipeline that pauses input while it is over the rate. `added`,
 * unless NULL, receives its context; removing the handler passes its buffered data on. Loop only.
 * @return As gyre_pipeline_add; -EINVAL, with a log line that names the option. */
static inline int gyre_read_rate_limit_add(gyre_channel *channel,
                                           const gyre_rate_limit_options *options,
                                           gyre_context **added) {
    return gyre_read_rate_limit_add_sized(channel, options, sizeof *options, added);
}

/** As gyre_read_rate_limit_add, for output. Delayed output counts as queued. Writes, their
 * completions and the end of output keep their order. */
static inline int gyre_write_rate_limit_add(gyre_channel *channel,
                                            const gyre_rate_limit_options *options,
                                            gyre_context **added) {
    return gyre_write_rate_limit_add_sized(channel, options, sizeof *options, added);
}

#endif
