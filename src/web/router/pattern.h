/* The pattern of a route or the scope of middleware, such as "GET /users/{id}". */
#pragma once

#include "util/validator.h"
#include "web/router/path.h"
#include <string.h>

enum { GYRE__WEB_MAX_METHOD_SIZE = 30 };

typedef enum { GYRE__WEB_LITERAL, GYRE__WEB_PARAMETER, GYRE__WEB_WILDCARD } gyre__web_segment_kind;

typedef struct {
    gyre__web_segment_kind kind;
    gyre_http_text text; /* a literal's decoded bytes, or a name */
} gyre__web_segment;

/* One allocation, which the owner frees. */
typedef struct {
    const char *text;      /* as it was given */
    const char *path;      /* the end of `text` */
    gyre_http_text method; /* empty for any method */
    size_t count;
    gyre__web_segment segments[];
} gyre__web_pattern;

static inline bool gyre__web_is_equal(gyre_http_text a, gyre_http_text b) {
    return a.size == b.size && (!a.size || !memcmp(a.data, b.data, a.size));
}

/* Returns NULL if `text` is invalid, which fails `validator`, or if memory runs out. */
gyre__web_pattern *gyre__web_parse_pattern(gyre__validator *validator, const char *text,
                                           gyre__web_path_rules rules);

/* Returns the number of segments that `pattern` has as a prefix: without a final slash or wildcard.
 */
size_t gyre__web_get_prefix_length(const gyre__web_pattern *pattern);

/* Returns true if `path` starts with the first `length` segments of `pattern`. */
bool gyre__web_has_prefix(const gyre__web_path *path, const gyre__web_pattern *pattern,
                          size_t length);

/* Returns true if some path that matches `route` starts with the first `length` segments of
 * `prefix`. */
bool gyre__web_can_have_prefix(const gyre__web_pattern *route, const gyre__web_pattern *prefix,
                               size_t length);

/* Returns true if both have the same method and match the same paths. */
bool gyre__web_is_equivalent(const gyre__web_pattern *a, const gyre__web_pattern *b);
