/* The two directions of permessage-deflate (RFC 7692, section 7.2), on zlib. */
#pragma once

#include <gyre/buffer.h>

/* The negotiated parameters of one direction. */
typedef struct {
    uint8_t window_bits; /* 8 to 15, or 0 without the extension */
    bool no_context_takeover;
} gyre__ws_deflate_direction;

/* `zlib` is created for the first message, and is kept between messages only with context takeover.
 * It points back to this struct, which must not move. */
typedef struct {
    struct z_stream_s *zlib;
    gyre_buffer_pool *pool; /* of `zlib` */
    uint32_t allocated_bytes;
    gyre__ws_deflate_direction parameters;
    bool needs_trailer; /* the current message does not end with a final block */
} gyre__ws_compression;

/* Returns a message's compressed payload, or NULL if memory runs out. `size` is 1 to INT32_MAX. */
gyre_buffer *gyre__ws_deflate(gyre__ws_compression *self, gyre_buffer_pool *pool,
                              const uint8_t *bytes, size_t size);

/* Inflates part of a payload and appends the output to `message`, also before a failure. `size` is
 * 1 to 64 KiB. Returns 0; GYRE_EFRAMETOOLARGE if `message` would exceed `max_size`;
 * GYRE_EMALFORMED; -ENOMEM. */
[[nodiscard]] int gyre__ws_inflate(gyre__ws_compression *self, gyre_buffer_pool *pool,
                                   const uint8_t *bytes, size_t size, gyre_buffer *message,
                                   size_t max_size);

/* As gyre__ws_inflate, for the end of the payload. */
[[nodiscard]] int gyre__ws_inflate_finish(gyre__ws_compression *self, gyre_buffer *message,
                                          size_t max_size);

void gyre__ws_deflate_free(gyre__ws_compression *self);
void gyre__ws_inflate_free(gyre__ws_compression *self);
