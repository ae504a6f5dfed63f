#include "http/codec/head_parser.h"

#include "http/codec/syntax.h"

enum { VERSION_SIZE = sizeof "HTTP/1.1" - 1 };

static inline int read_version(gyre_http_message *message, const char *position) {
    message->minor_version = 1;
    if (memcmp(position, "HTTP/1.1", VERSION_SIZE) == 0) return 0;
    if (memcmp(position, "HTTP/", 5) != 0 ||
        !gyre__http_is_in_class(position[5], GYRE__HTTP_DIGIT) || position[6] != '.' ||
        !gyre__http_is_in_class(position[7], GYRE__HTTP_DIGIT))
        return 400;
    message->minor_version = position[7] != '0';
    return position[5] == '1' ? 0 : 505;
}

static bool is_valid_authority(gyre_http_text text, bool needs_port) {
    gyre_http_text host;
    int port;
    return gyre__http_split_authority(text, &host, &port) && (!needs_port || port > 0);
}

/* Parses the four forms of RFC 9112, 3.2. `query_start` is the first `?`, or the end of the target.
 */
static bool read_target(gyre_http_message *message, const char *query_start) {
    const char *position = message->target.data, *end = position + message->target.size;
    if (GYRE__HTTP_IS_EXACTLY(message->method, "CONNECT")) {
        message->host = message->target;
        return is_valid_authority(message->host, true);
    }
    if (*position == '*') {
        message->path = message->target;
        return position + 1 == end && GYRE__HTTP_IS_EXACTLY(message->method, "OPTIONS");
    }
    if (*position != '/') {
        if (gyre__http_to_lower(*position) < 'a') return false;
        position = gyre__http_skip(position, end, GYRE__HTTP_SCHEME);
        if (position == message->target.data || end - position < 3 ||
            memcmp(position, "://", 3) != 0)
            return false;
        const char *host = position += 3;
        while (position < query_start && *position != '/') position++;
        message->host = gyre__http_make_text(host, position);
        if (!is_valid_authority(message->host, false)) return false;
    }
    message->path = position < query_start ? gyre__http_make_text(position, query_start)
                                           : gyre__http_wrap_string("/");
    message->query = gyre__http_make_text(query_start < end ? query_start + 1 : end, end);
    return true;
}

int gyre__http_read_request_line(gyre_http_message *message, const char *position,
                                 const char *end) {
    if (end - position < VERSION_SIZE) return 400;
    const char *space = memcmp(position, "GET ", 4) == 0
                            ? position + 3
                            : gyre__http_skip_in_line(position, GYRE__HTTP_TOKEN);
    if (space == position || *space != ' ') return 400;
    message->method = gyre__http_make_text(position, space);
    position = space + 1;
    const char *query_start = gyre__http_skip_in_line(position, GYRE__HTTP_BEFORE_QUERY);
    space =
        *query_start == '?' ? gyre__http_skip_in_line(query_start, GYRE__HTTP_TARGET) : query_start;
    if (space == position || *space != ' ' || end - space != 1 + VERSION_SIZE) return 400;
    message->target = gyre__http_make_text(position, space);
    int error_status = read_version(message, space + 1);
    return error_status ? error_status : read_target(message, query_start) ? 0 : 400;
}

/* Any sequence of whitespace separates the parts of a status line (RFC 9112, 4). */
int gyre__http_read_status_line(gyre_http_message *message, const char *position, const char *end) {
    position = gyre__http_skip_in_line(position, GYRE__HTTP_BLANK);
    if (end - position < VERSION_SIZE) return 400;
    const char *code = gyre__http_skip_in_line(position + VERSION_SIZE, GYRE__HTTP_BLANK);
    if (code == position + VERSION_SIZE || end - code < 3) return 400;
    const char *code_end = code + 3;
    message->status = (int)gyre__http_parse_decimal(gyre__http_make_text(code, code_end));
    /* Many servers leave out the space before an empty reason. */
    if (message->status < 100 ||
        (code_end < end && !gyre__http_is_in_class(*code_end, GYRE__HTTP_BLANK)))
        return 400;
    message->reason = gyre__http_trim(code_end, end);
    return read_version(message, position);
}

/* The combined values of the fields that control framing, routing and persistence. */
typedef struct {
    gyre_http_text host, upgrade;
    int64_t length; /* or -1 */
    unsigned host_count, coding_count, chunked_count;
    bool has_codings, is_last_coding_chunked, has_invalid_length;
    bool has_close, has_keep_alive, has_upgrade;
    bool expects_continue, expects_other;
} control_fields;

/* A length may be repeated, but must not differ (RFC 9112, 6.3). */
static void parse_content_length(control_fields *fields, gyre_http_text value) {
    for (const char *position = value.data, *end = position + value.size;;) {
        const char *comma = memchr(position, ',', (size_t)(end - position));
        int64_t length = gyre__http_parse_decimal(gyre__http_trim(position, comma ? comma : end));
        fields->has_invalid_length |=
            length < 0 || (fields->length >= 0 && fields->length != length);
        fields->length = length;
        if (!comma) return;
        position = comma + 1;
    }
}

static void parse_transfer_encoding(control_fields *fields, gyre_http_text list) {
    fields->has_codings = true;
    for (gyre_http_text coding; gyre_http_list_next(&list, &coding); fields->coding_count++) {
        fields->is_last_coding_chunked = GYRE__HTTP_IS(coding, "chunked");
        fields->chunked_count += fields->is_last_coding_chunked;
    }
}

static inline bool parse_connection_option(control_fields *fields, gyre_http_text option) {
    if (GYRE__HTTP_IS(option, "keep-alive")) return fields->has_keep_alive = true;
    if (GYRE__HTTP_IS(option, "close")) return fields->has_close = true;
    if (GYRE__HTTP_IS(option, "upgrade")) return fields->has_upgrade = true;
    return false;
}

static void parse_connection(control_fields *fields, gyre_http_text list) {
    if (parse_connection_option(fields, list)) return;
    for (gyre_http_text option; gyre_http_list_next(&list, &option);)
        parse_connection_option(fields, option);
}

static void parse_expect(control_fields *fields, gyre_http_text list) {
    for (gyre_http_text expectation; gyre_http_list_next(&list, &expectation);)
        *(GYRE__HTTP_IS(expectation, "100-continue") ? &fields->expects_continue
                                                     : &fields->expects_other) = true;
}

/* Excludes most fields by the size and first letter of `name`. */
static inline bool may_be_control_field(gyre_http_text name) {
    static const char initials[32] = {
        [sizeof "host" - 1] = 'h',           [sizeof "connection" - 1] = 'c',
        [sizeof "content-length" - 1] = 'c', [sizeof "transfer-encoding" - 1] = 't',
        [sizeof "expect" - 1] = 'e',         [sizeof "upgrade" - 1] = 'u'};
    return initials[name.size % sizeof initials] == (*name.data | 0x20);
}

static inline void parse_control_field(control_fields *fields, const gyre_http_field *field) {
    if (GYRE__HTTP_IS(field->name, "host")) {
        fields->host = field->value;
        fields->host_count++;
    } else if (GYRE__HTTP_IS(field->name, "connection")) {
        parse_connection(fields, field->value);
    } else if (GYRE__HTTP_IS(field->name, "content-length")) {
        parse_content_length(fields, field->value);
    } else if (GYRE__HTTP_IS(field->name, "transfer-encoding")) {
        parse_transfer_encoding(fields, field->value);
    } else if (GYRE__HTTP_IS(field->name, "expect")) {
        parse_expect(fields, field->value);
    } else if (GYRE__HTTP_IS(field->name, "upgrade") && !fields->upgrade.size) {
        fields->upgrade = field->value;
    }
}

/* Returns false if the framing is ambiguous, which would allow request smuggling. */
static bool parse_control_fields(gyre__http_head *head, control_fields *fields) {
    gyre_http_message *message = &head->message;
    *fields = (control_fields){.length = -1};
    const gyre_http_field *field = message->fields.items, *end = field + message->fields.count;
    for (; field < end; field++)
        if (may_be_control_field(field->name)) parse_control_field(fields, field);
    message->length = fields->length;
    if (fields->has_upgrade && message->minor_version) message->upgrade = fields->upgrade;
    head->is_chunked = fields->is_last_coding_chunked;
    head->is_persistent = !fields->has_close && (message->minor_version || fields->has_keep_alive);
    return !fields->has_invalid_length &&
           (!fields->has_codings ||
            (fields->length < 0 && fields->chunked_count <= 1 && message->minor_version));
}

static bool is_valid_host(gyre_http_text host, gyre__http_host_cache *cache) {
    if (host.size && host.size == cache->size && memcmp(host.data, cache->bytes, host.size) == 0)
        return true;
    if (!is_valid_authority(host, false)) return false;
    cache->size = host.size <= sizeof cache->bytes ? (uint8_t)host.size : 0;
    memcpy(cache->bytes, host.data, cache->size);
    return true;
}

[[gnu::flatten]] int gyre__http_interpret_request(gyre__http_head *head,
                                                  gyre__http_host_cache *cache) {
    gyre_http_message *message = &head->message;
    control_fields fields;
    if (!parse_control_fields(head, &fields) || fields.has_codings != head->is_chunked) return 400;
    if (fields.host_count ? fields.host_count > 1 || !is_valid_host(fields.host, cache)
                          : message->minor_version)
        return 400;
    if (fields.coding_count > 1) return 501;
    if (!message->host.size) message->host = fields.host;
    if (message->length < 0 && !head->is_chunked) message->length = 0;
    if (message->length && GYRE__HTTP_IS_EXACTLY(message->method, "CONNECT")) return 400;
    head->expects_continue = fields.expects_continue && message->minor_version && message->length;
    return fields.expects_other ? 417 : 0;
}

int gyre__http_interpret_request_section(gyre__http_head *head) {
    gyre_http_message *message = &head->message;
    const char *query_start =
        gyre__http_skip_in_line(message->target.data, GYRE__HTTP_BEFORE_QUERY);
    const char *end = gyre__http_skip_in_line(query_start, GYRE__HTTP_TARGET);
    control_fields fields;
    if (end != message->target.data + message->target.size || !read_target(message, query_start) ||
        !parse_control_fields(head, &fields) || fields.host_count != 1 ||
        !is_valid_authority(fields.host, false))
        return 400;
    message->host = fields.host;
    head->expects_continue = fields.expects_continue;
    return fields.expects_other ? 417 : 0;
}

bool gyre__http_interpret_response_section(gyre__http_head *head) {
    control_fields fields;
    return parse_control_fields(head, &fields);
}

/* Accepts `identity` from RFC 2616, which is no transformation. */
static gyre_http_text find_unsupported_coding(gyre_http_fields fields) {
    for (size_t i = 0; i < fields.count; i++) {
        if (!GYRE__HTTP_IS(fields.items[i].name, "transfer-encoding")) continue;
        for (gyre_http_text list = fields.items[i].value, coding;
             gyre_http_list_next(&list, &coding);)
            if (!GYRE__HTTP_IS(coding, "chunked") && !GYRE__HTTP_IS(coding, "identity"))
                return coding;
    }
    return (gyre_http_text){};
}

static const char *describe_ambiguous_framing(const control_fields *fields) {
    if (fields->has_invalid_length) return "Content-Length is not one decimal number";
    if (fields->length >= 0) return "the response has both Content-Length and Transfer-Encoding";
    return fields->chunked_count > 1 ? "Transfer-Encoding lists chunked more than once"
                                     : "the response has Transfer-Encoding in HTTP/1.0";
}

const char *gyre__http_interpret_response(gyre__http_head *head, bool is_bodiless,
                                          gyre_http_text *unsupported_coding) {
    control_fields fields;
    bool is_unambiguous = parse_control_fields(head, &fields);
    *unsupported_coding = (gyre_http_text){};
    if (is_bodiless) {
        head->message.length = 0;
        head->is_chunked = false;
        return nullptr;
    }
    if (!is_unambiguous) return describe_ambiguous_framing(&fields);
    if (fields.coding_count > fields.chunked_count)
        *unsupported_coding = find_unsupported_coding(head->message.fields);
    if (unsupported_coding->size) return "the response has the unsupported transfer coding ";
    if (fields.chunked_count && !head->is_chunked)
        return "Transfer-Encoding does not end in chunked";
    if (head->message.length < 0 && !head->is_chunked) head->is_persistent = false;
    return nullptr;
}
