#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_framing((gyre_framing){.kind = GYRE_FRAMING_VARINT}, gyre_cursor_on(bytes, size));
    return 0;
}
