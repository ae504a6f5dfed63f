#include "websocket/frame.h"

#include <string.h>

/* The fields of a header's second byte, and the two lengths that announce an extended length. */
enum { MASKED = 0x80, LENGTH_FIELD = 0x7f, LENGTH_16_BITS = 126, LENGTH_64_BITS = 127 };

static bool is_valid_header_start(unsigned first_byte, unsigned length_field) {
    unsigned opcode = first_byte & GYRE__WS_OPCODE;
    if (first_byte & GYRE__WS_RESERVED) return false;
    if (opcode == GYRE__WS_CONTINUATION) return !(first_byte & GYRE__WS_COMPRESSED);
    if (opcode <= GYRE__WS_BINARY) return true;
    return opcode >= GYRE__WS_CLOSE && opcode <= GYRE__WS_PONG &&
           first_byte == (GYRE__WS_FINAL | opcode) && length_field <= GYRE__WS_MAX_CONTROL_SIZE;
}

static size_t get_extended_length_size(uint64_t size) {
    return size < LENGTH_16_BITS ? 0 : size <= UINT16_MAX ? 2 : 8;
}

int gyre__ws_header_read(gyre_cursor input, gyre__ws_header *header) {
    const uint8_t *start = gyre_cursor_bytes(&input, 2);
    if (!start) return 0;
    unsigned length_field = start[1] & LENGTH_FIELD;
    if (!is_valid_header_start(start[0], length_field)) return GYRE_EMALFORMED;
    *header = (gyre__ws_header){
        .size = length_field, .first_byte = start[0], .is_masked = start[1] & MASKED};
    if (length_field >= LENGTH_16_BITS) {
        size_t extended_length_size = length_field == LENGTH_16_BITS ? 2 : 8;
        header->size = gyre_cursor_uint(&input, extended_length_size, GYRE_BIG_ENDIAN);
        if (input.error) return 0;
        if (extended_length_size != get_extended_length_size(header->size) ||
            header->size > INT64_MAX)
            return GYRE_EMALFORMED;
    }
    if (header->is_masked) {
        const uint8_t *masking_key = gyre_cursor_bytes(&input, sizeof header->masking_key);
        if (!masking_key) return 0;
        memcpy(&header->masking_key, masking_key, sizeof header->masking_key);
    }
    return (int)(input.next - start);
}

size_t gyre__ws_header_write(gyre__ws_header header, uint8_t bytes[GYRE__WS_MAX_HEADER_SIZE]) {
    size_t extended_length_size = get_extended_length_size(header.size), size = 2;
    bytes[0] = header.first_byte;
    bytes[1] = !extended_length_size       ? (uint8_t)header.size
               : extended_length_size == 2 ? LENGTH_16_BITS
                                           : LENGTH_64_BITS;
    while (extended_length_size)
        bytes[size++] = (uint8_t)(header.size >> 8 * --extended_length_size);
    if (!header.is_masked) return size;
    bytes[1] |= MASKED;
    memcpy(bytes + size, &header.masking_key, sizeof header.masking_key);
    return size + sizeof header.masking_key;
}

/* 1004 is reserved, and 1005, 1006 and 1015 are never sent. 1012 to 1014 were registered with IANA
 * after the RFC. */
bool gyre__ws_code_is_valid(int code) {
    return (code >= 1000 && code <= 1003) || (code >= 1007 && code <= 1014) ||
           (code >= 3000 && code <= 4999);
}
