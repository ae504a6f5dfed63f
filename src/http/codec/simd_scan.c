#include "http/codec/simd_scan.h"

#include "http/codec/syntax.h"

static const char *find_control_portable(const char *position, const char *end) {
    return gyre__http_skip(position, end, GYRE__HTTP_VALUE);
}

static const char *parse_no_fields(const char *position, const char *, gyre_http_field **,
                                   const gyre_http_field *) {
    return position;
}

#ifdef __x86_64__
#include <immintrin.h>

#define INLINE [[gnu::always_inline]] static inline
#define AVX2 [[gnu::target("avx2,bmi")]]

/* Returns a mask with one bit for each matching byte of the vector at `position`. */
typedef unsigned (*mask_fn)(const char *position);

/* Tabs are included. */
INLINE unsigned match_controls_sse2(const char *position) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)position);
    __m128i low = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1f)), bytes);
    return (unsigned)_mm_movemask_epi8(low | _mm_cmpeq_epi8(bytes, _mm_set1_epi8(0x7f)));
}

AVX2 INLINE unsigned match_controls_avx2(const char *position) {
    __m256i bytes = _mm256_loadu_si256((const __m256i *)position);
    __m256i low = _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, _mm256_set1_epi8(0x1f)), bytes);
    return (unsigned)_mm256_movemask_epi8(low | _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(0x7f)));
}

/* Letters and hyphens. The addition moves the letters to the top of the signed range. */
INLINE unsigned match_name_bytes(const char *position) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)position);
    __m128i shifted = _mm_add_epi8(bytes | _mm_set1_epi8(0x20), _mm_set1_epi8(INT8_MAX - 'z'));
    __m128i letters = _mm_cmpgt_epi8(shifted, _mm_set1_epi8(INT8_MAX - 26));
    return (unsigned)_mm_movemask_epi8(letters | _mm_cmpeq_epi8(bytes, _mm_set1_epi8('-')));
}

INLINE const char *find_control(const char *position, const char *end, mask_fn match_controls,
                                int width) {
    while (end - position >= width) {
        unsigned mask = match_controls(position);
        position += mask ? __builtin_ctz(mask) : width;
        if (!mask) continue;
        if (*position != '\t') return position;
        position++;
    }
    return find_control_portable(position, end);
}

INLINE const char *parse_simple_fields(const char *line, const char *end, gyre_http_field **fields,
                                       const gyre_http_field *limit, mask_fn match_controls,
                                       int width) {
    /* A load at `last_load` leaves two readable bytes after the vector, for CRLF. */
    if (end - line < width + 2) return line;
    const char *last_load = end - width - 2;
    gyre_http_field *next = *fields;
    for (; line <= last_load && next < limit; next++) {
        size_t name_size = (unsigned)__builtin_ctz(~match_name_bytes(line));
        if (!name_size || memcmp(line + name_size, ": ", 2) != 0) break;
        const char *value = line + name_size + 2, *line_end = line;
        unsigned mask = match_controls(line_end);
        while (!mask && (line_end += width) <= last_load) mask = match_controls(line_end);
        if (!mask) break;
        line_end += (unsigned)__builtin_ctz(mask);
        if (memcmp(line_end, "\r\n", 2) != 0 || *value == ' ' || line_end[-1] == ' ') break;
        next->name = (gyre_http_text){line, name_size};
        next->value = gyre__http_make_text(value, line_end);
        line = line_end + 2;
    }
    *fields = next;
    return line;
}

static const char *find_control_sse2(const char *position, const char *end) {
    return find_control(position, end, match_controls_sse2, 16);
}

AVX2 static const char *find_control_avx2(const char *position, const char *end) {
    return find_control(position, end, match_controls_avx2, 32);
}

static const char *parse_simple_fields_sse2(const char *position, const char *end,
                                            gyre_http_field **fields,
                                            const gyre_http_field *limit) {
    return parse_simple_fields(position, end, fields, limit, match_controls_sse2, 16);
}

AVX2 static const char *parse_simple_fields_avx2(const char *position, const char *end,
                                                 gyre_http_field **fields,
                                                 const gyre_http_field *limit) {
    position = parse_simple_fields(position, end, fields, limit, match_controls_avx2, 32);
    /* The 16-byte loads can get closer to `end`. */
    return end - position < 64
               ? parse_simple_fields(position, end, fields, limit, match_controls_sse2, 16)
               : position;
}
#endif

const gyre__http_scanner *gyre__http_get_scanners(size_t *count) {
    static const gyre__http_scanner scanners[] = {
        {find_control_portable, parse_no_fields},
#ifdef __x86_64__
        {find_control_sse2, parse_simple_fields_sse2},
        {find_control_avx2, parse_simple_fields_avx2},
#endif
    };
    *count = sizeof scanners / sizeof *scanners;
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi")) --*count;
#endif
    return scanners;
}
