/* Inline commands of the Redis protocol, such as `SET greeting "hello\n"`. */
#ifndef KV_INLINE_H
#define KV_INLINE_H

#include "slice.h"

#include <gyre/buffer.h>

/* Encodes the arguments of `line` into the empty buffer `request`, in the format of request.h.
 * Returns the argument count, GYRE_EMALFORMED for unbalanced quotes, or -ENOMEM. */
int encode_inline(kv_slice line, gyre_buffer *request);

#endif
