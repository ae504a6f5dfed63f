/** @file
 * Static files, with conditional and range requests. Link with gyre::web.
 *
 *     gyre_web_add_files(router, "GET /assets/{...}",
 *                        &(gyre_web_files_options){.root = "public", .pool = pool});
 *
 * Only regular files below `root` are served. A symlink is followed if it is relative and stays
 * below `root`. Every request sees the file system as it is at that time, so `root` may be a
 * symlink that a deployment swaps. A response that completes has one version of its file: after a
 * write that is not proven to be an append, it has the old content or is aborted. */
#ifndef GYRE_WEB_FILES_H
#define GYRE_WEB_FILES_H

#include <gyre/pool.h>
#include <gyre/web_router.h>

/** A directory that is served. It is immutable, and all loops may share it. */
typedef struct gyre_web_files gyre_web_files;

/** `root` and `pool` are required, and zero selects the default of any other field. Text is copied.
 */
typedef struct gyre_web_files_options {
    /** The directory. A relative path is resolved against the current directory at set-up. */
    const char *root;
    /** Runs what could block. After the pool is freed, a request that needs it gets 503. */
    gyre_pool *pool;
    /** The file that a path with a trailing slash names, or "" for none. Default "index.html". */
    const char *index;
    /** The path below `root` of a file to send instead of 404, as a single-page application needs.
     * Default: none. */
    const char *fallback;
    /** The value of `Cache-Control`, or "" for none. Default "no-cache", with which a client
     * revalidates its copy before each use. */
    const char *cache_control;
    /** Types that add to or replace the built-in ones. A name is an extension without its dot. */
    gyre_http_fields content_types;
    /** Sends NAME.br, NAME.zst or NAME.gz for NAME to a client that accepts the coding, unless that
     * file is older than NAME. */
    bool serves_precompressed;
    /** Serves paths in which a name begins with a dot. By default only `/.well-known` is served. */
    bool serves_dotfiles;
    /** A promise that files are only appended to, replaced by a rename, or deleted. Large files are
     * then sent entirely with sendfile, without a snapshot or a digest. If such a file is
     * overwritten nevertheless, a response can complete with parts of both versions. */
    bool assumes_no_overwrites;
    /** A promise that each version of a file has a later modification time. `ETag` and
     * `Last-Modified` then ignore the inode and the change time, so that the hosts of a cluster
     * agree on them. With either promise, gyre does not look for stores through a memory mapping.
     */
    bool trusts_modification_time;
    /** How long a file of up to 64 KiB may be sent from memory without a check for changes. By
     * default each request checks, with one stat call. */
    int64_t max_staleness;
    /** Receives the errors of set-up. Default: the router's logger, if there is a router. */
    gyre_logger logger;
} gyre_web_files_options;

/** The functions behind the inline wrappers below. The size arguments let the struct grow. */
GYRE_API int gyre_web_files_new_sized(const gyre_web_files_options *options, size_t size,
                                      gyre_web_files **files);
GYRE_API int gyre_web_add_files_sized(gyre_web_router *router, const char *pattern,
                                      const gyre_web_files_options *options, size_t size);

/** Adds a route that calls gyre_web_files_serve. `pattern` ends with a wildcard. Blocks, and fails,
 * as gyre_web_files_new.
 * @return Also as gyre_web_router_add. */
static inline int gyre_web_add_files(gyre_web_router *router, const char *pattern,
                                     const gyre_web_files_options *options) {
    return gyre_web_add_files_sized(router, pattern, options, sizeof *options);
}

/** Creates a gyre_web_files, which the caller frees. Blocks to check `root`. Any thread.
 * @return 0; -ENOMEM; with a log line: -EINVAL, or the error of opening `root`. */
static inline int gyre_web_files_new(const gyre_web_files_options *options,
                                     gyre_web_files **files) {
    return gyre_web_files_new_sized(options, sizeof *options, files);
}

/** Frees `files`. Responses that are in progress continue. Any thread. NULL is ignored. */
GYRE_API void gyre_web_files_free(gyre_web_files *files);

/** Responds with the file that gyre_web_get_subpath names. `files` is a gyre_web_files, so this
 * function can be the `request` of a route or a service. The application's response is complete
 * when it returns, and a fiber may return too. Loop only.
 *
 * A directory without a trailing slash gets 301. The status is 400 for a path with a dot segment,
 * an empty segment, an encoded slash or an invalid escape; 403 if the process may not read the
 * file; 404 for anything else that is not served; and 405 unless the method is GET or HEAD. */
GYRE_API void gyre_web_files_serve(void *files, gyre_http_exchange *exchange,
                                   const gyre_http_message *request);

/** As gyre_web_files_serve, for a file that the application has chosen, such as a download that it
 * has authorized. `path` is relative to `root` and not percent-encoded, and may come from the
 * client. A directory, or a path that is invalid, gets 404. Any method is accepted.
 * @return 0; as gyre_http_respond. */
GYRE_API int gyre_web_files_send(gyre_web_files *files, gyre_http_exchange *exchange,
                                 const gyre_http_message *request, const char *path);

/** As gyre_web_files_send, with a `Content-Disposition` that makes a browser save the file. `name`
 * is the suggested file name in UTF-8, or NULL for the last segment of `path`. It is copied and
 * escaped, and is omitted if it is empty or longer than 255 bytes. */
GYRE_API int gyre_web_files_send_attachment(gyre_web_files *files, gyre_http_exchange *exchange,
                                            const gyre_http_message *request, const char *path,
                                            const char *name);

#endif
