#include "soak/message.h"

#include <zlib.h>

/* Bodies are slices of this array. Each run of random bytes appears twice, so that bodies
 * compress. */
uint8_t soak_payload_pool[2 * MAX_BODY_SIZE];

void soak_fill_payload_pool(uint64_t *random_state) {
    enum { RUN_SIZE = 128 };
    for (size_t i = 0; i < sizeof soak_payload_pool; i++)
        soak_payload_pool[i] =
            i / RUN_SIZE % 2 ? soak_payload_pool[i - RUN_SIZE] : (uint8_t)next_random(random_state);
}

static uint32_t compute_checksum(const uint8_t *bytes, size_t size) {
    return (uint32_t)crc32_z(0, bytes + sizeof(uint32_t), size - sizeof(uint32_t));
}

gyre_buffer *soak_create_message(gyre_loop *loop, message_header header, size_t max_body_size,
                                 uint64_t *random_state) {
    uint64_t size_class = next_random(random_state) % 256;
    size_t class_max_size = size_class == 0 ? MAX_BODY_SIZE : size_class < 16 ? 32 << 10 : 1 << 10;
    size_t body_size = next_random(random_state) % GYRE__MIN(class_max_size, max_body_size),
           size = sizeof header + body_size;

    uint8_t *bytes = nullptr;
    gyre_buffer *payload = gyre_buffer_new(gyre_loop_buffers(loop), size);
    SOAK_CHECK(gyre_buffer_extend(payload, size, &bytes));
    memcpy(bytes, &header, sizeof header);
    memcpy(bytes + sizeof header, soak_payload_pool + next_random(random_state) % MAX_BODY_SIZE,
           body_size);
    header.checksum = compute_checksum(bytes, size);
    memcpy(bytes, &header, sizeof header);
    return payload;
}

message_header soak_check_message(const void *bytes, size_t size, const char *receiver) {
    message_header header;
    if (size < sizeof header)
        soak_fail("%s received %zu bytes; expected at least %zu", receiver, size, sizeof header);
    memcpy(&header, bytes, sizeof header);
    if (header.checksum != compute_checksum(bytes, size))
        soak_fail("%s received a message of %zu bytes with a wrong checksum", receiver, size);
    soak_add_to_counter(&soak_totals.message_count, 1);
    soak_add_to_counter(&soak_totals.byte_count, (long)size);
    return header;
}
