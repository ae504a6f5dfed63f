/* Serializes heads and chunk framing into memory that the caller provides. Each put_ function
 * returns the position after the bytes that it wrote. */
#pragma once

#include <gyre/http_message.h>
#include <string.h>
#include <time.h>

/* How the end of a body is determined. */
typedef enum {
    GYRE__HTTP_UNFRAMED, /* there is no body, or the connection's close ends it */
    GYRE__HTTP_FIXED_LENGTH,
    GYRE__HTTP_CHUNKED
} gyre__http_framing;

typedef struct {
    int status; /* 0 for a request */
    gyre_http_text method, target,
        host; /* for a request; `target` and `host` are from a valid URL */
    bool target_is_verbatim;
    gyre_http_text content_type, connection, upgrade;
    gyre_http_fields fields;
    gyre__http_framing framing;
    uint64_t length;
} gyre__http_head_template;

/* Each returns an error message, or NULL. */
const char *gyre__http_check_head(gyre_http_text content_type, gyre_http_fields fields);
const char *gyre__http_check_request(const gyre__http_head_template *head); /* includes the above */
const char *gyre__http_check_trailers(gyre_http_fields trailers);

/* Upper bounds on the serialized size. */
size_t gyre__http_get_max_head_size(const gyre__http_head_template *head);
size_t gyre__http_get_max_last_chunk_size(gyre_http_fields trailers);
enum { GYRE__HTTP_MAX_CHUNK_LINE_SIZE = 18 };

static inline char *gyre__http_put_bytes(char *position, const char *bytes, size_t size) {
    /* Two overlapping loads and stores copy 8 to 16 bytes without a call. */
    enum { WORD_SIZE = sizeof(uint64_t) };
    if (!__builtin_constant_p(size) && size - WORD_SIZE <= WORD_SIZE) {
        memcpy(position, bytes, WORD_SIZE);
        memcpy(position + size - WORD_SIZE, bytes + size - WORD_SIZE, WORD_SIZE);
    } else if (size) {
        memcpy(position, bytes, size);
    }
    return position + size;
}

char *gyre__http_put_head(char *position, const gyre__http_head_template *head);
char *gyre__http_put_chunk_size(char *position, uint64_t size);
char *gyre__http_put_last_chunk(char *position, gyre_http_fields trailers);

enum { GYRE__HTTP_DATE_SIZE = sizeof "Date: Sun, 06 Nov 1994 08:49:37 GMT\r\n" - 1 };

/* Returns the `Date` line for `now` from a thread-local cache, valid until the thread's next call.
 */
const char *gyre__http_get_date_line(time_t now);
