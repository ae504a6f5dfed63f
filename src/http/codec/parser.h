/* The incremental HTTP/1.1 parser. It does no I/O, allocation or copying: its results point into
 * its input. */
#pragma once

#include "http/codec/head_parser.h"
#include "http/codec/simd_scan.h"
#include "util/validator.h"

enum { GYRE__HTTP_MAX_FIELDS = 1024, GYRE__HTTP_MAX_FIELD_BYTES = 1 << 30 };

/* The kind of message to parse next. The framing of a response depends on the request's method. */
typedef enum : uint8_t {
    GYRE__HTTP_REQUESTS,
    GYRE__HTTP_RESPONSES,
    GYRE__HTTP_RESPONSES_TO_HEAD,
    GYRE__HTTP_RESPONSES_TO_CONNECT
} gyre__http_parser_mode;

typedef enum : uint8_t {
    GYRE__HTTP_IN_HEAD,
    GYRE__HTTP_IN_FIXED_LENGTH_BODY,
    GYRE__HTTP_IN_CLOSE_DELIMITED_BODY,
    GYRE__HTTP_IN_CHUNK_SIZE,
    GYRE__HTTP_IN_CHUNK,
    GYRE__HTTP_IN_CHUNK_END,
    GYRE__HTTP_IN_TRAILERS
} gyre__http_parser_stage;

/* The validated prefix of an incomplete head or trailer section, which the next call skips. */
typedef struct {
    uint32_t line_offset,
        scan_offset; /* the start of the last line; where the search for its end resumes */
    uint32_t first_field_offset, field_count;
} gyre__http_scan_progress;

typedef struct {
    const gyre__http_scanner *scanner;
    uint64_t remaining_bytes; /* of a fixed-length body or a chunk */
    gyre__http_scan_progress progress;
    gyre__http_host_cache host_cache;
    uint32_t max_line_size, max_field_bytes, max_field_count;
    uint16_t overhead; /* empty lines before a head; bytes of chunk extensions in excess of data */
    gyre__http_parser_mode mode;
    gyre__http_parser_stage stage;
} gyre__http_parser;

typedef enum { GYRE__HTTP_FRAMING, GYRE__HTTP_HEAD, GYRE__HTTP_DATA } gyre__http_part_kind;

typedef struct {
    gyre__http_part_kind kind; /* for GYRE__HTTP_DATA, the consumed bytes are the data */
    bool is_last;              /* the message is complete, and `head.message` has its trailers */
    bool is_folded;            /* a field value of a response contains a line break */
    int error_status;          /* after an error, the status to answer with */
    const char *cause;         /* after an error in a response, static text for the log */
    gyre_http_text coding;     /* after GYRE_EHTTPCODING, the coding's name */
    gyre__http_head head;
    gyre_http_field storage[GYRE__HTTP_MAX_FIELDS];
} gyre__http_part;

void gyre__http_parser_init(gyre__http_parser *parser, gyre__http_parser_mode mode,
                            const gyre_http_limits *limits);

static inline int64_t gyre__http_get_line_limit(const gyre_http_limits *limits) {
    return limits->line ? limits->line : 8 << 10;
}

/* Returns `limits` with the defaults filled in. */
gyre_http_limits gyre__http_resolve_limits(const gyre_http_limits *limits);

void gyre__http_validate_limits(gyre__validator *validator, const gyre_http_limits *limits);

/* Parses one part. `size` is from 1 to INT_MAX. Returns the number of bytes consumed, an error, or
 * 0 if the caller must call again with the same bytes and more. */
int gyre__http_parse(gyre__http_parser *parser, const char *bytes, size_t size,
                     gyre__http_part *part);
