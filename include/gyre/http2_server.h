/** @file
 * A server for HTTP/2 and HTTP/1.1 on one port. Link with gyre::http2.
 *
 * Call gyre_http2_serve in place of gyre_http_serve. The service and its exchanges are those of
 * gyre/http_server.h. In HTTP/2 a connection has many exchanges at once, each on its own stream.
 * Pauses, writability, timeouts and failures then apply to the stream, and not to the connection.
 */
#ifndef GYRE_HTTP2_SERVER_H
#define GYRE_HTTP2_SERVER_H

#include <gyre/http2.h>
#include <gyre/http_server.h>

/** The function behind the inline wrappers below. The size arguments let the structs grow. */
GYRE_API int gyre_http2_serve_sized(gyre_channel *channel, const gyre_http_service *service,
                                    size_t service_size, const gyre_http2_options *options,
                                    size_t options_size);

/** As gyre_http_serve, but also serves HTTP/2. If the pipeline has a TLS handler, ALPN prefers "h2"
 * to the `protocols` of its options. Otherwise the client chooses HTTP/2 by sending its connection
 * preface (prior knowledge). This function can be the `setup` of a server's channels. Loop only.
 * @return As gyre_http_serve. */
static inline int gyre_http2_serve(gyre_channel *channel, void *service) {
    return gyre_http2_serve_sized(channel, (const gyre_http_service *)service,
                                  sizeof(gyre_http_service), nullptr, 0);
}

/** As gyre_http2_serve. `options` are copied, and may be NULL. */
static inline int gyre_http2_serve_with_options(gyre_channel *channel,
                                                const gyre_http_service *service,
                                                const gyre_http2_options *options) {
    return gyre_http2_serve_sized(channel, service, sizeof *service, options, sizeof *options);
}

#endif
