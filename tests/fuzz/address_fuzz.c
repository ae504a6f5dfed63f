#include "fuzz.h"

static void check_round_trip(const gyre_address *address) {
    char formatted[GYRE_ADDRESS_TEXT_SIZE], reformatted[GYRE_ADDRESS_TEXT_SIZE];
    gyre_address parsed;
    fuzz_assert(!gyre_address_parse(&parsed, gyre_address_format(address, formatted), nullptr),
                "a formatted address can be parsed");
    fuzz_assert(!strcmp(formatted, gyre_address_format(&parsed, reformatted)),
                "formatting and parsing round-trip");
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    char *text = strndup((const char *)bytes, size);
    const char *reason = nullptr;
    gyre_address address;
    fuzz_assert(text, "strndup succeeds");
    if (gyre_address_parse(&address, text, &reason))
        fuzz_assert(reason && *reason, "a parse error has a reason");
    else
        check_round_trip(&address);
    free(text);
    return 0;
}
