/** @file
 * Compression of responses by `Accept-Encoding`. Link with gyre::web.
 *
 *     gyre_web_use_compression(router, "/", &(gyre_web_compression_options){.pool = pool});
 *
 * The codings are zstd and Brotli, if gyre was built with them, and gzip. A compressed response has
 * a weak `ETag` and no `Accept-Ranges`. What the application writes in one callback is sent without
 * waiting for more, so events are not delayed.
 *
 * A response is not compressed if it is small, is a range, or has `Content-Encoding`, a digest or
 * `Cache-Control: no-transform`, or while over half of the memory budget is in use. The size of a
 * compressed body can reveal a secret in it to an attacker who controls another part of that body
 * (BREACH), so give such a response `no-transform`. */
#ifndef GYRE_WEB_COMPRESSION_H
#define GYRE_WEB_COMPRESSION_H

#include <gyre/pool.h>
#include <gyre/web_router.h>

/** `pool` is required, and zero selects the default of any other field. */
typedef struct gyre_web_compression_options {
    /** Compresses file regions, and more than 16 KiB at a time. It must outlive the exchanges. */
    gyre_pool *pool;
    /** A body whose length is known and below this is not compressed. Default 1 KiB. */
    int64_t min_size;
    /** From 1 to 9, 11 and 19. The defaults are 5, 4 and 3. GYRE_OFF disables the coding. */
    int gzip_level, brotli_level, zstd_level;
    /** Decides by the value of `Content-Type`, on any loop. Default gyre_web_is_compressible. */
    bool (*is_compressible)(gyre_http_text content_type);
} gyre_web_compression_options;

/** The functions behind the inline wrappers below. The size arguments let the struct grow. */
GYRE_API int gyre_web_use_compression_sized(gyre_web_router *router, const char *scope,
                                            const gyre_web_compression_options *options,
                                            size_t size);
GYRE_API int gyre_web_compress_response_sized(gyre_http_exchange *exchange,
                                              const gyre_http_message *request,
                                              const gyre_web_compression_options *options,
                                              size_t size);

/** Adds middleware that compresses the responses in `scope`. `options` is copied.
 * @return As gyre_web_router_use. */
static inline int gyre_web_use_compression(gyre_web_router *router, const char *scope,
                                           const gyre_web_compression_options *options) {
    return gyre_web_use_compression_sized(router, scope, options, sizeof *options);
}

/** Compresses the response of one exchange, which has not started. It needs no router. `options` is
 * copied. Loop only.
 * @return As gyre_http_add_filter; -EINVAL, with a log line that names the option. */
static inline int gyre_web_compress_response(gyre_http_exchange *exchange,
                                             const gyre_http_message *request,
                                             const gyre_web_compression_options *options) {
    return gyre_web_compress_response_sized(exchange, request, options, sizeof *options);
}

/** Returns true for text, JSON, XML, JavaScript, WebAssembly and a few other types that are not
 * compressed already. Ignores case and parameters. Any thread. */
GYRE_API bool gyre_web_is_compressible(gyre_http_text content_type);

#endif
