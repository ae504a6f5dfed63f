/** @file
 * Standard middleware: an access log, a request deadline and CORS. Link with gyre::web.
 *
 * Each `use` function is a set-up call of the router, with `scope` and errors as for
 * gyre_web_router_use. Options are copied, and zero selects the default of each field. */
#ifndef GYRE_WEB_MIDDLEWARE_H
#define GYRE_WEB_MIDDLEWARE_H

#include <gyre/web_router.h>

typedef struct gyre_web_access_log_options {
    /** Receives the lines, and must stay open until the router is freed. Default: standard output.
     */
    int fd;
    /** Omits the query of the target and of `Referer`, which may hold secrets. */
    bool omits_query;
    /** The bytes of lines that may wait while others are being written. Further lines are dropped,
     * and the router's logger gets their number. From 16 KiB to 1 GiB; default 4 MiB. */
    int64_t buffer_size;
    /** How long gyre_web_router_free waits for a pipe, socket or terminal that accepts nothing,
     * before it drops the remaining lines. Default 5 s. */
    int64_t close_timeout;
} gyre_web_access_log_options;

typedef struct gyre_web_deadline_options {
    /** The time from the request's head to the response's head. Default 30 s. */
    int64_t timeout;
    /** From 400 to 599. Default 503. */
    int status;
    /** Also limits a response that is being streamed, and aborts it on expiry. */
    bool includes_response_body;
} gyre_web_deadline_options;

/** Each string is a comma-separated list. */
typedef struct gyre_web_cors_options {
    /** Required: origins such as "https://example.com, http://localhost:3000", or "*" for all. */
    const char *origins;
    /** Default "GET, HEAD, POST, PUT, PATCH, DELETE". */
    const char *methods;
    /** The request fields that a script may set, or "*". Default "Authorization, Content-Type". */
    const char *request_fields;
    /** The response fields that a script may read, besides the CORS-safelisted ones. */
    const char *exposed_fields;
    /** Lets scripts read the responses to requests with cookies. Invalid with the origin "*". */
    bool allows_credentials;
    /** How long a browser may cache a preflight, or GYRE_OFF. Default 10 minutes. */
    int64_t max_age;
} gyre_web_cors_options;

/** The functions behind the inline wrappers below. The size arguments let the structs grow. */
GYRE_API int gyre_web_use_access_log_sized(gyre_web_router *router, const char *scope,
                                           const gyre_web_access_log_options *options, size_t size);
GYRE_API int gyre_web_use_deadline_sized(gyre_web_router *router, const char *scope,
                                         const gyre_web_deadline_options *options, size_t size);
GYRE_API int gyre_web_use_cors_sized(gyre_web_router *router, const char *scope,
                                     const gyre_web_cors_options *options, size_t size);

/** Logs each request when it finishes, in the Combined Log Format, followed by its duration in
 * seconds and the name of its error or `-`. The status is 499 if no response was sent. One thread
 * writes the lines, and gyre_web_router_free waits for it. Add the log first, so that it sees the
 * requests that other middleware answers. `options` may be NULL. */
static inline int gyre_web_use_access_log(gyre_web_router *router, const char *scope,
                                          const gyre_web_access_log_options *options) {
    return gyre_web_use_access_log_sized(router, scope, options, sizeof *options);
}

/** Fails an exchange with -ETIMEDOUT, as gyre_http_fail does, unless its response starts in time.
 * That cancels its fiber. If several deadlines apply, the earliest expires. `options` may be NULL.
 */
static inline int gyre_web_use_deadline(gyre_web_router *router, const char *scope,
                                        const gyre_web_deadline_options *options) {
    return gyre_web_use_deadline_sized(router, scope, options, sizeof *options);
}

/** Returns the time on the loop's clock of the earliest deadline of `exchange`, or GYRE_FOREVER.
 * Loop only. */
GYRE_API int64_t gyre_web_get_deadline(const gyre_http_exchange *exchange);

/** Answers preflight requests, with 403 if they are not allowed. In every other response it
 * replaces the CORS fields, and adds `Vary: Origin` unless `origins` is "*". Add it before
 * authentication, since a preflight has no credentials. `scope` must be a prefix. */
static inline int gyre_web_use_cors(gyre_web_router *router, const char *scope,
                                    const gyre_web_cors_options *options) {
    return gyre_web_use_cors_sized(router, scope, options, sizeof *options);
}

#endif
