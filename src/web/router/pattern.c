#include "web/router/pattern.h"

#include <gyre/url.h>
#include <stdlib.h>

#define UPPER_CASE "ABCDEFGHIJKLMNOPQRSTUVWXYZ"

static bool has_any_byte(gyre_http_text text, const char *bytes) {
    for (size_t i = 0; i < text.size; i++)
        if (strchr(bytes, text.data[i])) return true;
    return false;
}

/* A literal is decoded to `*storage`, which is advanced. Returns NULL, or a phrase that names the
 * defect. */
static const char *parse_segment(gyre_http_text text, gyre__web_segment *segment, char **storage) {
    if (text.size < 2 || text.data[0] != '{' || text.data[text.size - 1] != '}') {
        if (has_any_byte(text, "{}")) return "a brace that does not enclose a whole segment";
        if (has_any_byte(text, "? ")) return "a query or a space";
        /* As literals, the parameters of other routers would silently match nothing. */
        if (text.size && (text.data[0] == ':' || text.data[0] == '*'))
            return "a segment that starts with ':' or '*'; expected {name}, {name...}, %3A or %2A";
        int size = gyre_url_decode(text, *storage, text.size + 1);
        if (size < 0 || size > GYRE__WEB_MAX_LITERAL_SIZE) return "a literal above 255 bytes";
        *segment = (gyre__web_segment){GYRE__WEB_LITERAL, {*storage, (size_t)size}};
        *storage += size;
        return nullptr;
    }
    gyre_http_text name = {text.data + 1, text.size - 2};
    bool is_wildcard = name.size >= 3 && !memcmp(name.data + name.size - 3, "...", 3);
    if (is_wildcard) name.size -= 3;
    if (strspn(name.data, UPPER_CASE "abcdefghijklmnopqrstuvwxyz0123456789_-") != name.size ||
        (!name.size && !is_wildcard))
        return "an invalid name; expected letters, digits, '_' or '-'";
    *segment = (gyre__web_segment){is_wildcard ? GYRE__WEB_WILDCARD : GYRE__WEB_PARAMETER, name};
    return nullptr;
}

static bool is_duplicate_name(const gyre__web_pattern *pattern, size_t index) {
    const gyre__web_segment *segments = pattern->segments;
    if (segments[index].kind == GYRE__WEB_LITERAL) return false;
    for (size_t i = 0; i < index; i++)
        if (segments[i].kind != GYRE__WEB_LITERAL &&
            gyre__web_is_equal(segments[i].text, segments[index].text))
            return true;
    return false;
}

/* `path` points into `source`, and the segments point into the pattern's copy of that. */
static const char *parse_segments(gyre__web_pattern *pattern, const gyre__web_path *path,
                                  const char *source, char *storage) {
    for (size_t i = 0; i < path->count; i++) {
        gyre_http_text text = {pattern->text + (path->segments[i].data - source),
                               path->segments[i].size};
        const char *defect = parse_segment(text, &pattern->segments[i], &storage);
        if (defect) return defect;
        if (pattern->segments[i].kind == GYRE__WEB_WILDCARD && i + 1 < path->count)
            return "a wildcard before its last segment";
        if (is_duplicate_name(pattern, i)) return "a duplicate name";
    }
    return nullptr;
}

gyre__web_pattern *gyre__web_parse_pattern(gyre__validator *validator, const char *text,
                                           gyre__web_path_rules rules) {
    size_t method_size = strspn(text, UPPER_CASE "_-"), size = strlen(text) + 1;
    size_t path_offset = method_size && text[method_size] == ' ' ? method_size + 1 : 0;
    if (text[path_offset] != '/' || method_size > GYRE__WEB_MAX_METHOD_SIZE) {
        gyre__validator_fail(validator,
                             "\"%s\" is invalid; expected \"/path\", or \"METHOD /path\" with a "
                             "method of up to %d capital letters",
                             text, GYRE__WEB_MAX_METHOD_SIZE);
        return nullptr;
    }
    gyre__web_path path;
    const char *defect = gyre__web_split_path(
        (gyre_http_text){text + path_offset, size - 1 - path_offset}, rules, &path);
    if (!defect && path.count > GYRE__WEB_MAX_SEGMENTS) defect = "more than 32 segments";
    if (!defect) {
        gyre__web_pattern *pattern =
            malloc(sizeof *pattern + path.count * sizeof *pattern->segments + 2 * size);
        if (!pattern) return nullptr;
        char *copy = memcpy(&pattern->segments[path.count], text, size);
        pattern->text = copy;
        pattern->path = copy + path_offset;
        pattern->method = (gyre_http_text){copy, method_size};
        pattern->count = path.count;
        defect = parse_segments(pattern, &path, text, copy + size);
        if (!defect) return pattern;
        free(pattern);
    }
    gyre__validator_fail(validator, "\"%s\" has %s", text, defect);
    return nullptr;
}

size_t gyre__web_get_prefix_length(const gyre__web_pattern *pattern) {
    const gyre__web_segment *last = &pattern->segments[pattern->count - 1];
    return pattern->count - (last->kind == GYRE__WEB_WILDCARD || !last->text.size);
}

bool gyre__web_has_prefix(const gyre__web_path *path, const gyre__web_pattern *pattern,
                          size_t length) {
    if (path->count < length) return false;
    for (size_t i = 0; i < length; i++) {
        gyre_http_text text = path->segments[i];
        if (pattern->segments[i].kind == GYRE__WEB_PARAMETER) {
            if (!text.size) return false;
            continue;
        }
        char buffer[GYRE__WEB_MAX_LITERAL_SIZE + 1];
        if (path->has_escapes) text = gyre__web_decode_segment(text, buffer);
        if (!text.data || !gyre__web_is_equal(text, pattern->segments[i].text)) return false;
    }
    return true;
}

bool gyre__web_can_have_prefix(const gyre__web_pattern *route, const gyre__web_pattern *prefix,
                               size_t length) {
    for (size_t i = 0; i < length; i++) {
        if (i == route->count) return false;
        const gyre__web_segment *a = &route->segments[i], *b = &prefix->segments[i];
        if (a->kind == GYRE__WEB_WILDCARD) return true;
        if (a->kind == GYRE__WEB_LITERAL && b->kind == GYRE__WEB_LITERAL &&
            !gyre__web_is_equal(a->text, b->text))
            return false;
    }
    return true;
}

bool gyre__web_is_equivalent(const gyre__web_pattern *a, const gyre__web_pattern *b) {
    if (a->count != b->count || !gyre__web_is_equal(a->method, b->method)) return false;
    for (size_t i = 0; i < a->count; i++)
        if (a->segments[i].kind != b->segments[i].kind ||
            (a->segments[i].kind == GYRE__WEB_LITERAL &&
             !gyre__web_is_equal(a->segments[i].text, b->segments[i].text)))
            return false;
    return true;
}
