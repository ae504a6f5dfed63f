/* One interface to zlib, Brotli and zstd. Any thread may use an encoder, one thread at a time. */
#pragma once

#include "web/compression/coding.h"

typedef struct gyre__web_encoder gyre__web_encoder;

typedef struct {
    gyre__web_coding coding;
    int level;
    /* Selects a small window, for a stream that is open for long and sends little. */
    bool saves_memory;
    int64_t length; /* of the whole input, or -1 if that is unknown */
} gyre__web_encoder_options;

typedef enum {
    GYRE__WEB_ENCODE_MORE,  /* The encoder may keep a part of the input. */
    GYRE__WEB_ENCODE_FLUSH, /* The output so far decodes to the input so far. */
    GYRE__WEB_ENCODE_FINISH
} gyre__web_encode_mode;

/* Returns whether gyre was built with the library of `coding`. */
bool gyre__web_has_encoder(gyre__web_coding coding);

/* Returns NULL if memory runs out. The codec's memory is allocated on first use. */
gyre__web_encoder *gyre__web_encoder_new(gyre_buffer_pool *pool,
                                         const gyre__web_encoder_options *options);

/* NULL is ignored. */
void gyre__web_encoder_free(gyre__web_encoder *self);

/* Consumes all of `input`, and appends to `output`. After an error, only free the encoder. */
[[nodiscard]] int gyre__web_encode(gyre__web_encoder *self, const void *input, size_t size,
                                   gyre__web_encode_mode mode, gyre_buffer *output);

size_t gyre__web_encoder_get_memory_size(const gyre__web_encoder *self);
