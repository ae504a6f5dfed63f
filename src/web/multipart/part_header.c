#include "web/multipart/part_header.h"

#include "web/form/syntax.h"
#include <string.h>

/* An absent field or parameter has null `data`. */
typedef struct {
    gyre_http_text disposition, type, encoding;
} part_fields;

typedef struct {
    gyre_http_text name, filename, extended_filename;
    bool has_backslash_escapes;
} part_disposition;

/* A repeated field or parameter is an error, since a proxy might act on the other one. */
static int set_once(gyre_http_text *destination, gyre_http_text value) {
    if (destination->data) return GYRE_EMALFORMED;
    *destination = value;
    return 0;
}

/* Replaces the line breaks of folded fields with spaces. Returns false for NUL or a bare CR. */
static bool unfold_lines(char *header, size_t size) {
    if (memchr(header, '\0', size)) return false;
    char *end = header + size;
    for (char *position = header; (position = memchr(position, '\r', (size_t)(end - position)));
         position += 2) {
        if (position[1] != '\n') return false;
        if (position + 2 < end && (position[2] == ' ' || position[2] == '\t'))
            position[0] = position[1] = ' ';
    }
    return true;
}

static int find_fields(gyre_http_text header, part_fields *fields) {
    for (;;) {
        gyre_http_text line = gyre__web_take_until(&header, '\n');
        size_t line_size = --line.size;
        if (!line_size) return 0;
        gyre_http_text name = gyre__web_take_until(&line, ':');
        if (name.size == line_size) return GYRE_EMALFORMED;
        name = gyre__web_trim_whitespace(name);
        gyre_http_text *destination =
            gyre_http_is_caseless(name, "content-disposition")         ? &fields->disposition
            : gyre_http_is_caseless(name, "content-type")              ? &fields->type
            : gyre_http_is_caseless(name, "content-transfer-encoding") ? &fields->encoding
                                                                       : nullptr;
        if (destination && set_once(destination, gyre__web_trim_whitespace(line)))
            return GYRE_EMALFORMED;
    }
}

static int parse_disposition(gyre_http_text text, bool has_backslash_escapes,
                             part_disposition *disposition) {
    *disposition = (part_disposition){.has_backslash_escapes = has_backslash_escapes};
    if (!gyre_http_is_caseless(gyre__web_trim_whitespace(gyre__web_take_until(&text, ';')),
                               "form-data"))
        return GYRE_EMALFORMED;
    gyre_http_field parameter;
    int result;
    while ((result = gyre__web_take_parameter(&text, has_backslash_escapes, &parameter)) > 0) {
        gyre_http_text *destination =
            gyre_http_is_caseless(parameter.name, "name")        ? &disposition->name
            : gyre_http_is_caseless(parameter.name, "filename")  ? &disposition->filename
            : gyre_http_is_caseless(parameter.name, "filename*") ? &disposition->extended_filename
                                                                 : nullptr;
        if (destination && set_once(destination, parameter.value)) return GYRE_EMALFORMED;
    }
    return result || !disposition->name.data ? GYRE_EMALFORMED : 0;
}

static char *get_mutable_data(char *header, gyre_http_text text) {
    return header + (text.data - header);
}

static bool starts_with_escape(gyre_http_text text) {
    return text.size >= 3 && *text.data == '%' &&
           (!memcmp(text.data, "%22", 3) || !memcmp(text.data, "%0D", 3) ||
            !memcmp(text.data, "%0A", 3));
}

/* The HTML standard escapes only the quote, CR and LF, so any other `%` is a literal. */
static const char *unescape_name(char *header, gyre_http_text text, bool has_backslash_escapes) {
    char *name = get_mutable_data(header, text), *output = name;
    while (text.size) {
        if (starts_with_escape(text)) {
            *output++ = gyre__web_take_decoded_byte(&text, '+');
            continue;
        }
        if (has_backslash_escapes && *text.data == '\\' && text.size > 1)
            gyre__web_skip_bytes(&text, 1);
        *output++ = *text.data;
        gyre__web_skip_bytes(&text, 1);
    }
    *output = '\0';
    return name;
}

/* Decodes `charset'language'value` (RFC 8187). RFC 7578 forbids it, but some clients send it.
 * Returns null unless the value is a UTF-8 string. */
static const char *decode_extended_name(char *header, gyre_http_text text) {
    if (!gyre_http_is_caseless(gyre__web_take_until(&text, '\''), "utf-8")) return nullptr;
    gyre__web_take_until(&text, '\'');
    char *name = get_mutable_data(header, text);
    size_t size = gyre__web_decode_percent(text, '+', name);
    name[size] = '\0';
    return size && strlen(name) == size ? name : nullptr;
}

static bool is_identity_encoding(gyre_http_text encoding) {
    return !encoding.size || gyre_http_is_caseless(encoding, "binary") ||
           gyre_http_is_caseless(encoding, "8bit") || gyre_http_is_caseless(encoding, "7bit");
}

int gyre__web_parse_part_header(char *header, size_t size, gyre_web_part *part) {
    part_fields fields = {};
    part_disposition disposition;
    if (!unfold_lines(header, size) || find_fields((gyre_http_text){header, size}, &fields))
        return GYRE_EMALFORMED;
    /* Browsers send a backslash as it is, also before the closing quote. Older clients escape a
     * quote with a backslash, which is a syntax error under the browsers' rule. */
    if (parse_disposition(fields.disposition, false, &disposition) &&
        parse_disposition(fields.disposition, true, &disposition))
        return GYRE_EMALFORMED;
    if (!is_identity_encoding(fields.encoding)) return -EMEDIUMTYPE;

    *part = (gyre_web_part){
        .name = unescape_name(header, disposition.name, disposition.has_backslash_escapes),
        .filename = decode_extended_name(header, disposition.extended_filename),
        .content_type = "text/plain"};
    if (!part->filename && disposition.filename.data)
        part->filename =
            unescape_name(header, disposition.filename, disposition.has_backslash_escapes);
    if (!part->filename && disposition.extended_filename.data) return GYRE_EMALFORMED;
    if (fields.type.size) {
        get_mutable_data(header, fields.type)[fields.type.size] = '\0';
        part->content_type = fields.type.data;
    }
    return 0;
}
