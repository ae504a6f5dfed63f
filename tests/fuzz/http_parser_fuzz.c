/* The first four bytes set the parser's mode, the line limit, the field limit and the chunk
 * size. */
#include "fuzz.h"
#include "http/codec/parser_digest.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    gyre__http_parser_mode mode = (gyre__http_parser_mode)(fuzz_read_byte(&input) % 4);
    gyre_http_limits limits = {.line = fuzz_read_byte(&input)};
    limits.field_bytes = fuzz_read_byte(&input);
    size_t chunk_size = 1 + (size_t)fuzz_read_byte(&input);
    if (input.error) return 0;
    const gyre_http_text text = {(const char *)input.next, input.left};
    fuzz_assert(do_scanners_agree(mode, &limits, text, chunk_size, chunk_size),
                "the parse result depends on neither the scanner nor the split");
    return 0;
}
