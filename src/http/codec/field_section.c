#include "http/codec/field_section.h"

#include "http/codec/parser.h"
#include "http/codec/syntax.h"
#include <gyre/http_protocol.h>

bool gyre_http_is_connection_field(const gyre_http_field *field) {
    gyre_http_text name = field->name;
    return GYRE__HTTP_IS(name, "connection") || GYRE__HTTP_IS(name, "keep-alive") ||
           GYRE__HTTP_IS(name, "proxy-connection") || GYRE__HTTP_IS(name, "transfer-encoding") ||
           GYRE__HTTP_IS(name, "upgrade") ||
           (GYRE__HTTP_IS(name, "te") && !GYRE__HTTP_IS(field->value, "trailers"));
}

/* Returns true for 8 bytes of lowercase letters and hyphens, of which nearly all names consist. */
static inline bool is_simple_name_word(const char *position) {
    typedef uint8_t byte_vector __attribute__((vector_size(8)));
    byte_vector bytes;
    memcpy(&bytes, position, sizeof bytes);
    return (uint64_t)((bytes - 'a' <= 'z' - 'a') | (bytes == '-')) == UINT64_MAX;
}

static inline bool is_lowercase_token(gyre_http_text name) {
    const char *position = name.data, *end = position + name.size;
    if (name.size >= sizeof(uint64_t)) {
        const char *last = end - sizeof(uint64_t);
        while (position < last && is_simple_name_word(position)) position += sizeof(uint64_t);
        if (position >= last && is_simple_name_word(last)) return true;
    }
    for (; position < end; position++)
        if ((uint8_t)(*position - 'a') > 'z' - 'a' &&
            (!gyre__http_is_in_class(*position, GYRE__HTTP_TOKEN) ||
             gyre__http_to_lower(*position) != *position))
            return false;
    return name.size;
}

static inline bool is_trimmed(gyre_http_text value) {
    return !value.size || !(gyre__http_is_in_class(*value.data, GYRE__HTTP_BLANK) ||
                            gyre__http_is_in_class(value.data[value.size - 1], GYRE__HTTP_BLANK));
}

/* Returns NULL, or why the regular field is invalid. */
[[gnu::flatten]] static inline const char *check_field(const gyre_http_field *field) {
    if (!is_lowercase_token(field->name))
        return "a field's name is not a token in lower case, or is a misplaced pseudo-header";
    if (!gyre__http_is_value(field->value)) return "a field's value has a control character";
    return gyre_http_is_connection_field(field) ? "a field is specific to an HTTP/1.1 connection"
                                                : nullptr;
}

static bool is_pseudo_field(const gyre_http_field *field) {
    return field->name.size && *field->name.data == ':';
}

typedef struct {
    gyre_http_text method, scheme, authority, path;
} pseudo_fields;

/* Returns false if the field is unknown, repeated or empty. */
static inline bool read_pseudo_field(pseudo_fields *pseudo, const gyre_http_field *field) {
    gyre_http_text *value = GYRE__HTTP_IS_EXACTLY(field->name, ":method")      ? &pseudo->method
                            : GYRE__HTTP_IS_EXACTLY(field->name, ":path")      ? &pseudo->path
                            : GYRE__HTTP_IS_EXACTLY(field->name, ":scheme")    ? &pseudo->scheme
                            : GYRE__HTTP_IS_EXACTLY(field->name, ":authority") ? &pseudo->authority
                                                                               : nullptr;
    if (!value || value->size || !field->value.size) return false;
    *value = field->value;
    return true;
}

/* Sets the method and target. An absolute URL as `:path` would name a second host. */
static bool read_request_line(gyre_http_message *message, const pseudo_fields *pseudo) {
    message->method = pseudo->method;
    if (!gyre__http_is_token(pseudo->method)) return false;
    if (GYRE__HTTP_IS_EXACTLY(pseudo->method, "CONNECT")) {
        message->target = pseudo->authority;
        return pseudo->authority.size && !pseudo->scheme.size && !pseudo->path.size;
    }
    message->target = pseudo->path;
    return pseudo->path.size && (*pseudo->path.data == '/' || *pseudo->path.data == '*') &&
           pseudo->scheme.size && gyre__http_to_lower(*pseudo->scheme.data) >= 'a' &&
           gyre__http_is_all_in_class(pseudo->scheme, GYRE__HTTP_SCHEME);
}

int gyre__http_read_request_section(gyre__http_request_section *section, gyre_http_field *fields,
                                    size_t count, const gyre_http_limits *limits) {
    *section = (gyre__http_request_section){.head.message.minor_version = 1};
    gyre_http_message *message = &section->head.message;
    gyre_http_field *first = fields, *const end = fields + count;
    pseudo_fields pseudo = {};
    for (; first < end && is_pseudo_field(first); first++)
        if (!read_pseudo_field(&pseudo, first)) return 400;
    if (!read_request_line(message, &pseudo)) return 400;
    if (message->method.size + message->target.size > (size_t)gyre__http_get_line_limit(limits))
        return 414;

    bool has_host = false;
    for (const gyre_http_field *field = first; field < end; field++) {
        if (check_field(field) || !is_trimmed(field->value)) return 400;
        section->cookie_count += GYRE__HTTP_IS_EXACTLY(field->name, "cookie");
        if (!GYRE__HTTP_IS_EXACTLY(field->name, "host")) continue;
        has_host = true;
        if (pseudo.authority.size && !gyre_http_is_caseless(pseudo.authority, field->value.data))
            return 400;
    }
    /* A service may look for Host, so it takes the entry of the last pseudo-header field. */
    if (!has_host && pseudo.authority.size)
        *--first = (gyre_http_field){GYRE_HTTP_TEXT("host"), pseudo.authority};
    message->fields = (gyre_http_fields){first, (size_t)(end - first)};
    return gyre__http_interpret_request_section(&section->head);
}

gyre_buffer *gyre__http_join_cookies(gyre_http_fields *fields, gyre_buffer_pool *pool) {
    /* The entries are those that gyre__http_read_request_section was allowed to change. */
    gyre_http_field *items = (gyre_http_field *)fields->items, *joined_field = nullptr;
    gyre_buffer *joined = gyre_buffer_new(pool, 0);
    size_t count = 0;
    int error = joined ? 0 : -ENOMEM;
    for (size_t i = 0; i < fields->count && !error; i++) {
        bool is_cookie = GYRE__HTTP_IS_EXACTLY(items[i].name, "cookie");
        if (is_cookie && items[i].value.size) {
            if (gyre_buffer_size(joined)) error = gyre_buffer_append(joined, "; ", 2);
            if (!error)
                error = gyre_buffer_append(joined, items[i].value.data, items[i].value.size);
        }
        if (is_cookie && joined_field) continue;
        if (is_cookie) joined_field = &items[count];
        items[count++] = items[i];
    }
    if (error || !joined_field) {
        gyre_buffer_release(joined);
        return nullptr;
    }
    if (gyre_buffer_size(joined))
        joined_field->value =
            (gyre_http_text){(const char *)gyre_buffer_data(joined), gyre_buffer_size(joined)};
    fields->count = count;
    return joined;
}

bool gyre__http_are_request_trailers_valid(gyre_http_fields trailers) {
    for (size_t i = 0; i < trailers.count; i++) {
        const gyre_http_field *field = &trailers.items[i];
        if (check_field(field) || !is_trimmed(field->value) ||
            gyre__http_is_header_only(field->name))
            return false;
    }
    return true;
}

/* Servers do send values with surrounding whitespace, which HTTP/1.1 would have removed. */
static const char *read_response_field(gyre_http_field *field) {
    const char *reason = check_field(field);
    field->value = gyre__http_trim(field->value.data, field->value.data + field->value.size);
    return reason;
}

const char *gyre_http_parse_response_fields(gyre_http_field *fields, size_t count,
                                            gyre_http_message *response) {
    if (!count || !GYRE__HTTP_IS_EXACTLY(fields->name, ":status"))
        return "the first field is not :status";
    int64_t status = fields->value.size == 3 ? gyre__http_parse_decimal(fields->value) : -1;
    if (status < 100 || status == 101) return ":status is not a status code, or is 101";
    for (size_t i = 1; i < count; i++) {
        const char *reason = read_response_field(&fields[i]);
        if (reason) return reason;
    }
    gyre__http_head head = {.message = {.status = (int)status,
                                        .reason = GYRE_HTTP_TEXT(""),
                                        .minor_version = 1,
                                        .fields = {fields + 1, count - 1},
                                        .major_version = 2}};
    if (!gyre__http_interpret_response_section(&head))
        return "Content-Length is not one decimal number";
    *response = head.message;
    return nullptr;
}

const char *gyre_http_parse_response_trailers(gyre_http_field *fields, size_t *count) {
    size_t kept_count = 0;
    for (size_t i = 0; i < *count; i++) {
        const char *reason = read_response_field(&fields[i]);
        if (reason) return reason;
        if (!gyre__http_is_header_only(fields[i].name)) fields[kept_count++] = fields[i];
    }
    *count = kept_count;
    return nullptr;
}
