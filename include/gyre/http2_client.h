/** @file
 * A gyre_http_client that uses HTTP/2 where the server offers it. Link with gyre::http2.
 *
 * Under TLS the client offers HTTP/2 and HTTP/1.1 by ALPN, whatever the `protocols` of the gyre_tls
 * are. Calls to one origin share a connection, and the client opens another only when the server's
 * stream limit is reached. A request with `upgrade`, or whose `target` is neither a path nor `*`,
 * uses HTTP/1.1, on connections with a `max_connections` of their own.
 *
 * If GOAWAY or REFUSED_STREAM shows that a request was not processed, the client repeats it up to
 * 8 times, whatever its method. The GOAWAY of a connection that has accepted another request does
 * not count towards that limit. The client keeps the first 256 KiB of a streamed body until the
 * response begins. A request that it cannot repeat fails with GYRE_ESTREAMREFUSED. Any other reset
 * by the server fails the call with GYRE_ESTREAMRESET, unless the response is complete. */
#ifndef GYRE_HTTP2_CLIENT_H
#define GYRE_HTTP2_CLIENT_H

#include <gyre/http2.h>
#include <gyre/http_client.h>

/** Zero selects the default of each field. */
typedef struct gyre_http2_client_options {
    /** Also uses HTTP/2 for `http` URLs, without negotiation. The servers must support that. */
    bool prior_knowledge;
    /** When a call times out or is cancelled, the client checks its connection with a PING. If
     * nothing arrives for this long, the connection closes with GYRE_EREADTIMEOUT. GYRE_OFF
     * disables the check. Default 15 s. */
    int64_t ping_timeout;
    /** The windows and limits of each connection, copied. By default, each has its default. */
    const gyre_http2_options *connection;
} gyre_http2_client_options;

/** The function behind gyre_http2_client_new. The size arguments let the structs grow. */
GYRE_API int gyre_http2_client_new_sized(const gyre_http_client_options *options, size_t size,
                                         const gyre_http2_client_options *http2, size_t http2_size,
                                         size_t connection_size, gyre_http_client **client);

/** As gyre_http_client_new, for a client of both versions. `http2` may be NULL. */
static inline int gyre_http2_client_new(const gyre_http_client_options *options,
                                        const gyre_http2_client_options *http2,
                                        gyre_http_client **client) {
    return gyre_http2_client_new_sized(options, sizeof *options, http2, sizeof *http2,
                                       sizeof *http2->connection, client);
}

#endif
