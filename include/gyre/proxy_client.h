/** @file
 * Connecting through a SOCKS5 proxy (RFC 1928 and 1929) or an HTTP proxy's CONNECT tunnel (RFC
 * 9110). Link with gyre::proxy. Any thread.
 *
 * The proxy resolves the target's host name. The connection to the proxy is not encrypted, so the
 * network can read the credentials. TLS that `setup` adds runs from end to end, inside the tunnel.
 */
#ifndef GYRE_PROXY_CLIENT_H
#define GYRE_PROXY_CLIENT_H

#include <gyre/http_client.h>

/** A proxy's address, protocol and credentials, from gyre_proxy_new. It serves any number of loops.
 */
typedef struct gyre_proxy gyre_proxy;

/** `url` is required. The strings are copied. */
typedef struct gyre_proxy_options {
    /** `socks5://host:port` or `http://host:port`, with an optional percent-encoded
     * `user:password@` before the host. `socks5h` means `socks5`, and the default scheme is `http`.
     * The default ports are 1080 and 80. */
    const char *url;
    /** If `username` is set, these replace the URL's credentials. They are not percent-encoded.
     * Each has at most 255 bytes for SOCKS5, and 1,024 for HTTP. HTTP uses Basic authentication
     * (RFC 7617), which allows no control character in either, and no colon in `username`. */
    const char *username, *password;
} gyre_proxy_options;

/** Called by the inline wrappers below, which pass struct sizes for ABI compatibility. */
GYRE_API int gyre_proxy_new_sized(const gyre_proxy_options *options, size_t size,
                                  gyre_proxy **proxy);
GYRE_API int gyre_proxy_connect_sized(gyre_proxy *proxy, const gyre_client_options *options,
                                      size_t size, const gyre_channel_options *channel,
                                      size_t channel_size, size_t handler_size,
                                      gyre_future **connected);

/** Creates a proxy's description, which the caller frees. It opens no connection.
 * @return 0; -EINVAL, with a line to the default logger that omits the credentials; -ENOMEM. */
static inline int gyre_proxy_new(const gyre_proxy_options *options, gyre_proxy **proxy) {
    return gyre_proxy_new_sized(options, sizeof *options, proxy);
}

/** Frees the handle. Connects in progress continue. NULL is ignored. */
GYRE_API void gyre_proxy_free(gyre_proxy *proxy);

/** As gyre_client_connect, through `proxy`. `options->address` is the target: a host name or IP
 * address, with a port. `resolver`, `local_address` and the socket options apply to the connection
 * to the proxy, which is also the channel's peer address. `timeout` includes the proxy's reply.
 *
 * `setup` runs when the tunnel is open, and its handlers receive every byte from the target. The
 * future already has listeners. Unless it is cancelled, a failure is logged with the proxy's reply.
 * It fails as in gyre_client_connect, or with:
 *
 * | Error | SOCKS5 reply | HTTP status |
 * |---|---|---|
 * | -EACCES | credentials are missing or wrong | 401, 407 |
 * | -EPERM | not allowed by ruleset | 403 |
 * | -ECONNREFUSED, -ENETUNREACH | the same | |
 * | -EHOSTUNREACH | the same | 502, 503 |
 * | -ETIMEDOUT | TTL expired | 504 |
 * | -EOPNOTSUPP | command not supported | 405, 501 |
 * | -EAFNOSUPPORT | address type not supported | |
 * | -ECONNABORTED | any other | any other |
 * | GYRE_ETRUNCATED | the proxy closed the connection | the same |
 * | GYRE_EMALFORMED | invalid | invalid, or above a limit of 16 KiB |
 *
 * @return As gyre_client_connect. */
static inline int gyre_proxy_connect(gyre_proxy *proxy, const gyre_client_options *options,
                                     const gyre_channel_options *channel, gyre_future **connected) {
    return gyre_proxy_connect_sized(proxy, options, sizeof *options, channel, sizeof *channel,
                                    sizeof(gyre_handler), connected);
}

/** Returns a value for gyre_http_client_options.connector, which borrows `proxy`. The client's HTTP
 * and WebSocket connections then use a tunnel, with or without TLS. */
GYRE_API gyre_http_connector gyre_proxy_get_connector(gyre_proxy *proxy);

#endif
