/* Decodes frames, and assembles them into messages. */
#pragma once

#include <gyre/decoder.h>

/* The handler's gyre_decode_fn. */
int gyre__ws_decode(gyre_context *context, gyre_decoder_input *input);
