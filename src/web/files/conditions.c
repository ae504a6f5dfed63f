#include "web/files/conditions.h"

#include "util/math.h"
#include "web/files/date.h"
#include <stdckdint.h>
#include <string.h>
#include <time.h>

typedef enum { ABSENT, MATCHES, DIFFERS } comparison;

static gyre_http_text skip_bytes(gyre_http_text text, size_t count) {
    return (gyre_http_text){text.data + count, text.size - count};
}

/* Saturates. Returns false unless `text` is one or more digits. */
static bool parse_position(gyre_http_text text, uint64_t *position) {
    *position = 0;
    for (size_t index = 0; index < text.size; index++) {
        if (text.data[index] < '0' || text.data[index] > '9') return false;
        if (ckd_mul(position, *position, 10) ||
            ckd_add(position, *position, text.data[index] - '0'))
            *position = UINT64_MAX;
    }
    return text.size;
}

/* Returns false if `text` is invalid. An unsatisfiable range has size 0. */
static bool parse_range(gyre_http_text text, uint64_t size, gyre__web_range *range) {
    const char *dash = memchr(text.data, '-', text.size);
    if (!dash) return false;
    gyre_http_text first_text = {text.data, (size_t)(dash - text.data)};
    gyre_http_text last_text = skip_bytes(text, first_text.size + 1);
    uint64_t first, last = UINT64_MAX;
    if (!first_text.size) {
        if (!parse_position(last_text, &last)) return false;
        *range = (gyre__web_range){size - GYRE__MIN(last, size), GYRE__MIN(last, size)};
        return true;
    }
    if (!parse_position(first_text, &first) ||
        (last_text.size && !parse_position(last_text, &last)) || last < first)
        return false;
    *range = (gyre__web_range){first, first < size ? GYRE__MIN(last, size - 1) - first + 1 : 0};
    return true;
}

int gyre__web_parse_ranges(gyre_http_text text, uint64_t size, gyre__web_ranges *ranges) {
    static constexpr size_t UNIT_SIZE = sizeof "bytes=" - 1;
    ranges->count = 0;
    /* Content-Range cannot describe a range of an empty representation. */
    if (!size || text.size < UNIT_SIZE ||
        !gyre_http_is_caseless((gyre_http_text){text.data, UNIT_SIZE}, "bytes="))
        return 200;
    text = skip_bytes(text, UNIT_SIZE);
    int status = 200;
    uint64_t total_size = 0;
    for (gyre_http_text element; gyre_http_list_next(&text, &element);) {
        gyre__web_range range;
        if (!parse_range(element, size, &range)) return 200;
        status = 416;
        if (!range.size) continue;
        total_size += range.size;
        /* Overlapping ranges would multiply the size of the response. */
        if (ranges->count == GYRE__WEB_MAX_RANGE_COUNT || total_size > size) return 200;
        ranges->items[ranges->count++] = range;
    }
    return ranges->count ? 206 : status;
}

static bool is_same_etag(gyre_http_text candidate, gyre_http_text etag) {
    return etag.size && candidate.size == etag.size &&
           memcmp(candidate.data, etag.data, etag.size) == 0;
}

static comparison compare_etags(gyre_http_fields fields, const char *name, gyre_http_text etag,
                                bool accepts_weak) {
    comparison result = ABSENT;
    for (size_t index = 0; index < fields.count; index++) {
        if (!gyre_http_is_caseless(fields.items[index].name, name)) continue;
        result = DIFFERS;
        gyre_http_text list = fields.items[index].value;
        for (gyre_http_text element; gyre_http_list_next(&list, &element);) {
            if (gyre_http_is(element, "*")) return MATCHES;
            if (accepts_weak && element.size > 2 && memcmp(element.data, "W/", 2) == 0)
                element = skip_bytes(element, 2);
            if (is_same_etag(element, etag)) return MATCHES;
        }
    }
    return result;
}

/* MATCHES means not modified since the date. An invalid date counts as absent. */
static comparison compare_date(gyre_http_fields fields, const char *name,
                               const gyre__web_representation *representation, bool is_exact) {
    int64_t date, modification_time = representation->modification_time;
    if (!gyre__web_parse_http_date(gyre_http_find(fields, name), time(nullptr), &date))
        return ABSENT;
    bool matches = is_exact ? modification_time == date : modification_time <= date;
    return modification_time >= 0 && matches ? MATCHES : DIFFERS;
}

static bool matches_if_range(gyre_http_fields fields,
                             const gyre__web_representation *representation) {
    gyre_http_text validator = gyre_http_find(fields, "if-range");
    int64_t date;
    return !validator.data || is_same_etag(validator, representation->etag) ||
           (representation->modification_time >= 0 &&
            gyre__web_parse_http_date(validator, time(nullptr), &date) &&
            date == representation->modification_time);
}

bool gyre__web_has_conditions(gyre_http_fields fields) {
    for (size_t index = 0; index < fields.count; index++) {
        gyre_http_text name = fields.items[index].name;
        if ((name.size > 2 && name.data[2] == '-') || name.size == sizeof "range" - 1) return true;
    }
    return false;
}

int gyre__web_evaluate_conditions(const gyre_http_message *request,
                                  const gyre__web_representation *representation,
                                  gyre__web_ranges *ranges) {
    gyre_http_fields fields = request->fields;
    if (!gyre__web_has_conditions(fields)) return 200;
    comparison precondition = compare_etags(fields, "if-match", representation->etag, false);
    if (precondition == ABSENT)
        precondition = compare_date(fields, "if-unmodified-since", representation, false);
    if (precondition == DIFFERS) return 412;
    /* The weak form names a compressed copy. After a 304, Chromium would cut the range from it. */
    gyre_http_text range = gyre_http_find(fields, "range");
    comparison client_copy =
        compare_etags(fields, "if-none-match", representation->etag, !range.data);
    /* After a rollback, the file is older than the client's copy. */
    if (client_copy == ABSENT)
        client_copy = compare_date(fields, "if-modified-since", representation, true);
    if (client_copy == MATCHES) return 304;
    if (!gyre_http_is(request->method, "GET") || !matches_if_range(fields, representation))
        return 200;
    return gyre__web_parse_ranges(range, representation->size, ranges);
}
