#pragma once

#include <gyre/http_protocol.h>

/* The operations of an exchange on its gyre__http2_request. */
extern const gyre_http_protocol gyre__http2_protocol;
