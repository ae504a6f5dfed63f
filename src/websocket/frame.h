/* The header of a frame (RFC 6455, section 5.2), and the payload of a Close. */
#pragma once

#include <gyre/cursor.h>

/* The fields of a header's first byte. */
enum {
    GYRE__WS_FINAL = 0x80,
    GYRE__WS_COMPRESSED = 0x40,
    GYRE__WS_RESERVED = 0x30,
    GYRE__WS_OPCODE = 0x0f,
    GYRE__WS_CONTROL = 0x08,
};

enum {
    GYRE__WS_CONTINUATION = 0,
    GYRE__WS_TEXT = 1,
    GYRE__WS_BINARY = 2,
    GYRE__WS_CLOSE = 8,
    GYRE__WS_PING = 9,
    GYRE__WS_PONG = 10,
};

enum { GYRE__WS_MAX_HEADER_SIZE = 14, GYRE__WS_MAX_CONTROL_SIZE = 125, GYRE__WS_CODE_SIZE = 2 };

typedef struct {
    uint64_t size;        /* of the payload */
    uint32_t masking_key; /* in wire order; 0 unless `is_masked` */
    uint8_t first_byte;
    bool is_masked;
} gyre__ws_header;

/* Returns the header's size; 0 if it is incomplete; GYRE_EMALFORMED if it is invalid in every
 * connection state. */
int gyre__ws_header_read(gyre_cursor input, gyre__ws_header *header);

/* Returns the header's size. */
size_t gyre__ws_header_write(gyre__ws_header header, uint8_t bytes[GYRE__WS_MAX_HEADER_SIZE]);

/* Whether a Close may carry this code. */
bool gyre__ws_code_is_valid(int code);
