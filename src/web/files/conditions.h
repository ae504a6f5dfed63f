/* Conditional requests and ranges (RFC 9110, 13 and 14). */
#pragma once

#include <gyre/http_message.h>

/* A request for more ranges gets the whole representation. */
static constexpr size_t GYRE__WEB_MAX_RANGE_COUNT = 16;

typedef struct {
    uint64_t offset, size;
} gyre__web_range;

typedef struct {
    size_t count;
    gyre__web_range items[GYRE__WEB_MAX_RANGE_COUNT];
} gyre__web_ranges;

typedef struct {
    gyre_http_text etag;       /* strong, with its quotes; empty if there is none */
    int64_t modification_time; /* in seconds; -1 if there is none */
    uint64_t size;
} gyre__web_representation;

/* Parses the value of Range for a representation of `size` bytes. Returns 206 and sets `ranges`,
 * or returns 416, or 200 if the field is to be ignored. */
int gyre__web_parse_ranges(gyre_http_text text, uint64_t size, gyre__web_ranges *ranges);

/* Returns false if no field is a precondition or Range. It may return true although none is. */
bool gyre__web_has_conditions(gyre_http_fields fields);

/* Returns the status for a GET or HEAD request: 200, 304, 412, 416, or 206 with `ranges`. */
int gyre__web_evaluate_conditions(const gyre_http_message *request,
                                  const gyre__web_representation *representation,
                                  gyre__web_ranges *ranges);
