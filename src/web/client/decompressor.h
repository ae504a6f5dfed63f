/* Incremental decoding of the content codings. */
#pragma once

#include <gyre/http_message.h>

typedef struct gyre__web_decompressor gyre__web_decompressor;
typedef struct gyre__web_content_decoder gyre__web_content_decoder;

/* The value of `Accept-Encoding`. */
extern const char gyre__web_accepted_codings[];

/* Returns NULL unless `fields` declare exactly one coding, and that is supported. */
const gyre__web_content_decoder *gyre__web_find_content_decoder(gyre_http_fields fields);

/* Returns NULL if memory runs out. */
gyre__web_decompressor *gyre__web_decompressor_new(const gyre__web_content_decoder *decoder);
void gyre__web_decompressor_free(gyre__web_decompressor *self);

/* Consumes `input` until it is empty or `output` is full, so a result of `capacity` means that more
 * output may follow. Returns the size of the output, GYRE_EMALFORMED or -ENOMEM. */
int gyre__web_decompress(gyre__web_decompressor *self, gyre_http_text *input, uint8_t *output,
                         size_t capacity);

/* Returns true if the input so far is empty or complete. */
bool gyre__web_decompressor_is_complete(const gyre__web_decompressor *self);
