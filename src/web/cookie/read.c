/* The `Cookie` field (RFC 6265, 5.4). */
#include "web/form/syntax.h"
#include <gyre/web_cookie.h>
#include <limits.h>
#include <string.h>

bool gyre_web_take_cookie(gyre_http_text *list, gyre_http_field *cookie) {
    while (list->size) {
        gyre_http_text pair = gyre__web_trim_whitespace(gyre__web_take_until(list, ';'));
        if (!pair.size) continue;
        /* A browser sends a cookie that has no name without `=`. */
        cookie->name = memchr(pair.data, '=', pair.size)
                           ? gyre__web_trim_whitespace(gyre__web_take_until(&pair, '='))
                           : (gyre_http_text){pair.data, 0};
        cookie->value = gyre__web_trim_whitespace(pair);
        return true;
    }
    return false;
}

static int decode_value(gyre_http_text text, char *value, size_t capacity) {
    if (text.size >= 2 && text.data[0] == '"' && text.data[text.size - 1] == '"')
        text = (gyre_http_text){text.data + 1, text.size - 2};
    for (size_t size = 0; size < capacity && size <= INT_MAX; size++) {
        value[size] = '\0';
        if (!text.size) return (int)size;
        value[size] = gyre__web_take_decoded_byte(&text, '+');
        if (!value[size]) return GYRE_EMALFORMED;
    }
    return -ERANGE;
}

static gyre_http_text find_value(gyre_http_fields fields, const char *name) {
    for (size_t index = 0; index < fields.count; index++) {
        if (!gyre_http_is_caseless(fields.items[index].name, "cookie")) continue;
        gyre_http_text list = fields.items[index].value;
        for (gyre_http_field cookie; gyre_web_take_cookie(&list, &cookie);)
            if (gyre_http_is(cookie.name, name)) return cookie.value;
    }
    return (gyre_http_text){};
}

int gyre_web_get_cookie(const gyre_http_message *request, const char *name, char *value,
                        size_t capacity) {
    gyre_http_text text = find_value(request->fields, name);
    int result = text.data ? decode_value(text, value, capacity) : -ENOENT;
    if (result < 0 && capacity) *value = '\0';
    return result;
}
