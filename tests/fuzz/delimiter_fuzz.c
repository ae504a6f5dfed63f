#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    gyre_framing framing = {.kind = GYRE_FRAMING_DELIMITER};
    framing.delimiter_size = 1 + (size_t)fuzz_read_byte(&input) % GYRE_MAX_DELIMITER;
    framing.delimiter = (const char *)gyre_cursor_bytes(&input, framing.delimiter_size);
    fuzz_framing(framing, input);
    return 0;
}
