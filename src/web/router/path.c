#include "web/router/path.h"

#include "util/compiler.h"
#include "util/math.h"
#include <ctype.h>
#include <gyre/url.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

gyre_http_text gyre__web_decode_segment(gyre_http_text segment,
                                        char buffer[static GYRE__WEB_MAX_LITERAL_SIZE + 1]) {
    int size = gyre_url_decode(segment, buffer, GYRE__WEB_MAX_LITERAL_SIZE + 1);
    return size < 0 ? (gyre_http_text){} : (gyre_http_text){buffer, (size_t)size};
}

static bool is_dot_segment(gyre_http_text segment) {
    return segment.size - 1 < 2 && segment.data[0] == '.' && segment.data[segment.size - 1] == '.';
}

static const char *check_segment(gyre_http_text segment, gyre__web_path_rules rules) {
    for (size_t i = 0; i < segment.size; i++) {
        const char *position = segment.data + i;
        /* URL parsers in upstream servers take these for a slash and for the path's end. */
        if (*position == '\\' || *position == '#') return "a backslash or '#'";
        if (*position != '%') continue;
        if (segment.size - i < 3 || !isxdigit((uint8_t)position[1]) ||
            !isxdigit((uint8_t)position[2]))
            return "an invalid escape";
        if (position[1] == '0' && position[2] == '0') return "an encoded NUL";
        if (position[1] == '2' && (position[2] | 0x20) == 'f' && !rules.allows_encoded_slashes)
            return "an encoded slash";
    }
    char decoded[sizeof ".."];
    int size = gyre_url_decode(segment, decoded, sizeof decoded);
    return size > 0 && is_dot_segment((gyre_http_text){decoded, (size_t)size}) ? "a dot segment"
                                                                               : nullptr;
}

GYRE__SLOW_PATH static const char *
split_and_validate(gyre_http_text text, gyre__web_path_rules rules, gyre__web_path *path) {
    size_t count = 0;
    path->count = 0;
    path->has_escapes = memchr(text.data, '%', text.size);
    for (const char *slash = text.data, *end = text.data + text.size; slash;) {
        const char *start = slash + 1;
        slash = memchr(start, '/', (size_t)(end - start));
        gyre_http_text segment = {start, (size_t)((slash ? slash : end) - start)};
        if (slash == start && !rules.allows_empty_segments) return "an empty segment";
        const char *defect = check_segment(segment, rules);
        if (defect) return defect;
        if (count <= GYRE__WEB_MAX_SEGMENTS) path->segments[count++] = segment;
    }
    path->count = count;
    return nullptr;
}

/* The fast path, which tests 16 bytes at a time. */

typedef char byte_vector [[gnu::vector_size(16)]];
typedef uint64_t word_vector [[gnu::vector_size(16)]];

/* Returns one bit for each byte of `bytes` that is a slash. Marks the bytes that need validation in
 * `special_bytes`. */
static inline unsigned find_slashes(byte_vector bytes, word_vector *special_bytes) {
    *special_bytes |= (word_vector)((bytes == '%') | (bytes == '\\') | (bytes == '#'));
#ifdef __SSE2__
    return (unsigned)_mm_movemask_epi8((__m128i)(bytes == '/'));
#else
    unsigned mask = 0;
    for (unsigned i = 0; i < sizeof bytes; i++) mask |= (unsigned)(bytes[i] == '/') << i;
    return mask;
#endif
}

/* As find_slashes, for `text` of `width` to 2 * `width` bytes, with two loads that overlap. */
static GYRE__ALWAYS_INLINE unsigned find_slashes_in_halves(gyre_http_text text, size_t width,
                                                           word_vector *special_bytes) {
    uint64_t first = 0, last = 0;
    memcpy(&first, text.data, width);
    memcpy(&last, text.data + text.size - width, width);
    unsigned mask = find_slashes((byte_vector)(word_vector){first, last}, special_bytes);
    return (mask & 0xff) | mask >> 8 << (text.size - width);
}

/* As find_slashes, for up to 16 bytes from `offset`. It reads no byte outside `text`. */
static GYRE__ALWAYS_INLINE unsigned find_slashes_at(gyre_http_text text, size_t offset,
                                                    word_vector *special_bytes) {
    byte_vector bytes;
    if (text.size >= sizeof bytes) {
        size_t start = GYRE__MIN(offset, text.size - sizeof bytes);
        memcpy(&bytes, text.data + start, sizeof bytes);
        return find_slashes(bytes, special_bytes) >> (offset - start);
    }
    if (text.size >= 8) return find_slashes_in_halves(text, 8, special_bytes);
    if (text.size >= 4) return find_slashes_in_halves(text, 4, special_bytes);
    return text.size >= 2 ? find_slashes_in_halves(text, 2, special_bytes) : 1;
}

const char *gyre__web_split_path(gyre_http_text text, gyre__web_path_rules rules,
                                 gyre__web_path *path) {
    word_vector special_bytes = {};
    gyre_http_text *segment = path->segments;
    const char *start = text.data + 1, *end = text.data + text.size;
    unsigned slashes = find_slashes_at(text, 0, &special_bytes) & ~1U;
    for (size_t offset = 0;;) {
        for (; slashes; slashes &= slashes - 1) {
            if (GYRE__UNLIKELY(*start == '.' || *start == '/' ||
                               segment == path->segments + GYRE__WEB_MAX_SEGMENTS))
                return split_and_validate(text, rules, path);
            const char *slash = text.data + offset + (unsigned)__builtin_ctz(slashes);
            *segment++ = (gyre_http_text){start, (size_t)(slash - start)};
            start = slash + 1;
        }
        offset += sizeof(byte_vector);
        if (offset >= text.size) break;
        slashes = find_slashes_at(text, offset, &special_bytes);
    }
    if (GYRE__UNLIKELY((special_bytes[0] | special_bytes[1]) || (start < end && *start == '.')))
        return split_and_validate(text, rules, path);
    *segment++ = (gyre_http_text){start, (size_t)(end - start)};
    path->count = (size_t)(segment - path->segments);
    path->has_escapes = false;
    return nullptr;
}
