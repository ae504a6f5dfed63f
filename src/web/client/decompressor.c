#include "web/client/decompressor.h"

#include "util/math.h"
#include <gyre/error.h>
#include <limits.h>
#include <stdlib.h>
#define ZLIB_CONST
#include <zlib.h>
#ifdef GYRE_HAVE_LIBBROTLIDEC
#include <brotli/decode.h>
#endif
#ifdef GYRE_HAVE_LIBZSTD
#include <zstd.h>
#include <zstd_errors.h>
#endif

typedef struct {
    const uint8_t *input;
    size_t input_size;
    uint8_t *output;
    size_t output_size;
} byte_window;

struct gyre__web_decompressor {
    const gyre__web_content_decoder *decoder;
    bool has_input, is_complete;
    union {
        z_stream zlib;
        void *state;
    };
};

struct gyre__web_content_decoder {
    const char *name;
    bool (*init)(gyre__web_decompressor *self);
    /* Advances `window`. Returns 1 at the end of a stream, otherwise 0, or an error. */
    int (*decode)(gyre__web_decompressor *self, byte_window *window);
    void (*destroy)(gyre__web_decompressor *self);
};

static void advance_window(byte_window *window, size_t input_size, size_t output_size) {
    window->input += input_size;
    window->input_size -= input_size;
    window->output += output_size;
    window->output_size -= output_size;
}

static bool init_zlib(gyre__web_decompressor *self) {
    constexpr int DETECT_GZIP_OR_ZLIB = 32;
    return inflateInit2(&self->zlib, MAX_WBITS + DETECT_GZIP_OR_ZLIB) == Z_OK;
}

static int decode_zlib(gyre__web_decompressor *self, byte_window *window) {
    z_stream *stream = &self->zlib;
    /* A gzip body may have several members (RFC 1952, 2.2). */
    if (self->is_complete) inflateReset(stream);
    stream->next_in = window->input;
    stream->avail_in = (uInt)GYRE__MIN(window->input_size, UINT_MAX);
    stream->next_out = window->output;
    stream->avail_out = (uInt)window->output_size;
    int result = inflate(stream, Z_NO_FLUSH);
    advance_window(window, (size_t)(stream->next_in - window->input),
                   (size_t)(stream->next_out - window->output));
    if (result == Z_OK || result == Z_BUF_ERROR) return 0;
    return result == Z_STREAM_END ? 1 : result == Z_MEM_ERROR ? -ENOMEM : GYRE_EMALFORMED;
}

static void destroy_zlib(gyre__web_decompressor *self) {
    inflateEnd(&self->zlib);
}

#ifdef GYRE_HAVE_LIBBROTLIDEC
#define BROTLI_CODING ", br"

static bool init_brotli(gyre__web_decompressor *self) {
    self->state = BrotliDecoderCreateInstance(nullptr, nullptr, nullptr);
    return self->state;
}

static int decode_brotli(gyre__web_decompressor *self, byte_window *window) {
    if (self->is_complete) return GYRE_EMALFORMED;
    BrotliDecoderResult result =
        BrotliDecoderDecompressStream(self->state, &window->input_size, &window->input,
                                      &window->output_size, &window->output, nullptr);
    if (result != BROTLI_DECODER_RESULT_ERROR) return result == BROTLI_DECODER_RESULT_SUCCESS;
    BrotliDecoderErrorCode code = BrotliDecoderGetErrorCode(self->state);
    return code <= BROTLI_DECODER_ERROR_ALLOC_CONTEXT_MODES &&
                   code >= BROTLI_DECODER_ERROR_ALLOC_BLOCK_TYPE_TREES
               ? -ENOMEM
               : GYRE_EMALFORMED;
}

static void destroy_brotli(gyre__web_decompressor *self) {
    BrotliDecoderDestroyInstance(self->state);
}
#else
#define BROTLI_CODING ""
#endif

#ifdef GYRE_HAVE_LIBZSTD
#define ZSTD_CODING ", zstd"

static bool init_zstd(gyre__web_decompressor *self) {
    /* HTTP allows a window of 8 MiB (RFC 9659). The library's default is 128 MiB. */
    constexpr int MAX_WINDOW_BITS = 23;
    self->state = ZSTD_createDCtx();
    if (self->state) ZSTD_DCtx_setParameter(self->state, ZSTD_d_windowLogMax, MAX_WINDOW_BITS);
    return self->state;
}

static int decode_zstd(gyre__web_decompressor *self, byte_window *window) {
    ZSTD_inBuffer input = {window->input, window->input_size, 0};
    ZSTD_outBuffer output = {window->output, window->output_size, 0};
    size_t result = ZSTD_decompressStream(self->state, &output, &input);
    advance_window(window, input.pos, output.pos);
    if (!ZSTD_isError(result)) return !result;
    return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation ? -ENOMEM : GYRE_EMALFORMED;
}

static void destroy_zstd(gyre__web_decompressor *self) {
    ZSTD_freeDCtx(self->state);
}
#else
#define ZSTD_CODING ""
#endif

const char gyre__web_accepted_codings[] = "gzip" BROTLI_CODING ZSTD_CODING;

static const gyre__web_content_decoder decoders[] = {
    {"gzip", init_zlib, decode_zlib, destroy_zlib},
    {"x-gzip", init_zlib, decode_zlib, destroy_zlib},
    {"deflate", init_zlib, decode_zlib, destroy_zlib},
#ifdef GYRE_HAVE_LIBBROTLIDEC
    {"br", init_brotli, decode_brotli, destroy_brotli},
#endif
#ifdef GYRE_HAVE_LIBZSTD
    {"zstd", init_zstd, decode_zstd, destroy_zstd},
#endif
};

const gyre__web_content_decoder *gyre__web_find_content_decoder(gyre_http_fields fields) {
    gyre_http_text coding = {};
    for (size_t i = 0; i < fields.count; i++) {
        if (!gyre_http_is_caseless(fields.items[i].name, "content-encoding")) continue;
        if (coding.size) return nullptr;
        coding = fields.items[i].value;
    }
    for (size_t i = 0; coding.size && i < sizeof decoders / sizeof *decoders; i++)
        if (gyre_http_is_caseless(coding, decoders[i].name)) return &decoders[i];
    return nullptr;
}

gyre__web_decompressor *gyre__web_decompressor_new(const gyre__web_content_decoder *decoder) {
    gyre__web_decompressor *self = calloc(1, sizeof *self);
    if (!self) return nullptr;
    self->decoder = decoder;
    if (decoder->init(self)) return self;
    free(self);
    return nullptr;
}

void gyre__web_decompressor_free(gyre__web_decompressor *self) {
    if (self) self->decoder->destroy(self);
    free(self);
}

int gyre__web_decompress(gyre__web_decompressor *self, gyre_http_text *input, uint8_t *output,
                         size_t capacity) {
    byte_window window = {(const uint8_t *)input->data, input->size, output, capacity};
    while (window.output_size && (window.input_size || !gyre__web_decompressor_is_complete(self))) {
        self->has_input = true;
        int result = self->decoder->decode(self, &window);
        if (result < 0) return result;
        self->is_complete = result;
        if (!window.input_size) break;
    }
    *input = (gyre_http_text){(const char *)window.input, window.input_size};
    return (int)(capacity - window.output_size);
}

bool gyre__web_decompressor_is_complete(const gyre__web_decompressor *self) {
    return self->is_complete || !self->has_input;
}
