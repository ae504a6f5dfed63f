/** @file
 * A reverse proxy, as a service or a route. Link with gyre::web.
 *
 *     gyre_web_proxy_new(&(gyre_web_proxy_options){.upstream = "http://127.0.0.1:9000"}, &proxy);
 *     gyre_http_service service = {.head = gyre_web_proxy_handle, .arg = proxy};
 *
 * Bodies are streamed in both directions at once, with back-pressure. The proxy removes hop-by-hop
 * fields, sets `X-Forwarded-For`, `X-Forwarded-Host` and `X-Forwarded-Proto`, and relays interim
 * responses, trailers and WebSocket connections.
 *
 * A request goes to the upstream with the fewest requests in progress, skipping those that have
 * failed recently. It is retried on the other upstreams if it was not sent, and once if its method
 * is idempotent and no response has started. A request is not retried after more than 64 KiB of its
 * body has been streamed. If it fails, the client gets 504 after a timeout, 503 if the proxy lacks
 * a resource, and otherwise 502. A response that has started is aborted.
 *
 * One proxy serves any number of loops. Each loop has its own connections and failure records. */
#ifndef GYRE_WEB_PROXY_H
#define GYRE_WEB_PROXY_H

#include <gyre/client.h>
#include <gyre/tls.h>
#include <gyre/web_router.h>

/** A set of upstreams and their connections, from gyre_web_proxy_new. */
typedef struct gyre_web_proxy gyre_web_proxy;

/** Selects the `Host` that an upstream receives. */
typedef enum gyre_web_proxy_host {
    /** The upstream's own for an `https` upstream, and otherwise the client's. */
    GYRE_WEB_PROXY_HOST_DEFAULT,
    GYRE_WEB_PROXY_HOST_CLIENT,
    GYRE_WEB_PROXY_HOST_UPSTREAM
} gyre_web_proxy_host;

/** `upstream` or `upstreams` is required. Zero selects the default of any other field, and
 * GYRE_FOREVER disables a timeout. gyre keeps no pointer to the strings or to `tls`. */
typedef struct gyre_web_proxy_options {
    /** The URL of the only upstream. Its path, if any, is prepended to each request's path.
     *
     * | URL | Protocol |
     * |---|---|
     * | `http://host:port/path` | HTTP/1.1 |
     * | `https://host:port/path` | verified TLS, with HTTP/2 or HTTP/1.1 by ALPN |
     * | `h2c://host:port/path` | HTTP/2 without TLS |
     * | `unix:/run/app.sock`, `unix:@name` | HTTP/1.1 on a Unix socket |
     * | `h2c+unix:/run/app.sock` | HTTP/2 on a Unix socket | */
    const char *upstream;
    /** Several such URLs, instead of `upstream`. */
    const char *const *upstreams;
    size_t upstream_count;

    /** Whole segments, such as `/api`, to remove from the start of a path that has them. If this is
     * set or an upstream has a path, a request with a `..` segment gets 400. */
    const char *strip_prefix;
    gyre_web_proxy_host host;
    /** Keeps the client's `Forwarded`, `X-Forwarded-*` and `X-Real-IP` fields, and appends to its
     * `X-Forwarded-For`. Set it only if every client is a trusted proxy. */
    bool trust_forwarded;

    /** For `https` upstreams. By default the system's roots are trusted. */
    const gyre_tls_options *tls;
    /** Its context must stay valid until the loops have terminated. Default: a new gyre_dns. */
    gyre_resolver resolver;

    /** The time limit for a lookup and connect, and again for a TLS handshake. Default 5 s. */
    int64_t connect_timeout;
    /** How long an upstream may neither read the request nor write the response. Default 60 s. */
    int64_t stall_timeout;
    /** How long an idle connection is kept, or GYRE_OFF to disable reuse. Keep it below the
     * upstream's own timeout. Default 4 s. */
    int64_t idle_timeout;
    /** How long an upstream is skipped after a failure, while another is available, or GYRE_OFF.
     * Default 5 s. */
    int64_t failure_timeout;
    /** The maximum number of connections from one loop to one upstream, as in
     * gyre_http_client_options. Default: no limit, so that no request waits for another. */
    int64_t max_connections;
    /** The most that the proxy buffers of one HTTP/2 response, as in gyre_http2_options. Default 2
     * MiB. */
    int64_t max_window;
    /** Limits on an upstream's response. `body` is unused. */
    gyre_http_limits limits;
    /** Receives the reason if these options are invalid. */
    gyre_logger logger;
} gyre_web_proxy_options;

/** The functions behind the inline wrappers below. The size arguments let the structs grow. */
GYRE_API int gyre_web_add_proxy_sized(gyre_web_router *router, const char *pattern,
                                      const gyre_web_proxy_options *options, size_t size,
                                      size_t tls_size);
GYRE_API int gyre_web_proxy_new_sized(const gyre_web_proxy_options *options, size_t size,
                                      size_t tls_size, gyre_web_proxy **proxy);

/** Creates a proxy, which the caller frees. Any thread; it blocks while it reads certificates.
 * @return 0; -EINVAL, with a log line that names the option; -ENOMEM; as gyre_tls_client_new. */
static inline int gyre_web_proxy_new(const gyre_web_proxy_options *options,
                                     gyre_web_proxy **proxy) {
    return gyre_web_proxy_new_sized(options, sizeof *options, sizeof(gyre_tls_options), proxy);
}

/** Adds a route, such as "/api/{...}", to a new proxy that the router owns.
 * @return As gyre_web_proxy_new and gyre_web_router_add. */
static inline int gyre_web_add_proxy(gyre_web_router *router, const char *pattern,
                                     const gyre_web_proxy_options *options) {
    return gyre_web_add_proxy_sized(router, pattern, options, sizeof *options,
                                    sizeof(gyre_tls_options));
}

/** Frees the handle without blocking, once no thread can pass it to the functions below. Requests
 * in progress continue. Any thread, before or after the loops are freed. NULL is ignored. */
GYRE_API void gyre_web_proxy_free(gyre_web_proxy *proxy);

/** Forwards a request and completes its exchange, also after a failure. Call it in a service's
 * `head` to stream the body, or later with a complete request. The exchange must have no watcher.
 * CONNECT gets 501. Loop only.
 *
 * A handler's fiber may call it, and then returns 0; the response is relayed without the fiber. If
 * the fiber has read the body, it passes a copy of `request` whose `body` has those bytes.
 *
 * `fields`, unless NULL, replace the request's fields of the same names, such as one that names the
 * authenticated user. A field with an empty value only removes them. They are copied. */
GYRE_API void gyre_web_proxy_forward(gyre_web_proxy *proxy, gyre_http_exchange *exchange,
                                     const gyre_http_message *request,
                                     const gyre_http_fields *fields);

/** gyre_web_proxy_forward without `fields`, as a gyre_http_request_fn whose argument is the proxy.
 */
GYRE_API void gyre_web_proxy_handle(void *proxy, gyre_http_exchange *exchange,
                                    const gyre_http_message *request);

#endif
