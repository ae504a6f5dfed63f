/* What handlers read from a routed request. A parameter is found by its index in the pattern, so
 * that a match need not store it. */
#include "web/router/router.h"

#include <gyre/url.h>

/* Returns the end of `path`, from the slash before its segment `index`. */
static gyre_http_text skip_segments(gyre_http_text path, size_t index) {
    for (; index && path.size; index--) {
        const char *slash = memchr(path.data + 1, '/', path.size - 1);
        size_t size = slash ? (size_t)(slash - path.data) : path.size;
        path = (gyre_http_text){path.data + size, path.size - size};
    }
    return path;
}

gyre_http_text gyre_web_find_parameter(const gyre_http_exchange *exchange,
                                       const gyre_http_message *request, const char *name) {
    const gyre__web_step *step = gyre_http_get_route(exchange);
    for (size_t i = 0; step && i < step->pattern->count; i++) {
        const gyre__web_segment *segment = &step->pattern->segments[i];
        if (segment->kind == GYRE__WEB_LITERAL || !gyre_http_is(segment->text, name)) continue;
        gyre_http_text rest = skip_segments(request->path, i);
        if (!rest.size) return (gyre_http_text){"", 0};
        if (segment->kind == GYRE__WEB_PARAMETER) rest.size -= skip_segments(rest, 1).size;
        return (gyre_http_text){rest.data + 1, rest.size - 1};
    }
    return (gyre_http_text){};
}

int gyre_web_get_parameter(const gyre_http_exchange *exchange, const gyre_http_message *request,
                           const char *name, char *value, size_t capacity) {
    gyre_http_text text = gyre_web_find_parameter(exchange, request, name);
    int result = text.data ? gyre_url_decode(text, value, capacity) : -ENOENT;
    /* A caller that ignores the error must not use a truncated value. */
    if (result < 0 && capacity) value[0] = '\0';
    return result;
}

gyre_http_text gyre_web_get_subpath(const gyre_http_exchange *exchange,
                                    const gyre_http_message *request) {
    const gyre__web_step *step = gyre_http_get_route(exchange);
    if (!step) return request->path;
    size_t last_index = step->pattern->count - 1;
    bool has_wildcard = step->pattern->segments[last_index].kind == GYRE__WEB_WILDCARD;
    return skip_segments(request->path, has_wildcard ? last_index : 0);
}

const char *gyre_web_get_pattern(const gyre_http_exchange *exchange) {
    const gyre__web_step *step = gyre_http_get_route(exchange);
    return step && step->kind == GYRE__WEB_IN_ROUTE ? step->pattern->text : nullptr;
}

void *gyre_web_add_state(gyre_http_exchange *exchange, const gyre_http_filter *filter) {
    gyre_http_filter_context *context;
    int error = gyre_http_add_filter(exchange, filter, &context);
    if (!error) return gyre_http_filter_get_state(context);
    gyre_http_fail(exchange, 503, error);
    return nullptr;
}

void *gyre_web_get_state(const gyre_http_exchange *exchange, const gyre_http_filter *filter) {
    gyre_http_filter_context *context = gyre_http_find_filter(exchange, filter);
    return context ? gyre_http_filter_get_state(context) : nullptr;
}
