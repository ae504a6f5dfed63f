#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    gyre_framing framing = {.kind = GYRE_FRAMING_LENGTH};
    framing.width = fuzz_read_byte(&input) % 9;
    framing.order = fuzz_read_byte(&input) % 2 ? GYRE_LITTLE_ENDIAN : GYRE_BIG_ENDIAN;
    framing.offset = fuzz_read_byte(&input);
    framing.adjustment = (int)gyre_cursor_int(&input, 1, GYRE_BIG_ENDIAN);
    framing.strip = fuzz_read_byte(&input) - 1;
    fuzz_framing(framing, input);
    return 0;
}
