/* The negotiation of permessage-deflate in Sec-WebSocket-Extensions (RFC 7692, section 7.1). */
#pragma once

#include "websocket/compression.h"
#include <gyre/http_message.h>

#define GYRE__WS_EXTENSIONS "Sec-WebSocket-Extensions"

enum { GYRE__WS_MIN_WINDOW_BITS = 8, GYRE__WS_MAX_WINDOW_BITS = 15 };

/* Each field is named for the side that compresses. All zeroes means no compression. */
typedef struct {
    gyre__ws_deflate_direction server, client;
} gyre__ws_deflate_parameters;

/* The value of Sec-WebSocket-Extensions, NUL-terminated. */
typedef struct {
    char text[160];
} gyre__ws_extension_field;

gyre__ws_extension_field gyre__ws_deflate_format_offer(gyre__ws_deflate_parameters requested);

/* Server: accepts the first valid offer in `request`. Returns the field for the response, which is
 * empty if there is no valid offer. */
gyre__ws_extension_field gyre__ws_deflate_accept_offer(gyre__ws_deflate_parameters requested,
                                                       gyre_http_fields request,
                                                       gyre__ws_deflate_parameters *negotiated);

/* Client: parses the server's `response` to the offer. Returns false if the handshake must fail. */
bool gyre__ws_deflate_validate_response(gyre__ws_deflate_parameters requested,
                                        gyre_http_fields response,
                                        gyre__ws_deflate_parameters *negotiated);
