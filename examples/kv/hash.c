#include "hash.h"

#include <endian.h>
#include <string.h>

static inline uint64_t rotate_left(uint64_t word, unsigned bits) {
    return word << bits | word >> (64 - bits);
}

static inline void sip_round(uint64_t v[4]) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate_left(v[1], 13) ^ v[0];
    v[3] = rotate_left(v[3], 16) ^ v[2];
    v[0] = rotate_left(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate_left(v[1], 17) ^ v[2];
    v[3] = rotate_left(v[3], 21) ^ v[0];
    v[2] = rotate_left(v[2], 32);
}

static inline void compress_word(uint64_t v[4], uint64_t word) {
    v[3] ^= word;
    sip_round(v);
    v[0] ^= word;
}

uint64_t hash_slice(const hash_secret *secret, kv_slice key) {
    uint64_t v[4] = {secret->low ^ 0x736f6d6570736575, secret->high ^ 0x646f72616e646f6d,
                     secret->low ^ 0x6c7967656e657261, secret->high ^ 0x7465646279746573};
    size_t offset = 0;
    for (uint64_t word; key.size - offset >= sizeof word; offset += sizeof word) {
        memcpy(&word, key.bytes + offset, sizeof word);
        compress_word(v, le64toh(word));
    }
    uint64_t final_block = (uint64_t)key.size << 56;
    for (; offset < key.size; offset++)
        final_block |= (uint64_t)(uint8_t)key.bytes[offset] << offset % 8 * 8;
    compress_word(v, final_block);

    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++) sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}
