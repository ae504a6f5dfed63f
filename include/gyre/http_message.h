/** @file
 * Types shared by the HTTP server and client: fields, received messages and limits. Any thread.
 * Link with gyre::http. */
#ifndef GYRE_HTTP_MESSAGE_H
#define GYRE_HTTP_MESSAGE_H

#include <gyre/api.h>
#include <gyre/buffer.h>
#include <stddef.h>
#include <stdint.h>

/** Borrowed bytes that are not NUL-terminated. Print them with `%.*s`. */
typedef struct gyre_http_text {
    const char *data;
    size_t size;
} gyre_http_text;

typedef struct gyre_http_field {
    gyre_http_text name, value;
} gyre_http_field;

/** Initialisers from C strings, each of which is evaluated twice. */
#define GYRE_HTTP_TEXT(string) {(string), __builtin_strlen(string)}
#define GYRE_HTTP_FIELD(name, value) {GYRE_HTTP_TEXT(name), GYRE_HTTP_TEXT(value)}

/** Fields in their order on the wire. */
typedef struct gyre_http_fields {
    const gyre_http_field *items;
    size_t count;
} gyre_http_fields;

/** The initialiser for all of an array of gyre_http_field. */
#define GYRE_HTTP_FIELDS(array) {(array), sizeof(array) / sizeof *(array)}

/** A received request or response. Only gyre creates this struct. An absent part has size 0. */
typedef struct gyre_http_message {
    /** A request's method and target, as they were sent. */
    gyre_http_text method, target;
    /** The target's parts before and after `?`, not decoded. For an absolute URL, `path` excludes
     * the scheme and authority. */
    gyre_http_text path, query;
    /** The host and any port, from the target if that names one, and otherwise from `Host`. */
    gyre_http_text host;
    /** The value of `Upgrade`, if the version is at least HTTP/1.1 and `Connection` lists
     * `upgrade`. */
    gyre_http_text upgrade;
    /** A response's reason phrase and status. */
    gyre_http_text reason;
    int status;
    /** 0 for HTTP/1.0, and 1 for anything later, including HTTP/2. */
    int minor_version;
    /** Values have no leading or trailing whitespace. */
    gyre_http_fields fields;
    /** The declared size of the body, or -1 if the body is chunked or ends with the connection.
     * It is 0 in a complete request with an empty body. */
    int64_t length;
    /** `body` and `trailers` are set only in a complete (aggregated) message. */
    gyre_http_text body;
    gyre_http_fields trailers;
    /** 1 or 2. In HTTP/2 the names of `fields` are in lower case, the cookies are in one field,
     * `:authority` appears as `host`, and `reason` is empty. */
    int major_version;
} gyre_http_message;

/** Limits on received messages. Zero selects the default of each field. Above a limit, a server
 * sends the given status, and a client's call fails with the given error. */
typedef struct gyre_http_limits {
    /** The size of a request line or status line. Default 8 KiB; 414 or GYRE_ELINETOOLONG. */
    int64_t line;
    /** The bytes and number of a message's header fields, and separately of its trailer fields.
     * Default 64 KiB and 128, at most 1 GiB and 1,024; 431 or GYRE_EHEADERSTOOLARGE. */
    int64_t field_bytes, field_count;
    /** The body size of an aggregated message, or GYRE_OFF. Default 16 MiB; 413 or
     * GYRE_EBODYTOOLARGE. */
    int64_t body;
} gyre_http_limits;

/** Returns true if `text` equals `string`. */
GYRE_API bool gyre_http_is(gyre_http_text text, const char *string);

/** As gyre_http_is, but ignores ASCII case. */
GYRE_API bool gyre_http_is_caseless(gyre_http_text text, const char *string);

/** Returns the value of the first field called `name`, ignoring case. The result's `data` is NULL
 * if there is no such field. */
GYRE_API gyre_http_text gyre_http_find(gyre_http_fields fields, const char *name);

/** Moves the next element of the comma-separated `list` to `element`, without surrounding
 * whitespace. Skips empty elements, and does not split at a quoted comma. Returns false at the end
 * of the list. */
GYRE_API bool gyre_http_list_next(gyre_http_text *list, gyre_http_text *element);

/** Returns true if a field called `name` has `token` in its list. Both comparisons ignore case. */
GYRE_API bool gyre_http_lists(gyre_http_fields fields, const char *name, const char *token);

/** Returns the standard reason phrase, such as "Not Found", or "" for an unknown status. The text
 * is static. */
GYRE_API const char *gyre_http_reason(int status);

/** Copies `message` to the C library's heap, for use after a callback returns. The copy's body is
 * NUL-terminated. Returns NULL if memory runs out. */
GYRE_API gyre_http_message *gyre_http_message_copy(const gyre_http_message *message);

/** As gyre_http_message_copy, but allocates from `pool`. */
GYRE_API gyre_http_message *gyre_http_message_copy_to_pool(gyre_buffer_pool *pool,
                                                           const gyre_http_message *message);

/** Frees a copy. NULL is ignored. */
GYRE_API void gyre_http_message_free(gyre_http_message *message);

#endif
