/* The client's decompressor. One byte selects the coding, and two more the sizes in which a second
 * run gets its input and its output. */
#include "fuzz.h"
#include "util/math.h"
#include "web/client/decompressor.h"

enum { MAX_OUTPUT_SIZE = 16 << 10 };

typedef struct {
    uint8_t bytes[MAX_OUTPUT_SIZE];
    size_t size;
    bool has_failed, is_complete;
} decoded_body;

static void decode_body(const gyre__web_content_decoder *decoder, gyre_http_text body,
                        size_t input_step, size_t output_step, decoded_body *result) {
    gyre__web_decompressor *decompressor = gyre__web_decompressor_new(decoder);
    *result = (decoded_body){};
    for (size_t offset = 0; offset < body.size && !result->has_failed; offset += input_step) {
        gyre_http_text input = {body.data + offset, GYRE__MIN(body.size - offset, input_step)};
        for (bool is_full = true; is_full && !result->has_failed;) {
            size_t capacity = GYRE__MIN(MAX_OUTPUT_SIZE - result->size, output_step);
            int size =
                gyre__web_decompress(decompressor, &input, result->bytes + result->size, capacity);
            result->has_failed = size < 0 || !capacity;
            if (size > 0) result->size += (size_t)size;
            is_full = (size_t)size == capacity;
        }
        fuzz_assert(result->has_failed || !input.size, "the input is consumed");
    }
    result->is_complete = gyre__web_decompressor_is_complete(decompressor);
    gyre__web_decompressor_free(decompressor);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const CODINGS[] = {"gzip", "br", "zstd"};
    static decoded_body whole, split;
    if (size < 3) return 0;
    const gyre_http_field field = GYRE_HTTP_FIELD("Content-Encoding", CODINGS[bytes[0] % 3]);
    auto decoder = gyre__web_find_content_decoder((gyre_http_fields){&field, 1});
    if (!decoder) return 0;
    const gyre_http_text body = {(const char *)bytes + 3, size - 3};
    decode_body(decoder, body, size, MAX_OUTPUT_SIZE, &whole);
    decode_body(decoder, body, bytes[1] + 1U, bytes[2] + 1U, &split);
    /* zstd applies its limit on the window only to a frame that arrives in parts. */
    fuzz_assert(whole.has_failed || !whole.is_complete || !split.has_failed ||
                    gyre_http_is(field.value, "zstd"),
                "a valid body is accepted however it is split");
    if (whole.has_failed || split.has_failed) return 0;
    fuzz_assert(whole.is_complete == split.is_complete, "the end does not depend on the splits");
    fuzz_assert(!whole.is_complete ||
                    (whole.size == split.size && !memcmp(whole.bytes, split.bytes, whole.size)),
                "the output does not depend on the splits");
    return 0;
}
