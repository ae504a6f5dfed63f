#include "codec/line_scan.h"

#include "util/math.h"

#ifdef __x86_64__
#include <immintrin.h>

enum { BLOCK_SIZE = 64 };

[[gnu::target("avx2")]] static inline uint64_t match_line_feeds(const uint8_t *bytes) {
    __m256i vector = _mm256_loadu_si256((const __m256i *)bytes);
    return (uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(vector, _mm256_set1_epi8('\n')));
}

[[gnu::target("avx2,bmi,popcnt")]] static size_t scan_blocks(const uint8_t *bytes, size_t size,
                                                             uint16_t *offsets) {
    uint16_t *next = offsets;
    for (size_t start = 0; start + BLOCK_SIZE <= size; start += BLOCK_SIZE) {
        uint64_t mask = match_line_feeds(bytes + start) |
                        match_line_feeds(bytes + start + BLOCK_SIZE / 2) << BLOCK_SIZE / 2;
        uint16_t *end = next + _mm_popcnt_u64(mask);
        /* Stores three offsets even if the block has fewer, so that the branch is predictable. */
#pragma GCC unroll 3
        for (int i = 0; i < 3; i++, mask &= mask - 1)
            *next++ = (uint16_t)(start + _tzcnt_u64(mask));
        for (; mask; mask &= mask - 1) *next++ = (uint16_t)(start + _tzcnt_u64(mask));
        next = end;
    }
    return (size_t)(next - offsets);
}
#endif

bool gyre__can_scan_lines() {
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("popcnt");
#else
    return false;
#endif
}

size_t gyre__find_line_feeds([[maybe_unused]] const uint8_t *bytes, [[maybe_unused]] size_t size,
                             [[maybe_unused]] uint16_t offsets[static GYRE__LINE_SCAN_SIZE]) {
#ifdef __x86_64__
    return scan_blocks(bytes, GYRE__MIN(size, GYRE__LINE_SCAN_SIZE), offsets);
#else
    return 0;
#endif
}
