/* Incremental UTF-8 validation (RFC 3629). */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* All zeroes is the initial state. */
typedef struct {
    uint8_t remaining_bytes; /* of the current character; 0 between characters */
    uint8_t min_next_byte, max_next_byte;
} gyre__ws_utf8_state;

/* Returns false at the first byte that makes the text invalid. */
bool gyre__ws_utf8_feed(gyre__ws_utf8_state *state, const uint8_t *bytes, size_t size);

static inline bool gyre__ws_utf8_is_valid(const void *bytes, size_t size) {
    gyre__ws_utf8_state state = {};
    return gyre__ws_utf8_feed(&state, bytes, size) && !state.remaining_bytes;
}
