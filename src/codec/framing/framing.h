/* The interface between gyre_framing_insert and the two families of framing. */
#pragma once

#include "util/validator.h"
#include <gyre/file_region.h>
#include <gyre/framing.h>

/* Each validates `framing`, fills in its defaults, and returns the handler to insert with `framing`
 * as its arg. */
const gyre_handler *gyre__delimiter_based_resolve(gyre__validator *validator,
                                                  gyre_framing *framing);
const gyre_handler *gyre__length_based_resolve(gyre__validator *validator, gyre_framing *framing);

/* For the handler's `added` callback. */

static inline int gyre__framing_configure_decoder(gyre_context *context, gyre_decode_fn decode) {
    const gyre_framing *framing = gyre_context_arg(context);
    gyre_context_set_arg(context, nullptr); /* `framing` is on the caller's stack. */
    return gyre_decoder_configure(context, &(gyre_decoder_options){.decode = decode,
                                                                   .max_size = framing->max_size,
                                                                   .timeout = framing->timeout});
}

static inline bool gyre__framing_is_frame(gyre_message message) {
    return message.type == &gyre_buffer_type || message.type == &gyre_file_region_type;
}
