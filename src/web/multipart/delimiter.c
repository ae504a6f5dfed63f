/* The client chooses the boundary and the content, and can make memmem advance by one byte for each
 * long comparison. Here a comparison starts at a CR and fails at the next CR at the latest, so the
 * time is linear for any input. */
#include "web/multipart/delimiter.h"

#include "util/math.h"
#include <endian.h>
#include <string.h>

typedef char byte_vector [[gnu::vector_size(16)]];
typedef uint64_t word_vector [[gnu::vector_size(16)]];

static constexpr size_t VECTOR_SIZE = sizeof(byte_vector);
static constexpr size_t BLOCK_SIZE = 4 * VECTOR_SIZE;

static inline byte_vector load_vector(const char *bytes) {
    byte_vector vector;
    memcpy(&vector, bytes, sizeof vector);
    return vector;
}

/* Sets each byte of the result at which the first and last bytes of `delimiter` match. */
static inline word_vector find_candidates(const char *bytes, gyre_http_text delimiter) {
    size_t last = delimiter.size - 1;
    return (word_vector)((load_vector(bytes) == '\r') &
                         (load_vector(bytes + last) == delimiter.data[last]));
}

static inline bool has_candidate(const char *block, gyre_http_text delimiter) {
    word_vector candidates = find_candidates(block, delimiter) |
                             find_candidates(block + VECTOR_SIZE, delimiter) |
                             find_candidates(block + 2 * VECTOR_SIZE, delimiter) |
                             find_candidates(block + 3 * VECTOR_SIZE, delimiter);
    return candidates[0] | candidates[1];
}

/* Returns the first delimiter that starts in `block`, or null. */
static const char *search_block(const char *block, gyre_http_text delimiter) {
    for (const char *bytes = block; bytes < block + BLOCK_SIZE; bytes += VECTOR_SIZE) {
        word_vector candidates = find_candidates(bytes, delimiter) &
                                 (word_vector)(load_vector(bytes + 1) == '\n') &
                                 (word_vector)(load_vector(bytes + 3) == '-');
        for (size_t word = 0; word < 2; word++) {
            for (uint64_t bits = le64toh(candidates[word]) & UINT64_C(0x0101010101010101); bits;
                 bits &= bits - 1) {
                const char *start = bytes + 8 * word + __builtin_ctzll(bits) / 8;
                if (!memcmp(start, delimiter.data, delimiter.size)) return start;
            }
        }
    }
    return nullptr;
}

size_t gyre__web_find_delimiter(gyre_http_text input, gyre_http_text delimiter) {
    const char *position = input.data, *end = input.data + input.size;
    for (; (size_t)(end - position) >= BLOCK_SIZE + delimiter.size; position += BLOCK_SIZE) {
        if (!has_candidate(position, delimiter)) continue;
        const char *match = search_block(position, delimiter);
        if (match) return (size_t)(match - input.data);
    }
    for (; (position = memchr(position, '\r', (size_t)(end - position))); position++)
        if (!memcmp(position, delimiter.data, GYRE__MIN(delimiter.size, (size_t)(end - position))))
            return (size_t)(position - input.data);
    return input.size;
}
