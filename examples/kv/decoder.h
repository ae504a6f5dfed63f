/* Splits a client's input into requests in the format of request.h, one per buffer. Malformed input
 * gets the same error reply as from Redis, and closes the channel. */
#ifndef KV_DECODER_H
#define KV_DECODER_H

#include <gyre/pipeline.h>

enum { MAX_REQUEST_SIZE = 64 << 20, MAX_REQUEST_ARGUMENTS = 1 << 20, MAX_INLINE_SIZE = 64 << 10 };

extern const gyre_handler request_decoder;

#endif
