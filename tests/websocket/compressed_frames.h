/* Frames that inflate to far more than their size. */
#pragma once

#include "websocket/endpoint.h"

#define ZLIB_CONST
#include <zlib.h>

/* A binary message of up to 16 MiB of zeroes, or its first fragment. Valid until the next call. */
ws_frame ws_compress_zeroes(size_t size, bool is_final);
