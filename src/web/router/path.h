/* Validates a request's path and splits it into segments, without copying it. */
#pragma once

#include <gyre/http_message.h>

/* The limits of a pattern: its segments, and the decoded bytes of a literal. */
enum { GYRE__WEB_MAX_SEGMENTS = 32, GYRE__WEB_MAX_LITERAL_SIZE = 255 };

/* "/" has one empty segment, and "/a/" has the segments "a" and "". */
typedef struct {
    /* Not decoded. A longer path keeps one more than a pattern has, which only a wildcard matches.
     */
    gyre_http_text segments[GYRE__WEB_MAX_SEGMENTS + 1];
    size_t count;
    bool has_escapes;
} gyre__web_path;

typedef struct {
    bool allows_encoded_slashes, allows_empty_segments;
} gyre__web_path_rules;

/* `text` starts with a slash. Returns NULL, or a static phrase that names what `text` must not
 * have. */
const char *gyre__web_split_path(gyre_http_text text, gyre__web_path_rules rules,
                                 gyre__web_path *path);

/* Returns the valid `segment`, decoded into `buffer`. Its `data` is NULL if it is longer than any
 * literal. */
gyre_http_text gyre__web_decode_segment(gyre_http_text segment,
                                        char buffer[static GYRE__WEB_MAX_LITERAL_SIZE + 1]);
