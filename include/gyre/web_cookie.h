/** @file
 * Cookies. A value may be any string: bytes that a cookie cannot contain are percent-encoded when
 * it is set, and decoded when it is read. Link with gyre::web. */
#ifndef GYRE_WEB_COOKIE_H
#define GYRE_WEB_COOKIE_H

#include <gyre/http_server.h>

/** When a browser sends a cookie with a request that another site has started. */
typedef enum gyre_web_same_site {
    GYRE_WEB_SAME_SITE_LAX,    /**< Only in a top-level navigation with a safe method. */
    GYRE_WEB_SAME_SITE_STRICT, /**< Never. */
    GYRE_WEB_SAME_SITE_NONE    /**< Always. Not valid with `allows_plain_http`. */
} gyre_web_same_site;

/** Zero selects the default of each field: `Path=/; Secure; HttpOnly; SameSite=Lax`. */
typedef struct gyre_web_cookie {
    /** A token. The rules of the prefixes `__Secure-` and `__Host-` are enforced. */
    const char *name;
    /** Default "". The name and the encoded value together may have 4,096 bytes. */
    const char *value;
    /** The lifetime, at least GYRE_SECONDS(1). Default: until the browser's session ends. */
    int64_t max_age;
    /** Default "/". */
    const char *path;
    /** Also sends the cookie to this domain's subdomains. Default: only to this host. */
    const char *domain;
    gyre_web_same_site same_site;
    /** Omits `Secure`, with which a browser accepts the cookie only over HTTPS or from loopback. */
    bool allows_plain_http;
    /** Omits `HttpOnly`, which hides the cookie from scripts. */
    bool allows_scripts;
    /** Deletes the cookie that has this name, path and domain. */
    bool is_expired;
} gyre_web_cookie;

/** The implementation of gyre_web_set_cookie. `size` lets later versions extend the struct. */
GYRE_API int gyre_web_set_cookie_sized(gyre_http_exchange *exchange, const gyre_web_cookie *cookie,
                                       size_t size);

/** Adds a `Set-Cookie` field to the response that the exchange will send, unless that is an upgrade
 * or a failure, as of gyre_http_fail. `cookie` is copied. Loop only.
 * @return 0; -EINVAL, with a log line that names the field, for a cookie that a browser would
 * discard or misread; as gyre_http_add_filter. */
static inline int gyre_web_set_cookie(gyre_http_exchange *exchange, const gyre_web_cookie *cookie) {
    return gyre_web_set_cookie_sized(exchange, cookie, sizeof *cookie);
}

/** Decodes the first cookie called `name`, in any `Cookie` field, into the string `value`, which is
 * empty after an error. Surrounding quotes are removed, and an invalid escape stays as it is. Any
 * thread.
 * @return The length; -ENOENT; GYRE_EMALFORMED for a NUL byte; -ERANGE if the string and its
 * terminator exceed `capacity`. */
GYRE_API int gyre_web_get_cookie(const gyre_http_message *request, const char *name, char *value,
                                 size_t capacity);

/** Moves the next cookie of `list`, the value of a `Cookie` field, to `cookie`, without decoding.
 * Returns false at the end of the list. Any thread. */
GYRE_API bool gyre_web_take_cookie(gyre_http_text *list, gyre_http_field *cookie);

#endif
