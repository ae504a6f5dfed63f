/* permessage-deflate, against zlib as a peer would use it. */
#include "websocket/endpoint.h"

#define ZLIB_CONST
#include <zlib.h>

#define COMPRESSED_TEXT (FIN | COMPRESSED | TEXT)
/* Deflate blocks for the text "gyre": with fixed Huffman codes; the same as a final block; and as a
 * back-reference of distance 4. */
#define FIXED_BLOCK "\x4a\xaf\x2c\x4a\x05\x00"
#define FINAL_BLOCK "\x4b\xaf\x2c\x4a\x05\x00"
#define BACK_REFERENCE_BLOCK "\x02\x61\x00\x00"

static uint8_t uncompressed[100000], compressed[120000];

static ws_frame compress_frame(z_stream *zlib, size_t size) {
    zlib->next_in = uncompressed;
    zlib->avail_in = (uInt)size;
    zlib->next_out = compressed;
    zlib->avail_out = sizeof compressed;
    assert_int_equal(deflate(zlib, Z_SYNC_FLUSH), Z_OK);
    return (ws_frame){FIN | COMPRESSED | BINARY, compressed,
                      sizeof compressed - zlib->avail_out - 4};
}

/* Inflates one byte at a time, because only then does zlib check distances against the window size.
 */
static void assert_inflates(z_stream *zlib, ws_frame echo, size_t size) {
    assert_int_equal(echo.first_byte, FIN | COMPRESSED | BINARY);
    memcpy(compressed, echo.payload, echo.size);
    memcpy(compressed + echo.size, (uint8_t[]){0, 0, 0xff, 0xff}, 4);
    zlib->next_in = compressed;
    zlib->avail_in = (uInt)echo.size + 4;
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = 0;
        zlib->next_out = &byte;
        zlib->avail_out = 1;
        if (inflate(zlib, Z_SYNC_FLUSH) || byte != uncompressed[i]) fail_msg("wrong at %zu", i);
    }
    assert_int_equal(zlib->avail_in, 0);
}

static void echoes_respect_the_window_size_and_context_takeover(void **) {
    static const size_t sizes[] = {32, 256, 257, 257, 5000, 40000};
    uint64_t seed = 1;
    for (int iteration = 0; iteration < 16; iteration++) {
        int bits = 8 + iteration / 2;
        bool no_context_takeover = iteration % 2;
        unsigned alphabet_size = iteration % 3 ? 4 : 256;
        for (size_t i = 0; i < sizeof uncompressed; i++)
            uncompressed[i] = (uint8_t)(next_random(&seed) % alphabet_size);
        ws_endpoint_open(iteration & 2,
                         (gyre_websocket_options){.compress = true,
                                                  .window_bits = bits,
                                                  .peer_window_bits = bits,
                                                  .no_context_takeover = no_context_takeover});
        z_stream deflater = {}, inflater = {};
        assert_ok(deflateInit2(&deflater, 6, Z_DEFLATED, bits == 8 ? -9 : -bits, 8, 0));
        assert_ok(inflateInit2(&inflater, -bits));
        for (size_t i = 0; i < COUNT_OF(sizes); i++) {
            feed_frames(compress_frame(&deflater, sizes[i]));
            assert_inflates(&inflater, ws_take_sent_frame(), sizes[i]);
            if (no_context_takeover) inflateReset(&inflater);
        }
        deflateEnd(&deflater);
        inflateEnd(&inflater);
    }
}

static void a_message_may_refer_to_an_earlier_one_unless_agreed_otherwise(void **) {
    assert_response_with_options(deflate_options, "text gyre|text raw|text gyre|",
                                 FRAME(COMPRESSED_TEXT, FIXED_BLOCK), FRAME(FIN | TEXT, "raw"),
                                 FRAME(COMPRESSED_TEXT, BACK_REFERENCE_BLOCK));
    const gyre_websocket_options no_takeover_options = {.compress = true,
                                                        .peer_no_context_takeover = true};
    assert_response_with_options(no_takeover_options, "text gyre|close 1007|",
                                 FRAME(COMPRESSED_TEXT, FIXED_BLOCK),
                                 FRAME(COMPRESSED_TEXT, BACK_REFERENCE_BLOCK));
}

static void the_window_is_kept_after_a_final_block(void **) {
    assert_response_with_options(deflate_options, "text gyre|text gyre|text gyregyre|text gyre|",
                                 FRAME(COMPRESSED_TEXT, FINAL_BLOCK "\0"),
                                 FRAME(COMPRESSED_TEXT, BACK_REFERENCE_BLOCK),
                                 FRAME(COMPRESSED_TEXT, FINAL_BLOCK BACK_REFERENCE_BLOCK),
                                 FRAME(COMPRESSED_TEXT, FINAL_BLOCK));
}

static void stored_empty_and_fragmented_messages_inflate(void **) {
    assert_response_with_options(deflate_options, "text|text|pong|text ab|",
                                 FRAME(COMPRESSED_TEXT, "\0"), FRAME(COMPRESSED_TEXT, "\1"),
                                 FRAME(COMPRESSED | TEXT, "\0\2\0\xfd"), FRAME(PING, ""),
                                 FRAME(CONTINUATION, "\377ab\0"), FRAME(FIN, ""));
}

static void only_a_first_data_frame_may_set_the_compressed_bit(void **) {
    assert_response_with_options(deflate_options, "close 1002|", FRAME(COMPRESSED | TEXT, ""),
                                 FRAME(FIN | COMPRESSED, FIXED_BLOCK));
    assert_response_with_options(deflate_options, "close 1002|", FRAME(PING | COMPRESSED, ""));
}

static void corrupt_or_truncated_data_and_invalid_utf8_are_rejected(void **) {
    assert_response_with_options(deflate_options, "close 1007|", FRAME(COMPRESSED_TEXT, "\x06"));
    assert_response_with_options(deflate_options, "close 1007|",
                                 FRAME(COMPRESSED_TEXT, "\0\x09\0\xf6\377ab"));
    assert_response_with_options(deflate_options, "close 1007|",
                                 FRAME(COMPRESSED | TEXT, "\0\2\0\xfd\xff\xc0"));
}

static void the_limit_applies_to_the_inflated_size_exactly(void **) {
    gyre_websocket_options options = {.compress = true, .max_message = 4};
    assert_response_with_options(
        options, "text gyre|text gyre|text gyre|close 1009|", FRAME(COMPRESSED_TEXT, FIXED_BLOCK),
        FRAME(COMPRESSED_TEXT, BACK_REFERENCE_BLOCK), FRAME(COMPRESSED_TEXT, FINAL_BLOCK "\0"),
        FRAME(COMPRESSED_TEXT, FINAL_BLOCK BACK_REFERENCE_BLOCK));
    options.max_message = 3;
    assert_response_with_options(options, "close 1009|", FRAME(COMPRESSED_TEXT, FIXED_BLOCK));
    assert_response_with_options(options, "close 1009|", FRAME(COMPRESSED_TEXT, FINAL_BLOCK));
}

static void a_short_frame_cannot_inflate_past_the_limit(void **) {
    memset(uncompressed, 0, sizeof uncompressed);
    open_server(.compress = true, .max_message = sizeof uncompressed - 1);
    z_stream zlib = {};
    assert_ok(deflateInit2(&zlib, 9, Z_DEFLATED, -15, 8, 0));
    feed_frames(compress_frame(&zlib, sizeof uncompressed - 1));
    assert_int_equal(ws_take_sent_frame().first_byte, FIN | COMPRESSED | BINARY);
    feed_frames(compress_frame(&zlib, sizeof uncompressed));
    deflateEnd(&zlib);
    assert_sent("close 1009|");
    assert_status(ws_end_input_and_get_status(), GYRE_EFRAMETOOLARGE);
}

int main() {
    const struct CMUnitTest tests[] = {
        endpoint_test(echoes_respect_the_window_size_and_context_takeover),
        endpoint_test(a_message_may_refer_to_an_earlier_one_unless_agreed_otherwise),
        endpoint_test(the_window_is_kept_after_a_final_block),
        endpoint_test(stored_empty_and_fragmented_messages_inflate),
        endpoint_test(only_a_first_data_frame_may_set_the_compressed_bit),
        endpoint_test(corrupt_or_truncated_data_and_invalid_utf8_are_rejected),
        endpoint_test(the_limit_applies_to_the_inflated_size_exactly),
        endpoint_test(a_short_frame_cannot_inflate_past_the_limit),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
