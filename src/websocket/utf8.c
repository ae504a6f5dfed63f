#include "websocket/utf8.h"

#include <string.h>

enum { MIN_CONTINUATION = 0x80, MAX_CONTINUATION = 0xbf, ASCII_BLOCK_SIZE = 32 };

static bool is_ascii_block(const uint8_t *bytes) {
    uint64_t combined_bits = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < ASCII_BLOCK_SIZE; i += sizeof combined_bits) {
        uint64_t word = 0;
        memcpy(&word, bytes + i, sizeof word);
        combined_bits |= word;
    }
    return !(combined_bits & UINT64_C(0x8080808080808080));
}

/* The second byte's range rules out overlong forms, surrogates and all above U+10FFFF. */
static gyre__ws_utf8_state get_state_after_lead_byte(uint8_t lead) {
    return (gyre__ws_utf8_state){
        .remaining_bytes = (uint8_t)(1 + (lead >= 0xe0) + (lead >= 0xf0)),
        .min_next_byte = lead == 0xe0   ? 0xa0
                         : lead == 0xf0 ? 0x90
                                        : MIN_CONTINUATION,
        .max_next_byte = lead == 0xed   ? 0x9f
                         : lead == 0xf4 ? 0x8f
                                        : MAX_CONTINUATION,
    };
}

static bool consume_byte(gyre__ws_utf8_state *state, uint8_t byte) {
    if (state->remaining_bytes) {
        bool is_in_range = byte >= state->min_next_byte && byte <= state->max_next_byte;
        *state = (gyre__ws_utf8_state){(uint8_t)(state->remaining_bytes - 1), MIN_CONTINUATION,
                                       MAX_CONTINUATION};
        return is_in_range;
    }
    if (byte < 0x80) return true;
    *state = get_state_after_lead_byte(byte);
    return byte >= 0xc2 && byte <= 0xf4;
}

bool gyre__ws_utf8_feed(gyre__ws_utf8_state *state, const uint8_t *bytes, size_t size) {
    /* A local copy stays in registers, since `bytes` cannot alias it. */
    gyre__ws_utf8_state local_state = *state;
    for (size_t offset = 0; offset < size;) {
        if (!local_state.remaining_bytes)
            while (size - offset >= ASCII_BLOCK_SIZE && is_ascii_block(bytes + offset))
                offset += ASCII_BLOCK_SIZE;
        for (size_t end = size - offset < ASCII_BLOCK_SIZE ? size : offset + ASCII_BLOCK_SIZE;
             offset < end; offset++)
            if (!consume_byte(&local_state, bytes[offset])) return false;
    }
    *state = local_state;
    return true;
}
