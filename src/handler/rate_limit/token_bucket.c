/* The mutable state of a bucket is one atomic value, `empty_time`: the time at which the bucket was
 * or will be empty. It therefore needs neither a lock nor a refill timer. */
#include "handler/rate_limit/token_bucket.h"

#include "util/refcount.h"
#include "util/validator.h"
#include <gyre/services.h>
#include <stdatomic.h>

enum { CHUNKS_PER_SECOND = 50, DEFAULT_BURSTS_PER_SECOND = 10 };

struct gyre_token_bucket {
    _Atomic int64_t empty_time;
    gyre__refcount ref_count;
    double rate; /* bytes per second */
    int64_t fill_duration;
    uint64_t chunk_size; /* the smallest reservation that is worth a timer */
    gyre_buffer_pool *pool;
};

static int64_t get_refill_duration(const gyre_token_bucket *bucket, uint64_t bytes) {
    return GYRE_US((double)bytes * 1e6 / bucket->rate);
}

static uint64_t get_refilled_bytes(const gyre_token_bucket *bucket, int64_t duration,
                                   uint64_t max_bytes) {
    double bytes = duration > 0 ? (double)duration * bucket->rate / 1e9 : 0;
    return bytes < (double)max_bytes ? (uint64_t)bytes : max_bytes;
}

gyre__token_reservation gyre__token_bucket_reserve(gyre_token_bucket *bucket,
                                                   uint64_t requested_bytes, int64_t now) {
    gyre__token_reservation reservation = {0, now};
    if (!requested_bytes) return reservation;
    uint64_t min_bytes = GYRE__MIN(requested_bytes, bucket->chunk_size);
    int64_t earliest_refill_start = now - bucket->fill_duration;
    /* Relaxed: the time guards no memory. */
    int64_t empty_time = atomic_load_explicit(&bucket->empty_time, memory_order_relaxed);
    do {
        int64_t refill_start = GYRE__MAX(empty_time, earliest_refill_start);
        uint64_t available_bytes =
            requested_bytes > min_bytes
                ? get_refilled_bytes(bucket, now - refill_start, requested_bytes)
                : 0;
        reservation.bytes = GYRE__MAX(available_bytes, min_bytes);
        reservation.available_time =
            gyre_time_after(refill_start, get_refill_duration(bucket, reservation.bytes));
    } while (!atomic_compare_exchange_weak_explicit(&bucket->empty_time, &empty_time,
                                                    reservation.available_time,
                                                    memory_order_relaxed, memory_order_relaxed));
    return reservation;
}

int gyre_token_bucket_new(gyre_loop *loop, int64_t rate, int64_t burst,
                          gyre_token_bucket **bucket) {
    gyre__validator validator = {.function = "gyre_token_bucket_new"};
    gyre__validate_range(&validator, "rate", rate, 1, INT64_MAX, "");
    burst = gyre__resolve_option(&validator, "burst", burst,
                                 GYRE__MAX(rate / DEFAULT_BURSTS_PER_SECOND, 1), 1, INT64_MAX);
    int error = gyre__validator_report(&validator, loop);
    if (error) return error;
    int64_t chunk_size = GYRE__MAX(rate / CHUNKS_PER_SECOND, 1);

    gyre_token_bucket *self = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *self);
    if (!self) return -ENOMEM;
    atomic_init(&self->empty_time, INT64_MIN);
    gyre__refcount_init(&self->ref_count, 1);
    self->rate = (double)rate;
    /* Adds 1 ns, since rounding could otherwise leave a full bucket one byte short. */
    self->fill_duration = gyre_time_after(get_refill_duration(self, (uint64_t)burst), 1);
    self->chunk_size = (uint64_t)GYRE__MIN(chunk_size, burst);
    self->pool = gyre_loop_buffers(loop);
    *bucket = self;
    return 0;
}

void gyre_token_bucket_release(gyre_token_bucket *bucket) {
    if (bucket && gyre__refcount_decrement(&bucket->ref_count))
        gyre_buffer_pool_free(bucket->pool, bucket, sizeof *bucket);
}

int gyre__token_bucket_add_handler(const char *function, gyre_channel *channel,
                                   const gyre_handler *handler,
                                   const gyre_rate_limit_options *user_options, size_t size,
                                   gyre_context **added) {
    gyre_loop *loop = gyre_channel_loop(channel);
    gyre__validator validator = {.function = function};
    gyre_rate_limit_options options;
    gyre__copy_options(&validator, &options, sizeof options, user_options, size);
    if (options.shared && (options.rate || options.burst))
        gyre__validator_fail(&validator,
                             "rate is %" PRId64 " and burst is %" PRId64
                             "; expected 0 for both when shared is set",
                             options.rate, options.burst);
    int error = gyre__validator_report(&validator, loop);
    if (error) return error;

    gyre_token_bucket *bucket = options.shared;
    if (bucket)
        gyre__refcount_increment(&bucket->ref_count);
    else
        error = gyre_token_bucket_new(loop, options.rate, options.burst, &bucket);
    if (!error)
        error = gyre_pipeline_insert(channel, GYRE_PLACE_LAST, nullptr, handler, bucket, added);
    if (error) gyre_token_bucket_release(bucket);
    return error;
}
