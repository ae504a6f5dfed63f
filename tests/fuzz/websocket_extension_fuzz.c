/* The first byte sets the requested parameters. The rest is the value of
 * Sec-WebSocket-Extensions. */
#include "fuzz.h"
#include "websocket/handshake/deflate_negotiation.h"

static bool has_valid_window(gyre__ws_deflate_direction direction) {
    return direction.window_bits >= GYRE__WS_MIN_WINDOW_BITS &&
           direction.window_bits <= GYRE__WS_MAX_WINDOW_BITS;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    gyre_cursor input = gyre_cursor_on(bytes, size);
    int setting_bits = fuzz_read_byte(&input);
    if (input.error) return 0;
    gyre__ws_deflate_parameters requested = {
        {(uint8_t)(8 + setting_bits % 8), setting_bits & 64},
        {(uint8_t)(8 + setting_bits / 8 % 8), setting_bits & 128}};
    gyre_http_field field = {GYRE_HTTP_TEXT(GYRE__WS_EXTENSIONS),
                             {(const char *)input.next, input.left}};
    gyre_http_fields fields = {&field, 1};

    gyre__ws_deflate_parameters negotiated = {};
    if (gyre__ws_deflate_accept_offer(requested, fields, &negotiated).text[0])
        fuzz_assert(has_valid_window(negotiated.server) && has_valid_window(negotiated.client) &&
                        negotiated.server.window_bits <= requested.server.window_bits,
                    "a server negotiates valid windows, and its own is no larger than requested");
    negotiated = (gyre__ws_deflate_parameters){};
    if (gyre__ws_deflate_validate_response(requested, fields, &negotiated) &&
        negotiated.server.window_bits)
        fuzz_assert(has_valid_window(negotiated.server) && has_valid_window(negotiated.client) &&
                        negotiated.client.window_bits <= requested.client.window_bits,
                    "a client negotiates valid windows, and its own is no larger than requested");
    return 0;
}
