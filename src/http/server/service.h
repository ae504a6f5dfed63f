/* A service's effective timeouts. They are resolved on use, since the struct is the caller's. */
#pragma once

#include "util/math.h"
#include <gyre/clock.h>
#include <gyre/http_server.h>

static inline int64_t gyre__http_resolve_timeout(int64_t option, int64_t default_timeout) {
    return option == GYRE_OFF ? GYRE_FOREVER : option ? option : default_timeout;
}

static inline int64_t gyre__http_get_head_timeout(const gyre_http_service *service) {
    return gyre__http_resolve_timeout(service->head_timeout, GYRE_SECONDS(10));
}

static inline int64_t gyre__http_get_idle_timeout(const gyre_http_service *service) {
    return gyre__http_resolve_timeout(service->idle_timeout, GYRE_SECONDS(60));
}

static inline int64_t gyre__http_get_response_timeout(const gyre_http_service *service,
                                                      bool input_ended) {
    int64_t timeout = gyre__http_resolve_timeout(service->response_timeout, GYRE_MINUTES(5));
    if (!input_ended) return timeout;
    return GYRE__MIN(timeout,
                     gyre__http_resolve_timeout(service->half_close_timeout, GYRE_SECONDS(10)));
}

/* Returns 0 if the period is disabled. */
static inline int64_t gyre__http_get_grace_period(const gyre_http_service *service) {
    if (service->drain_grace_period == GYRE_OFF) return 0;
    return GYRE__MIN(gyre__http_resolve_timeout(service->drain_grace_period, GYRE_SECONDS(2)),
                     gyre__http_get_idle_timeout(service));
}
