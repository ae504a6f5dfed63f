/* A borrowed byte string, which may contain any byte, including NUL. */
#ifndef KV_SLICE_H
#define KV_SLICE_H

#include <stddef.h>
#include <stdint.h>

typedef struct kv_slice {
    const char *bytes;
    size_t size;
} kv_slice;

/* The length of the longest decimal int64_t, including its sign. */
enum { MAX_INTEGER_SIZE = 20 };

/* Compares case-insensitively. `keyword` must consist of lower-case letters. */
static inline bool slice_matches_keyword(kv_slice slice, const char *keyword) {
    for (size_t i = 0; i < slice.size; i++)
        if (!keyword[i] || (slice.bytes[i] | ('a' - 'A')) != keyword[i]) return false;
    return !keyword[slice.size];
}

/* Accepts only the output of format_integer: no space, plus sign or leading zero. */
static inline bool slice_to_integer(kv_slice slice, int64_t *value) {
    bool negative = slice.size > 0 && slice.bytes[0] == '-';
    size_t digit_count = slice.size - negative;
    if (digit_count == 0 || digit_count >= MAX_INTEGER_SIZE) return false;
    if (slice.bytes[negative] == '0' && slice.size > 1) return false;
    uint64_t magnitude = 0; /* 19 digits cannot overflow uint64_t. */
    for (size_t i = negative; i < slice.size; i++) {
        unsigned digit = (unsigned)slice.bytes[i] - '0';
        if (digit > 9) return false;
        magnitude = magnitude * 10 + digit;
    }
    if (magnitude > (uint64_t)INT64_MAX + negative) return false;
    *value = (int64_t)(negative ? 0 - magnitude : magnitude);
    return true;
}

/* Formats `value` backwards from `end`, which must have MAX_INTEGER_SIZE bytes before it. */
static inline kv_slice format_integer(int64_t value, char *end) {
    char *start = end;
    uint64_t magnitude = value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
    do *--start = (char)('0' + magnitude % 10);
    while (magnitude /= 10);
    if (value < 0) *--start = '-';
    return (kv_slice){start, (size_t)(end - start)};
}

#endif
