/** @file
 * Statistics of an HTTP server's requests, for each version of HTTP. Set a service's `metrics` to
 * collect them. Services on any number of loops may share one object. Any thread. */
#ifndef GYRE_HTTP_METRICS_H
#define GYRE_HTTP_METRICS_H

#include <gyre/http_server.h>

enum { GYRE_HTTP_DURATION_BUCKET_COUNT = 16 };

/** A snapshot. Requests that end while it is taken may be counted in only some of its fields. */
typedef struct gyre_http_stats {
    /** Finished requests by the first digit of their status, or at index 0 if none was sent. This
     * includes requests that the server rejected itself. */
    uint64_t request_counts[6];
    /** Those of the above that ended with an error, such as a reset or a rejection. */
    uint64_t failure_count;
    /** The requests in progress. In HTTP/2, these are the open streams. */
    uint64_t open_count;
    /** The time from a request's head to the end of its response, in total and as a histogram. A
     * bucket has the durations up to gyre_http_get_duration_bound that no earlier bucket has. */
    uint64_t total_microseconds;
    uint64_t duration_counts[GYRE_HTTP_DURATION_BUCKET_COUNT];
} gyre_http_stats;

/** Creates an object with all counts at zero.
 * @return 0; -ENOMEM. */
GYRE_API int gyre_http_metrics_new(gyre_http_metrics **metrics);

/** Frees `metrics`, after the channels of its services have closed. NULL is ignored. */
GYRE_API void gyre_http_metrics_free(gyre_http_metrics *metrics);

/** The function behind gyre_http_metrics_get. `size` lets the struct grow. */
GYRE_API void gyre_http_metrics_get_sized(const gyre_http_metrics *metrics, int major_version,
                                          gyre_http_stats *stats, size_t size);

/** Fills in `stats` for `major_version`, or for all versions together if that is 0. */
static inline void gyre_http_metrics_get(const gyre_http_metrics *metrics, int major_version,
                                         gyre_http_stats *stats) {
    gyre_http_metrics_get_sized(metrics, major_version, stats, sizeof *stats);
}

/** Returns the upper bound of a bucket, from 100 microseconds. The last bucket's is GYRE_FOREVER.
 */
GYRE_API int64_t gyre_http_get_duration_bound(size_t bucket_index);

/** Appends the metrics to `text` in the Prometheus format, with a `version` label. `text` may be
 * the result of gyre_metrics_format.
 * @return 0; -ENOMEM, after which `text` may have a part of them. */
GYRE_API int gyre_http_metrics_format(const gyre_http_metrics *metrics, gyre_buffer *text);

#endif
