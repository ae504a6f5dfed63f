/* Scans the lines of a head with the widest SIMD instructions that the CPU supports. */
#pragma once

#include <gyre/http_message.h>

/* Neither function reads at or beyond `end`. */
typedef struct {
    /* Returns the first control character other than a tab, or `end`. */
    const char *(*find_control)(const char *position, const char *end);
    /* A fast path for lines of the form `Letters-And-Hyphens: value` CRLF. Stores zero or more
     * fields from `*fields` up to `limit`, advances `*fields`, and returns the first unparsed line.
     * It never reports an error: the parser handles all other lines. */
    const char *(*parse_simple_fields)(const char *position, const char *end,
                                       gyre_http_field **fields, const gyre_http_field *limit);
} gyre__http_scanner;

/* Returns the scanners that this CPU supports, from the portable scanner to the fastest. */
const gyre__http_scanner *gyre__http_get_scanners(size_t *count);
