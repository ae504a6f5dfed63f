#include "http/server/service.h"

#include "http/codec/parser.h"
#include <gyre/http_protocol.h>

static void copy_service(gyre__validator *validator, gyre_http_service *copy,
                         const gyre_http_service *original, size_t size) {
    gyre__validate_not_null(validator, "service", original);
    gyre__copy_options(validator, copy, sizeof *copy, original, size);
    gyre_http_service service = *copy; /* the checks replace zeroes with defaults */
    if (!service.request && !service.head)
        gyre__validator_fail(validator,
                             "request and head are NULL; expected at least one callback");
    GYRE__RESOLVE_LIMIT(validator, &service, head_timeout, GYRE_FOREVER);
    GYRE__RESOLVE_LIMIT(validator, &service, idle_timeout, GYRE_FOREVER);
    GYRE__RESOLVE_LIMIT(validator, &service, response_timeout, GYRE_FOREVER);
    GYRE__RESOLVE_LIMIT(validator, &service, half_close_timeout, GYRE_FOREVER);
    GYRE__RESOLVE_LIMIT(validator, &service, drain_grace_period, GYRE_FOREVER);
    gyre__http_validate_limits(validator, &service.limits);
}

int gyre_http_validate_service(const gyre_http_service *service, size_t size, gyre_logger logger,
                               const char *function) {
    gyre__validator validator = {.function = function};
    copy_service(&validator, &(gyre_http_service){}, service, size);
    return gyre__validator_report_to_logger(&validator, logger, "gyre");
}

int gyre_http_resolve_service(const gyre_http_service *service, size_t size,
                              gyre_http_service *resolved, gyre_loop *loop, const char *function) {
    gyre__validator validator = {.function = function};
    copy_service(&validator, resolved, service, size);
    int error = gyre__validator_report(&validator, loop);
    if (error) return error;
    resolved->head_timeout = gyre__http_get_head_timeout(resolved);
    resolved->idle_timeout = gyre__http_get_idle_timeout(resolved);
    resolved->half_close_timeout = gyre__http_get_response_timeout(resolved, true);
    resolved->response_timeout = gyre__http_get_response_timeout(resolved, false);
    if (resolved->drain_grace_period != GYRE_OFF)
        resolved->drain_grace_period = gyre__http_get_grace_period(resolved);
    resolved->limits = gyre__http_resolve_limits(&resolved->limits);
    return 0;
}
