#include "websocket/compressed_frames.h"

ws_frame ws_compress_zeroes(size_t size, bool is_final) {
    static uint8_t zeroes[16 << 20], compressed[32 << 10];
    z_stream zlib = {.next_in = zeroes,
                     .avail_in = (uInt)size,
                     .next_out = compressed,
                     .avail_out = sizeof compressed};
    assert_ok(deflateInit2(&zlib, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -15, 8, Z_RLE));
    assert_ok(deflate(&zlib, Z_SYNC_FLUSH));
    assert_true(zlib.avail_out > 0);
    deflateEnd(&zlib);
    return (ws_frame){(is_final ? FIN : 0) | COMPRESSED | BINARY, compressed,
                      zlib.total_out - (is_final ? 4 : 0)};
}
