/* Records requests in a gyre_http_metrics. Any thread. */
#pragma once

#include <gyre/http_metrics.h>

/* Returns the `start_time` for gyre__http_metrics_end. */
int64_t gyre__http_metrics_begin(gyre_http_metrics *metrics, int major_version);

/* `status` is 0 if no response was sent. */
void gyre__http_metrics_end(gyre_http_metrics *metrics, int major_version, int status, int error,
                            int64_t start_time);

/* For a request that has no exchange, and so no duration. */
void gyre__http_metrics_count_rejection(gyre_http_metrics *metrics, int major_version, int status);
