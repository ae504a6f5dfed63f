#include "web/files/fingerprint.h"

#include "util/math.h"
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* With one round, a difference in the next word could cancel a difference in the top bit. */
static inline uint64_t mix_word(uint64_t hash, uint64_t word) {
    static constexpr uint64_t MULTIPLIER = 0x9e3779b97f4a7c15;
    hash = (hash ^ word) * MULTIPLIER;
    hash = (hash ^ hash >> 32) * MULTIPLIER;
    return hash ^ hash >> 29;
}

/* One multiplication for 16 bytes. A word that equals `hash` or `key` would hide the other word, so
 * neither is a constant that a file is likely to contain. */
static inline uint64_t mix_pair(uint64_t hash, uint64_t key, const uint8_t *bytes) {
    uint64_t words[2];
    memcpy(words, bytes, sizeof words);
    auto product = (unsigned _BitInt(128))(words[0] ^ hash) * (words[1] ^ key);
    return hash + ((uint64_t)product ^ (uint64_t)(product >> 64));
}

/* Not cryptographic. The lanes are independent, so their multiplications overlap. */
static uint64_t hash_bytes(const uint8_t *bytes, size_t size) {
    enum { LANE_COUNT = 4, PAIR_SIZE = 16, BLOCK_SIZE = LANE_COUNT * PAIR_SIZE };
    uint64_t lanes[LANE_COUNT], hash = size, key = mix_word(UINT64_MAX, size);
    for (size_t index = 0; index < LANE_COUNT; index++) lanes[index] = mix_word(key, index);
    for (; size >= BLOCK_SIZE; bytes += BLOCK_SIZE, size -= BLOCK_SIZE) {
#pragma GCC unroll 4
        for (size_t index = 0; index < LANE_COUNT; index++)
            lanes[index] = mix_pair(lanes[index], key, bytes + index * PAIR_SIZE);
    }
    uint8_t tail[BLOCK_SIZE] = {};
    if (size) memcpy(tail, bytes, size);
    for (size_t index = 0; index < LANE_COUNT; index++)
        hash = mix_word(hash, mix_pair(lanes[index], key, tail + index * PAIR_SIZE));
    return hash;
}

uint64_t gyre__web_digest_part(uint64_t digest, const uint8_t *bytes, size_t size) {
    return mix_word(digest, hash_bytes(bytes, size));
}

int gyre__web_digest_range(const gyre__web_file *file, gyre__web_range range, int output_fd,
                           uint64_t *digest) {
    uint8_t *bytes = malloc(GYRE__WEB_PART_SIZE);
    int error = bytes ? 0 : -ENOMEM;
    for (uint64_t position = 0; !error && position < range.size; position += GYRE__WEB_PART_SIZE) {
        size_t size = GYRE__MIN(range.size - position, GYRE__WEB_PART_SIZE);
        error = gyre__web_read_exactly(file, bytes, size, range.offset + position, true);
        if (error) break;
        *digest = gyre__web_digest_part(*digest, bytes, size);
        if (output_fd >= 0 && write(output_fd, bytes, size) != (ssize_t)size) error = -ENOSPC;
    }
    free(bytes);
    return error;
}

int gyre__web_check_version(const gyre__web_file *file) {
    struct stat status;
    if (fstat(file->fd, &status)) return -errno;
    gyre__web_file_version version = gyre__web_get_file_version(&status);
    return memcmp(&version, &file->version, sizeof version) == 0 ? 0 : -ESTALE;
}

/* Tools preserve or assign the modification time, but only the kernel sets the change time. */
static uint64_t hash_representation(const gyre__web_file *file, bool trusts_modification_time) {
    gyre__web_file_version version = file->version;
    if (file->content) return hash_bytes(gyre_buffer_data(file->content), version.size);
    if (file->changes_silently) return file->snapshot->digest;
    version.device = 0; /* It can differ after a reboot. */
    if (trusts_modification_time) {
        version.inode = 0;
        version.change_seconds = version.change_nanoseconds = 0;
    }
    return hash_bytes((const uint8_t *)&version, sizeof version);
}

void gyre__web_set_etag(gyre__web_file *file, uint64_t hash) {
    enum { DIGIT_COUNT = 16 };
    file->etag[0] = file->etag[DIGIT_COUNT + 1] = '"';
    for (size_t index = 1; index <= DIGIT_COUNT; index++, hash >>= 4)
        file->etag[index] = "0123456789abcdef"[hash & 15];
}

void gyre__web_set_validators(gyre__web_file *file, bool trusts_modification_time) {
    if (file->changes_silently && !file->content && !file->snapshot) return;
    gyre__web_set_etag(file, hash_representation(file, trusts_modification_time));
    if (file->changes_silently) return;
    const gyre__web_file_version *version = &file->original_version;
    int64_t seconds =
        trusts_modification_time ? version->modification_seconds : version->change_seconds;
    file->modification_time = GYRE__MAX(seconds, INT64_C(0));
    /* Another version may follow within this second, so a client gets a date that matches neither.
     * That is also not later than Date (RFC 9110, 8.8.2.1). */
    gyre__format_http_date(GYRE__MIN(file->modification_time, (int64_t)time(nullptr) - 1),
                           file->last_modified);
}
