/** @file
 * Routes and middleware, for both HTTP versions. Link with gyre::web.
 *
 *     gyre_web_router_new(nullptr, &router);
 *     gyre_web_router_use(router, "/admin", &(gyre_web_middleware){.head = authenticate});
 *     gyre_web_router_add(router, "GET /users/{id}", &(gyre_web_route){.request = get_user});
 *     gyre_web_router_add(router, "PUT /files/{path...}", &(gyre_web_route){.fiber = store_file});
 *     gyre_http_service service = {.limits.body = 1 << 20};
 *     if (gyre_web_router_build(router, &service) < 0) ...
 *
 * A pattern is an optional method and a space, and a path. Each segment of the path is one of:
 *
 * - a literal, which is compared with the request's segment after both are percent-decoded;
 * - a parameter `{name}`, which matches any segment that is not empty;
 * - as the last, a wildcard `{name...}` or `{...}`, which matches zero or more segments.
 *
 * If several routes match, the first segment in which they differ decides, in the order above. Then
 * a route with the request's method precedes GET for HEAD, which precedes a route with no method.
 * A trailing slash is significant. Without a route the router sends 404, or 405 with `Allow`, or
 * 204 with `Allow` for OPTIONS.
 *
 * No other spelling of a path bypasses a prefix. A path gets 400 if it has a dot segment, an empty
 * segment before the last, an encoded slash or NUL, an invalid escape, a backslash or `#`.
 *
 * One thread sets a router up. After gyre_web_router_build it is immutable, and all loops share it,
 * so handlers and middleware run concurrently. If a set-up call fails, so does the build: it is
 * enough to check that. */
#ifndef GYRE_WEB_ROUTER_H
#define GYRE_WEB_ROUTER_H

#include <gyre/fiber_http.h>
#include <gyre/http_filter.h>
#include <gyre/log.h>

typedef struct gyre_web_router gyre_web_router;

/** Zero selects the default of each field. */
typedef struct gyre_web_router_options {
    /** Receives the errors of set-up. */
    gyre_logger logger;
    /** Receives the head of a request whose path no route matches. Default: a plain 404. */
    gyre_http_request_fn not_found;
    void *arg;
    /** Accepts `%2F` as a part of a segment, and `//` as an empty segment. A handler or upstream
     * server that then merges or splits segments can serve a path that its middleware has not seen.
     */
    bool allows_encoded_slashes, allows_empty_segments;
} gyre_web_router_options;

/** The handlers of a route: `fiber`, or at least one of `request` and `head`. */
typedef struct gyre_web_route {
    /** As in gyre_http_service: the complete request, and the head from which to stream the body.
     */
    gyre_http_request_fn request, head;
    /** Runs as by gyre_http_spawn_fiber, from the request's head. */
    gyre_http_fiber_fn fiber;
    /** Starts `fiber` only with the complete request, under the service's `limits.body`. */
    bool aggregates_body;
    void *arg;
    /** Optional. Called once with `arg`, when the router is freed or refuses the route. */
    void (*destroy)(void *arg);
} gyre_web_route;

typedef struct gyre_web_middleware {
    /** Receives the head of each request in the middleware's scope, and either responds or calls
     * gyre_web_continue. To do so later, it retains the exchange; the body is not read until then.
     * To keep state, change the response or learn its status, size and end, it adds a filter. It
     * must leave gyre_http_watch to the route. */
    gyre_http_request_fn head;
    void *arg;
    /** Optional. As in gyre_web_route. */
    void (*destroy)(void *arg);
    /** Optional. As in gyre_http_service; called only if the scope is "/". */
    void (*rejected)(void *arg, gyre_channel *channel, int status, int error);
} gyre_web_middleware;

/** The functions behind the inline wrappers below. The size arguments let the structs grow. */
GYRE_API int gyre_web_router_new_sized(const gyre_web_router_options *options, size_t size,
                                       gyre_web_router **router);
GYRE_API int gyre_web_router_add_sized(gyre_web_router *router, const char *pattern,
                                       const gyre_web_route *route, size_t size);
GYRE_API int gyre_web_router_use_sized(gyre_web_router *router, const char *scope,
                                       const gyre_web_middleware *middleware, size_t size);

/** Creates an empty router. `options` may be NULL.
 * @return 0; -EINVAL, with a log line; -ENOMEM. */
static inline int gyre_web_router_new(const gyre_web_router_options *options,
                                      gyre_web_router **router) {
    return gyre_web_router_new_sized(options, sizeof *options, router);
}

/** Frees a router, once every channel that it serves has closed and its fibers have returned. NULL
 * is ignored. */
GYRE_API void gyre_web_router_free(gyre_web_router *router);

/** Adds a route. `pattern` and `route` are copied.
 * @return 0; -ENOMEM; with a log line: -EINVAL; -EEXIST if another route has the same method and
 * matches the same paths; -EBUSY after gyre_web_router_build. */
static inline int gyre_web_router_add(gyre_web_router *router, const char *pattern,
                                      const gyre_web_route *route) {
    return gyre_web_router_add_sized(router, pattern, route, sizeof *route);
}

/** Adds middleware, which runs after the middleware that was added earlier, and before the route.
 * `scope` and `middleware` are copied. `scope` is one of:
 *
 * - "/", for every request, including those that get 400 for their path;
 * - a prefix such as "/admin" or "/users/{id}", for that path and all below it, whichever route
 *   matches, if any;
 * - a route's pattern with its method, such as "DELETE /users/{id}", for that route only.
 * @return As gyre_web_router_add, except -EEXIST. */
static inline int gyre_web_router_use(gyre_web_router *router, const char *scope,
                                      const gyre_web_middleware *middleware) {
    return gyre_web_router_use_sized(router, scope, middleware, sizeof *middleware);
}

/** Moves the routes and middleware of `child` below `prefix`, as if they were added now, and frees
 * `child`, also on failure. The options of `router` apply. The child's path "/" becomes `prefix`.
 * @return As gyre_web_router_add; the first error of the set-up of `child`. */
GYRE_API int gyre_web_router_mount(gyre_web_router *router, const char *prefix,
                                   gyre_web_router *child);

/** Makes gyre_web_router_build fail with `error`, which is negative, and returns `error`. For a
 * function that cannot create the middleware or route that it was to add. */
GYRE_API int gyre_web_router_fail(gyre_web_router *router, int error);

/** Returns the logger for the errors of set-up. Any thread. */
GYRE_API gyre_logger gyre_web_router_get_logger(const gyre_web_router *router);

/** Ends the set-up, and sets `request`, `head`, `rejected` and `arg` of `service`, which must be
 * NULL. The other fields keep the caller's limits and timeouts. It may be called for several
 * services.
 * @return 0; the first error of the set-up; -ENOMEM; -EINVAL, with a log line, also if a scope
 * names a route that does not exist. */
GYRE_API int gyre_web_router_build(gyre_web_router *router, gyre_http_service *service);

/** Passes the request from the middleware that has it to the next, or to the route. That runs after
 * the current callback has returned. Loop only.
 * @return 0; GYRE_ECLOSED if the exchange has finished; -EALREADY if no middleware has the request;
 * GYRE_EWRONGTHREAD. */
GYRE_API int gyre_web_continue(gyre_http_exchange *exchange);

/** Adds `filter` to `exchange` and returns its zeroed state, for middleware. On failure it fails
 * the exchange with 503 and returns NULL. Loop only. */
GYRE_API void *gyre_web_add_state(gyre_http_exchange *exchange, const gyre_http_filter *filter);

/** Returns the state of `filter` in `exchange`, or NULL. As gyre_http_find_filter. */
GYRE_API void *gyre_web_get_state(const gyre_http_exchange *exchange,
                                  const gyre_http_filter *filter);

/* The functions below apply the route's pattern, or in middleware its scope, to `request`, which
 * may be a copy. Any thread, while the caller has the request. */

/** Percent-decodes a parameter or wildcard into the NUL-terminated string `value`. The value of a
 * wildcard has no leading slash.
 * @return The length; -ENOENT; -ERANGE if the string and its terminator exceed `capacity`. */
GYRE_API int gyre_web_get_parameter(const gyre_http_exchange *exchange,
                                    const gyre_http_message *request, const char *name, char *value,
                                    size_t capacity);

/** As gyre_web_get_parameter, but returns the part of the path as it was sent. The result's `data`
 * is NULL if there is no such parameter. */
GYRE_API gyre_http_text gyre_web_find_parameter(const gyre_http_exchange *exchange,
                                                const gyre_http_message *request, const char *name);

/** Returns the end of the path that the wildcard matches, not decoded, with its leading slash. For
 * "/files/{...}" that is "/a/b" in "/files/a/b", "/" in "/files/", and "" in "/files". Returns the
 * whole path if the pattern has no wildcard, or if no router has handled the exchange. */
GYRE_API gyre_http_text gyre_web_get_subpath(const gyre_http_exchange *exchange,
                                             const gyre_http_message *request);

/** Returns the pattern of the route that has received the request, as a label for logs and metrics,
 * or NULL. It is valid as long as the router. */
GYRE_API const char *gyre_web_get_pattern(const gyre_http_exchange *exchange);

#endif
