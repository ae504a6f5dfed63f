/* AVX2, SSE2 and scalar code run in that order, each on the bytes that the previous left. Every
 * width is a multiple of the key's size, so only the last 1 to 3 bytes rotate the key. */
#include "websocket/mask.h"

#include <string.h>

#ifdef __x86_64__
#include <immintrin.h>

[[gnu::target("avx2")]] static size_t mask_avx2(uint8_t *destination, const uint8_t *source,
                                                size_t size, uint32_t key) {
    const __m256i repeated_key = _mm256_set1_epi32((int)key);
    size_t offset = 0;
#pragma GCC unroll 4
    for (; size - offset >= sizeof repeated_key; offset += sizeof repeated_key)
        _mm256_storeu_si256(
            (void *)(destination + offset),
            _mm256_xor_si256(_mm256_loadu_si256((const void *)(source + offset)), repeated_key));
    return offset;
}

static size_t mask_vectors(uint8_t *destination, const uint8_t *source, size_t size, uint32_t key) {
    enum { MIN_AVX2_SIZE = 128 };
    const __m128i repeated_key = _mm_set1_epi32((int)key);
    size_t offset = size >= MIN_AVX2_SIZE && __builtin_cpu_supports("avx2")
                        ? mask_avx2(destination, source, size, key)
                        : 0;
    for (; size - offset >= sizeof repeated_key; offset += sizeof repeated_key)
        _mm_storeu_si128(
            (void *)(destination + offset),
            _mm_xor_si128(_mm_loadu_si128((const void *)(source + offset)), repeated_key));
    return offset;
}
#endif

uint32_t gyre__ws_mask_scalar(uint8_t *destination, const uint8_t *source, size_t size,
                              uint32_t key) {
    const uint64_t repeated_key = (uint64_t)key << 32 | key;
    size_t offset = 0;
    for (uint64_t word = 0; size - offset >= sizeof word; offset += sizeof word) {
        memcpy(&word, source + offset, sizeof word);
        word ^= repeated_key;
        memcpy(destination + offset, &word, sizeof word);
    }
    const uint8_t *key_bytes = (const uint8_t *)&repeated_key;
    for (size_t i = 0; offset + i < size; i++)
        destination[offset + i] = source[offset + i] ^ key_bytes[i];
    memcpy(&key, key_bytes + size % sizeof key, sizeof key);
    return key;
}

uint32_t gyre__ws_mask(uint8_t *destination, const uint8_t *source, size_t size, uint32_t key) {
    size_t offset = 0;
#ifdef __x86_64__
    offset = mask_vectors(destination, source, size, key);
#endif
    return offset == size
               ? key
               : gyre__ws_mask_scalar(destination + offset, source + offset, size - offset, key);
}
