#include "web/form/syntax.h"

#include <gyre/error.h>
#include <string.h>

static bool is_whitespace(char character) {
    return character == ' ' || character == '\t';
}

static void skip_whitespace(gyre_http_text *text) {
    while (text->size && is_whitespace(*text->data)) gyre__web_skip_bytes(text, 1);
}

gyre_http_text gyre__web_trim_whitespace(gyre_http_text text) {
    skip_whitespace(&text);
    while (text.size && is_whitespace(text.data[text.size - 1])) text.size--;
    return text;
}

gyre_http_text gyre__web_take_until(gyre_http_text *text, char separator) {
    gyre_http_text prefix = *text;
    if (!text->size) return prefix;
    const char *end = memchr(text->data, separator, text->size);
    if (end) prefix.size = (size_t)(end - text->data);
    gyre__web_skip_bytes(text, prefix.size + (end != nullptr));
    return prefix;
}

static int parse_hex_digit(char character) {
    if (character >= '0' && character <= '9') return character - '0';
    int letter = character | 0x20;
    return letter >= 'a' && letter <= 'f' ? letter - 'a' + 10 : -1;
}

char gyre__web_take_decoded_byte(gyre_http_text *text, char plus_replacement) {
    const char *bytes = text->data;
    if (*bytes == '%' && text->size >= 3) {
        int high = parse_hex_digit(bytes[1]), low = parse_hex_digit(bytes[2]);
        if (high >= 0 && low >= 0) {
            gyre__web_skip_bytes(text, 3);
            return (char)(high * 16 + low);
        }
    }
    gyre__web_skip_bytes(text, 1);
    if (*bytes == '+') return plus_replacement;
    return *bytes;
}

[[gnu::flatten]] size_t gyre__web_decode_percent(gyre_http_text text, char plus_replacement,
                                                 char *output) {
    size_t size = 0;
    while (text.size) output[size++] = gyre__web_take_decoded_byte(&text, plus_replacement);
    return size;
}

static int take_quoted_value(gyre_http_text *text, bool has_backslash_escapes,
                             gyre_http_text *value) {
    size_t end = 1;
    while (end < text->size && text->data[end] != '"')
        end += has_backslash_escapes && text->data[end] == '\\' ? 2 : 1;
    if (end >= text->size) return GYRE_EMALFORMED;
    *value = (gyre_http_text){text->data + 1, end - 1};
    gyre__web_skip_bytes(text, end + 1);
    return gyre__web_trim_whitespace(gyre__web_take_until(text, ';')).size ? GYRE_EMALFORMED : 1;
}

int gyre__web_take_parameter(gyre_http_text *parameters, bool has_backslash_escapes,
                             gyre_http_field *parameter) {
    while (parameters->size && (is_whitespace(*parameters->data) || *parameters->data == ';'))
        gyre__web_skip_bytes(parameters, 1);
    if (!parameters->size) return 0;
    size_t size = parameters->size;
    gyre_http_text name = gyre__web_take_until(parameters, '=');
    if (name.size == size || memchr(name.data, ';', name.size) || memchr(name.data, '"', name.size))
        return GYRE_EMALFORMED;
    parameter->name = gyre__web_trim_whitespace(name);
    skip_whitespace(parameters);
    if (parameters->size && *parameters->data == '"')
        return take_quoted_value(parameters, has_backslash_escapes, &parameter->value);
    parameter->value = gyre__web_trim_whitespace(gyre__web_take_until(parameters, ';'));
    return memchr(parameter->value.data, '"', parameter->value.size) ? GYRE_EMALFORMED : 1;
}

bool gyre__web_has_media_type(const gyre_http_message *request, const char *type,
                              gyre_http_text *parameters) {
    gyre_http_text coding = gyre_http_find(request->fields, "content-encoding");
    if (coding.size && !gyre_http_is_caseless(coding, "identity")) return false;
    *parameters = gyre_http_find(request->fields, "content-type");
    return gyre_http_is_caseless(gyre__web_trim_whitespace(gyre__web_take_until(parameters, ';')),
                                 type);
}
