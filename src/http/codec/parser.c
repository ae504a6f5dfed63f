/* A head that arrives in one read is parsed in one pass. Otherwise each line is validated as it
 * arrives, and the complete head is parsed again, so the time is linear.
 *
 * Requests are parsed strictly. Responses get the tolerance that RFC 9112 allows a recipient, in
 * branches that valid input does not reach.
 *
 * Each limit is checked before the line terminator, so that the result does not depend on how the
 * input is split. */
#include "http/codec/parser.h"

#include "http/codec/syntax.h"
#include "http/message.h"

#include "util/compiler.h"
#include <gyre/error.h>

enum { MAX_EMPTY_LINES = 8, MAX_CHUNK_LINE_SIZE = 4096, MAX_CHUNK_OVERHEAD = 16384 };

gyre_http_limits gyre__http_resolve_limits(const gyre_http_limits *limits) {
    return (gyre_http_limits){.line = gyre__http_get_line_limit(limits),
                              .field_bytes = limits->field_bytes ? limits->field_bytes : 64 << 10,
                              .field_count = limits->field_count ? limits->field_count : 128,
                              .body = limits->body ? limits->body : GYRE__HTTP_DEFAULT_BODY_LIMIT};
}

void gyre__http_parser_init(gyre__http_parser *parser, gyre__http_parser_mode mode,
                            const gyre_http_limits *limits) {
    size_t count;
    const gyre__http_scanner *scanners = gyre__http_get_scanners(&count);
    const gyre_http_limits resolved = gyre__http_resolve_limits(limits);
    *parser = (gyre__http_parser){.scanner = &scanners[count - 1],
                                  .mode = mode,
                                  .max_line_size = (uint32_t)resolved.line,
                                  .max_field_bytes = (uint32_t)resolved.field_bytes,
                                  .max_field_count = (uint32_t)resolved.field_count};
}

void gyre__http_validate_limits(gyre__validator *validator, const gyre_http_limits *limits) {
    constexpr int64_t MIN_START_LINE_SIZE = sizeof "HTTP/1.1 200" - 1;
    gyre__resolve_option(validator, "limits.line", limits->line, 0, MIN_START_LINE_SIZE,
                         GYRE__HTTP_MAX_FIELD_BYTES / 2);
    gyre__resolve_option(validator, "limits.field_bytes", limits->field_bytes, 0, 1,
                         GYRE__HTTP_MAX_FIELD_BYTES);
    gyre__resolve_option(validator, "limits.field_count", limits->field_count, 0, 1,
                         GYRE__HTTP_MAX_FIELDS);
    if (limits->body) gyre__resolve_optional(validator, "limits.body", limits->body, 0, 0);
}

static bool parses_responses(const gyre__http_parser *parser) {
    return parser->mode != GYRE__HTTP_REQUESTS;
}

static int fail_parse(gyre__http_part *part, int status, const char *cause) {
    part->error_status = status;
    part->cause = cause;
    return status == 414   ? GYRE_ELINETOOLONG
           : status == 431 ? GYRE_EHEADERSTOOLARGE
                           : GYRE_EMALFORMED;
}

/* Returns the size of the line terminator, 0 if more input is needed, or an error. A bare LF may
 * end a response's start line or field line, but no line of a chunk (RFC 9112, 2.2). */
static inline int expect_line_end(const gyre__http_parser *parser, const char *position,
                                  const char *end, gyre__http_part *part) {
    if (GYRE__LIKELY(end - position >= 2 && memcmp(position, "\r\n", 2) == 0)) return 2;
    if (position == end || (*position == '\r' && position + 1 == end)) return 0;
    bool is_field_section =
        parser->stage == GYRE__HTTP_IN_HEAD || parser->stage == GYRE__HTTP_IN_TRAILERS;
    if (*position == '\n' && is_field_section && parses_responses(parser)) return 1;
    return fail_parse(part, 400,
                      *position == '\n'   ? "a line of a chunk ends in LF; expected CRLF"
                      : *position == '\r' ? "a CR is not followed by LF"
                      : parser->stage == GYRE__HTTP_IN_CHUNK_END
                          ? "a chunk's data is longer than its size"
                          : "a line has a control character");
}

/* Finds the end of the first line of the input. Returns as expect_line_end. */
static inline int find_first_line(gyre__http_parser *parser, const char *bytes, const char *end,
                                  bool is_start_line, gyre__http_part *part) {
    const char *line_end = parser->scanner->find_control(bytes + parser->progress.scan_offset, end);
    parser->progress.scan_offset = (uint32_t)(line_end - bytes);
    if (parser->progress.scan_offset <=
        (is_start_line ? parser->max_line_size : MAX_CHUNK_LINE_SIZE))
        return expect_line_end(parser, line_end, end, part);
    return is_start_line ? fail_parse(part, 414, "the status line is longer than limits.line")
                         : fail_parse(part, 400, "a chunk's size line is longer than 4,096 bytes");
}

static inline bool read_field(const gyre__http_parser *parser, gyre_http_field *field,
                              const char *position, const char *end) {
    const char *name_end = gyre__http_skip_in_line(position, GYRE__HTTP_TOKEN), *colon = name_end;
    /* Whitespace before the colon is removed from a response (RFC 9112, 5.1). */
    if (*colon != ':' && parses_responses(parser))
        colon = gyre__http_skip_in_line(colon, GYRE__HTTP_BLANK);
    if (name_end == position || *colon != ':') return false;
    const char *value = gyre__http_skip_in_line(colon + 1, GYRE__HTTP_BLANK);
    while ((uint8_t)end[-1] <= ' ' && end > value) end--;
    *field = (gyre_http_field){gyre__http_make_text(position, name_end),
                               gyre__http_make_text(value, end)};
    return true;
}

/* Reads fields up to the empty line. Returns as gyre__http_parse. */
static int read_fields(gyre__http_parser *parser, const char *bytes, const char *end,
                       gyre__http_part *part) {
    gyre__http_scan_progress *progress = &parser->progress;
    const char *line = bytes + progress->line_offset, *line_end = bytes + progress->scan_offset;
    const char *first_line = bytes + progress->first_field_offset;
    gyre_http_field *next = part->storage + progress->field_count, *const first_new_field = next;
    const gyre_http_field *limit = part->storage + parser->max_field_count;
    const char *fields_limit =
        end - first_line > parser->max_field_bytes ? first_line + parser->max_field_bytes : end;
    for (int terminator_size;; line = line_end += terminator_size) {
        if (line_end == line)
            line_end = line =
                parser->scanner->parse_simple_fields(line, fields_limit, &next, limit);
        if (line_end < end && *line_end != '\r')
            line_end = parser->scanner->find_control(line_end, end);
        if (line_end > fields_limit)
            return fail_parse(part, 431, "the fields exceed limits.field_bytes");
        terminator_size = expect_line_end(parser, line_end, end, part);
        if (terminator_size < 0) return terminator_size;
        if (!terminator_size || line_end == line) {
            progress->line_offset = (uint32_t)(line - bytes);
            progress->scan_offset = (uint32_t)(line_end - bytes);
            progress->field_count = (uint32_t)(next - part->storage);
            return terminator_size ? (int)(line_end + terminator_size - bytes) : 0;
        }
        if (gyre__http_is_in_class(*line, GYRE__HTTP_BLANK)) {
            /* A server may reject a folded line. A client must unfold the line (RFC 9112, 5.2), and
             * may ignore it before the first field (2.2). */
            if (!parses_responses(parser)) return fail_parse(part, 400, nullptr);
            part->is_folded = true;
            if (next == first_new_field) continue;
            gyre_http_text *value = &next[-1].value, continuation = gyre__http_trim(line, line_end);
            if (continuation.size)
                *value = value->size ? gyre__http_make_text(value->data,
                                                            continuation.data + continuation.size)
                                     : continuation;
        } else if (next == limit) {
            return fail_parse(part, 431, "the fields exceed limits.field_count");
        } else if (!read_field(parser, next++, line, line_end)) {
            return fail_parse(part, 400, "a field line has an invalid name or no colon");
        }
    }
}

static int read_start_line(gyre__http_parser *parser, const char *bytes, const char *end,
                           gyre__http_part *part) {
    int terminator_size = find_first_line(parser, bytes, end, true, part);
    if (terminator_size <= 0) return terminator_size;
    const char *line_end = bytes + parser->progress.scan_offset;
    int error_status = parser->mode == GYRE__HTTP_REQUESTS
                           ? gyre__http_read_request_line(&part->head.message, bytes, line_end)
                           : gyre__http_read_status_line(&part->head.message, bytes, line_end);
    uint32_t size = parser->progress.scan_offset + (uint32_t)terminator_size;
    parser->progress = (gyre__http_scan_progress){
        .line_offset = size, .scan_offset = size, .first_field_offset = size};
    return error_status
               ? fail_parse(part, error_status,
                            "the status line does not begin with HTTP/1.x and a status code")
               : terminator_size;
}

/* Reads a head or trailers. */
static inline int read_field_section(gyre__http_parser *parser, const char *bytes, const char *end,
                                     gyre__http_part *part, gyre_http_fields *fields) {
    for (;;) {
        bool from_start = !parser->progress.line_offset;
        int consumed = from_start && parser->stage == GYRE__HTTP_IN_HEAD
                           ? read_start_line(parser, bytes, end, part)
                           : 1;
        if (consumed > 0) consumed = read_fields(parser, bytes, end, part);
        if (consumed <= 0) return consumed;
        *fields = (gyre_http_fields){part->storage, parser->progress.field_count};
        parser->progress = (gyre__http_scan_progress){};
        if (from_start) return consumed;
    }
}

[[gnu::noinline]] static int interpret_response(const gyre__http_parser *parser,
                                                gyre__http_part *part) {
    gyre__http_head *head = &part->head;
    int status = head->message.status;
    const char *cause = gyre__http_interpret_response(
        head,
        gyre__http_is_bodiless(status) || parser->mode == GYRE__HTTP_RESPONSES_TO_HEAD ||
            (parser->mode == GYRE__HTTP_RESPONSES_TO_CONNECT && status < 300),
        &part->coding);
    int error = cause ? fail_parse(part, 400, cause) : 0;
    return part->coding.size ? GYRE_EHTTPCODING : error;
}

static int interpret_request(gyre__http_parser *parser, gyre__http_part *part) {
    int error_status = gyre__http_interpret_request(&part->head, &parser->host_cache);
    return error_status ? fail_parse(part, error_status, nullptr) : 0;
}

static int read_head(gyre__http_parser *parser, const char *bytes, const char *end,
                     gyre__http_part *part) {
    if (*bytes == '\r' || *bytes == '\n') {
        int consumed = expect_line_end(parser, bytes, end, part);
        return consumed > 0 && ++parser->overhead > MAX_EMPTY_LINES
                   ? fail_parse(part, 400, "more than 8 empty lines precede the status line")
                   : consumed;
    }
    gyre__http_head *head = &part->head;
    *head = (gyre__http_head){.message.major_version = 1};
    int consumed = read_field_section(parser, bytes, end, part, &head->message.fields);
    if (consumed <= 0) return consumed;
    int error = parses_responses(parser) ? interpret_response(parser, part)
                                         : interpret_request(parser, part);
    if (error) return error;
    int64_t length = head->message.length;
    part->kind = GYRE__HTTP_HEAD;
    part->is_last = !length;
    parser->overhead = 0;
    parser->remaining_bytes = (uint64_t)length;
    parser->stage = !length            ? GYRE__HTTP_IN_HEAD
                    : length > 0       ? GYRE__HTTP_IN_FIXED_LENGTH_BODY
                    : head->is_chunked ? GYRE__HTTP_IN_CHUNK_SIZE
                                       : GYRE__HTTP_IN_CLOSE_DELIMITED_BODY;
    return consumed;
}

/* Returns the position after a token or quoted string, or NULL if there is neither. */
static const char *skip_extension_value(const char *position, const char *end) {
    if (*position != '"') {
        const char *after = gyre__http_skip_in_line(position, GYRE__HTTP_TOKEN);
        return after == position ? nullptr : after;
    }
    for (position++; position < end; position += *position == '\\' ? 2 : 1)
        if (*position == '"') return position + 1;
    return nullptr;
}

/* Chunk extensions are ignored, but are validated because a proxy could parse an invalid extension
 * differently. */
static bool are_valid_extensions(const char *position, const char *end) {
    while (position && position < end) {
        position = gyre__http_skip_in_line(position, GYRE__HTTP_BLANK);
        if (*position != ';') return false;
        const char *name = gyre__http_skip_in_line(position + 1, GYRE__HTTP_BLANK);
        position = gyre__http_skip_in_line(name, GYRE__HTTP_TOKEN);
        if (position == name) return false;
        const char *equals_sign = gyre__http_skip_in_line(position, GYRE__HTTP_BLANK);
        if (*equals_sign == '=')
            position = skip_extension_value(
                gyre__http_skip_in_line(equals_sign + 1, GYRE__HTTP_BLANK), end);
    }
    return position;
}

[[gnu::noinline]] static int read_chunk_size(gyre__http_parser *parser, const char *bytes,
                                             const char *end, gyre__http_part *part) {
    int terminator_size = find_first_line(parser, bytes, end, false, part);
    if (terminator_size <= 0) return terminator_size;
    const char *position = bytes, *line_end = bytes + parser->progress.scan_offset;
    int64_t size = 0;
    for (int digit; (digit = gyre__http_parse_hex_digit(*position)) >= 0; position++) {
        if (size > INT64_MAX >> 4) return fail_parse(part, 400, "a chunk's size exceeds 63 bits");
        size = size << 4 | digit;
    }
    /* Each data byte offsets one byte of overhead, so the limit on a body also bounds its encoded
     * size. */
    int64_t overhead = parser->overhead + (line_end - bytes) - 2 * (int64_t)sizeof size;
    overhead = GYRE__MAX(overhead - size, 0);
    if (position == bytes)
        return fail_parse(part, 400, "a chunk's size is not a hexadecimal number");
    /* Some servers pad the size with spaces, which is unambiguous. */
    if (parses_responses(parser) && gyre__http_skip_in_line(position, GYRE__HTTP_BLANK) == line_end)
        position = line_end;
    if (!are_valid_extensions(position, line_end))
        return fail_parse(part, 400, "a chunk's size is followed by an invalid extension");
    if (overhead > MAX_CHUNK_OVERHEAD)
        return fail_parse(part, 400, "chunk extensions exceed the data by more than 16 KiB");
    parser->overhead = size ? (uint16_t)overhead : 0;
    parser->progress.scan_offset = 0;
    parser->remaining_bytes = (uint64_t)size;
    parser->stage = size ? GYRE__HTTP_IN_CHUNK : GYRE__HTTP_IN_TRAILERS;
    return (int)(line_end + 2 - bytes);
}

static int read_data(gyre__http_parser *parser, size_t size, gyre__http_part *part) {
    part->kind = GYRE__HTTP_DATA;
    if (parser->stage == GYRE__HTTP_IN_CLOSE_DELIMITED_BODY) return (int)size;
    size = GYRE__MIN(size, parser->remaining_bytes);
    parser->remaining_bytes -= size;
    if (!parser->remaining_bytes) {
        part->is_last = parser->stage == GYRE__HTTP_IN_FIXED_LENGTH_BODY;
        part->head.message.trailers = (gyre_http_fields){};
        parser->stage = part->is_last ? GYRE__HTTP_IN_HEAD : GYRE__HTTP_IN_CHUNK_END;
    }
    return (int)size;
}

[[gnu::noinline]] static int read_trailers(gyre__http_parser *parser, const char *bytes,
                                           const char *end, gyre__http_part *part) {
    part->head = (gyre__http_head){};
    gyre_http_fields *trailers = &part->head.message.trailers;
    int consumed = read_field_section(parser, bytes, end, part, trailers);
    if (consumed <= 0) return consumed;
    size_t allowed_count = 0;
    for (size_t i = 0; i < trailers->count; i++)
        if (!gyre__http_is_header_only(part->storage[i].name))
            part->storage[allowed_count++] = part->storage[i];
    if (allowed_count < trailers->count && !parses_responses(parser))
        return fail_parse(part, 400, nullptr);
    trailers->count = allowed_count;
    part->is_last = true;
    parser->stage = GYRE__HTTP_IN_HEAD;
    return consumed;
}

[[gnu::flatten]] int gyre__http_parse(gyre__http_parser *parser, const char *bytes, size_t size,
                                      gyre__http_part *part) {
    const char *end = bytes + size;
    part->kind = GYRE__HTTP_FRAMING;
    part->is_last = part->is_folded = false;
    if (parser->stage == GYRE__HTTP_IN_HEAD) return read_head(parser, bytes, end, part);
    if (parser->stage == GYRE__HTTP_IN_CHUNK_SIZE) return read_chunk_size(parser, bytes, end, part);
    if (parser->stage == GYRE__HTTP_IN_TRAILERS) return read_trailers(parser, bytes, end, part);
    if (parser->stage != GYRE__HTTP_IN_CHUNK_END) return read_data(parser, size, part);
    int consumed = expect_line_end(parser, bytes, end, part);
    if (consumed > 0) parser->stage = GYRE__HTTP_IN_CHUNK_SIZE;
    return consumed;
}
