#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    gyre_framing framing = {.kind = GYRE_FRAMING_FIXED, .size = 1 + fuzz_read_byte(&input)};
    fuzz_framing(framing, input);
    return 0;
}
