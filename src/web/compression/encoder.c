#include "web/compression/encoder.h"

#include "util/compiler.h"
#include "util/list.h"
#include "util/math.h"
#include <errno.h>
#include <setjmp.h>
#define ZLIB_CONST
#include <zlib.h>
#ifdef GYRE_HAVE_LIBBROTLIENC
#include <brotli/encode.h>
#endif
#ifdef GYRE_HAVE_LIBZSTD
#include <zstd.h>
#include <zstd_errors.h>
#endif

/* Base-2 logarithms of window sizes. A larger window costs memory for each open response. */
enum { MIN_WINDOW_LOG = 10, SMALL_WINDOW_LOG = 13, MAX_WINDOW_LOG = 18 };
static constexpr size_t MIN_OUTPUT_ROOM = 256;

/* What remains of the input and of the room for output. */
typedef struct {
    const uint8_t *input;
    uint8_t *output;
    size_t input_size, output_size;
} codec_buffers;

typedef struct {
    /* Returns 1 if the operation is complete, 0 if it must be repeated, or an error. */
    int (*encode)(gyre__web_encoder *self, codec_buffers *buffers, gyre__web_encode_mode mode);
    /* These are for a codec that does not use allocate_block. */
    void (*destroy)(void *state);
    size_t (*get_memory_size)(const void *state);
} codec;

struct gyre__web_encoder {
    gyre__web_encoder_options options;
    gyre_buffer_pool *pool;
    void *state; /* the codec's; null before first use */
    gyre__list blocks;
    size_t allocated_size;
    jmp_buf *allocation_failure; /* for Brotli, during a call */
};

/* The header of an allocation. Freeing every block disposes of a codec in any state. */
typedef struct {
    alignas(max_align_t) gyre__list node;
    size_t size;
} block;

static void *allocate_block(void *encoder, size_t size) {
    gyre__web_encoder *self = encoder;
    block *header = gyre_buffer_pool_allocate(self->pool, sizeof *header + size);
    if (!header) return nullptr;
    header->size = sizeof *header + size;
    gyre__list_append(&self->blocks, &header->node);
    self->allocated_size += header->size;
    return header + 1;
}

static void free_block(void *encoder, void *memory) {
    if (!memory) return;
    gyre__web_encoder *self = encoder;
    block *header = (block *)memory - 1;
    gyre__list_remove(&header->node);
    self->allocated_size -= header->size;
    gyre_buffer_pool_free(self->pool, header, header->size);
}

/* A window that is larger than the input only takes longer to clear. */
static int choose_window_log(const gyre__web_encoder_options *options) {
    int window_log = options->saves_memory ? SMALL_WINDOW_LOG : MAX_WINDOW_LOG;
    while (options->length >= 0 && window_log > MIN_WINDOW_LOG &&
           options->length <= INT64_C(1) << (window_log - 2))
        window_log--;
    return window_log;
}

static void *allocate_for_zlib(void *encoder, unsigned count, unsigned size) {
    return allocate_block(encoder, (size_t)count * size);
}

static int start_gzip(gyre__web_encoder *self) {
    enum { GZIP_WRAPPER = 16, WINDOW_LOG_ABOVE_MEMORY_LEVEL = 7 };
    z_stream *stream = allocate_block(self, sizeof *stream);
    if (!stream) return -ENOMEM;
    *stream = (z_stream){.zalloc = allocate_for_zlib, .zfree = free_block, .opaque = self};
    self->state = stream;
    int window_log = GYRE__MIN(choose_window_log(&self->options), MAX_WBITS);
    int result = deflateInit2(stream, self->options.level, Z_DEFLATED, window_log + GZIP_WRAPPER,
                              window_log - WINDOW_LOG_ABOVE_MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    return result == Z_OK ? 0 : result == Z_MEM_ERROR ? -ENOMEM : -EINVAL;
}

static int encode_gzip(gyre__web_encoder *self, codec_buffers *buffers,
                       gyre__web_encode_mode mode) {
    static const int FLUSH_MODES[] = {Z_NO_FLUSH, Z_SYNC_FLUSH, Z_FINISH};
    int error = self->state ? 0 : start_gzip(self);
    if (error) return error;
    z_stream *stream = self->state;
    stream->next_in = buffers->input;
    stream->avail_in = (unsigned)buffers->input_size;
    stream->next_out = buffers->output;
    stream->avail_out = (unsigned)buffers->output_size;
    int result = deflate(stream, FLUSH_MODES[mode]);
    if (result == Z_STREAM_ERROR) return -EINVAL;
    *buffers =
        (codec_buffers){stream->next_in, stream->next_out, stream->avail_in, stream->avail_out};
    return mode == GYRE__WEB_ENCODE_FINISH ? result == Z_STREAM_END : stream->avail_out != 0;
}

#ifdef GYRE_HAVE_LIBBROTLIENC
/* As it is usually built, Brotli calls exit() if an allocation returns NULL. */
static void *allocate_for_brotli(void *encoder, size_t size) {
    gyre__web_encoder *self = encoder;
    void *memory = allocate_block(self, size);
    if (!memory) longjmp(*self->allocation_failure, 1); // NOLINT(cert-err52-cpp)
    return memory;
}

[[gnu::noinline]] static int run_brotli(gyre__web_encoder *self, codec_buffers *buffers,
                                        gyre__web_encode_mode mode) {
    static const BrotliEncoderOperation OPERATIONS[] = {
        BROTLI_OPERATION_PROCESS, BROTLI_OPERATION_FLUSH, BROTLI_OPERATION_FINISH};
    /* Above this quality, the hash table has at least 512 KiB for any window. */
    enum { MAX_SMALL_QUALITY = 2 };
    if (!self->state) {
        int level = self->options.level;
        if (self->options.saves_memory) level = GYRE__MIN(level, MAX_SMALL_QUALITY);
        self->state = BrotliEncoderCreateInstance(allocate_for_brotli, free_block, self);
        BrotliEncoderSetParameter(self->state, BROTLI_PARAM_QUALITY, (uint32_t)level);
        BrotliEncoderSetParameter(self->state, BROTLI_PARAM_LGWIN,
                                  (uint32_t)choose_window_log(&self->options));
    }
    if (!BrotliEncoderCompressStream(self->state, OPERATIONS[mode], &buffers->input_size,
                                     &buffers->input, &buffers->output_size, &buffers->output,
                                     nullptr))
        return -EINVAL;
    if (mode == GYRE__WEB_ENCODE_FINISH) return BrotliEncoderIsFinished(self->state);
    return !buffers->input_size && !BrotliEncoderHasMoreOutput(self->state);
}

static int encode_brotli(gyre__web_encoder *self, codec_buffers *buffers,
                         gyre__web_encode_mode mode) {
    jmp_buf allocation_failure;
    int result;
    self->allocation_failure = &allocation_failure;
    if (setjmp(allocation_failure)) // NOLINT(cert-err52-cpp)
        result = -ENOMEM;
    else
        result = run_brotli(self, buffers, mode);
    self->allocation_failure = nullptr;
    return result;
}
#endif

#ifdef GYRE_HAVE_LIBZSTD
static int encode_zstd(gyre__web_encoder *self, codec_buffers *buffers,
                       gyre__web_encode_mode mode) {
    static const ZSTD_EndDirective DIRECTIVES[] = {ZSTD_e_continue, ZSTD_e_flush, ZSTD_e_end};
    if (!self->state) {
        self->state = ZSTD_createCCtx();
        if (!self->state) return -ENOMEM;
        ZSTD_CCtx_setParameter(self->state, ZSTD_c_compressionLevel, self->options.level);
        ZSTD_CCtx_setParameter(self->state, ZSTD_c_windowLog, choose_window_log(&self->options));
        /* Without the size of the input, zstd does not fit its tables to the window. */
        int table_log = choose_window_log(&self->options) - 2;
        ZSTD_CCtx_setParameter(self->state, ZSTD_c_hashLog, table_log);
        ZSTD_CCtx_setParameter(self->state, ZSTD_c_chainLog, table_log);
    }
    ZSTD_inBuffer input = {buffers->input, buffers->input_size, 0};
    ZSTD_outBuffer output = {buffers->output, buffers->output_size, 0};
    size_t result = ZSTD_compressStream2(self->state, &output, &input, DIRECTIVES[mode]);
    if (ZSTD_isError(result))
        return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation ? -ENOMEM : -EINVAL;
    *buffers = (codec_buffers){buffers->input + input.pos, buffers->output + output.pos,
                               input.size - input.pos, output.size - output.pos};
    return !buffers->input_size && (mode == GYRE__WEB_ENCODE_MORE || !result);
}

static void destroy_zstd(void *state) {
    ZSTD_freeCCtx(state);
}

static size_t get_zstd_memory_size(const void *state) {
    return ZSTD_sizeof_CCtx(state);
}
#endif

static const codec CODECS[GYRE__WEB_CODING_COUNT] = {
    [GYRE__WEB_GZIP] = {.encode = encode_gzip},
#ifdef GYRE_HAVE_LIBBROTLIENC
    [GYRE__WEB_BROTLI] = {.encode = encode_brotli},
#endif
#ifdef GYRE_HAVE_LIBZSTD
    [GYRE__WEB_ZSTD] = {encode_zstd, destroy_zstd, get_zstd_memory_size},
#endif
};

bool gyre__web_has_encoder(gyre__web_coding coding) {
    return CODECS[coding].encode;
}

gyre__web_encoder *gyre__web_encoder_new(gyre_buffer_pool *pool,
                                         const gyre__web_encoder_options *options) {
    gyre__web_encoder *self = gyre_buffer_pool_allocate(pool, sizeof *self);
    if (!self) return nullptr;
    *self = (gyre__web_encoder){.options = *options, .pool = pool};
    gyre__list_init(&self->blocks);
    return self;
}

void gyre__web_encoder_free(gyre__web_encoder *self) {
    if (!self) return;
    const codec *operations = &CODECS[self->options.coding];
    if (self->state && operations->destroy) operations->destroy(self->state);
    for (gyre__list *node; (node = gyre__list_pop(&self->blocks));) {
        block *header = GYRE__CONTAINER(node, block, node);
        gyre_buffer_pool_free(self->pool, header, header->size);
    }
    gyre_buffer_pool_free(self->pool, self, sizeof *self);
}

int gyre__web_encode(gyre__web_encoder *self, const void *input, size_t size,
                     gyre__web_encode_mode mode, gyre_buffer *output) {
    codec_buffers buffers = {.input = input, .input_size = size};
    int result = 0;
    while (!result) {
        size_t room = gyre_buffer_room(output);
        buffers.output_size =
            room >= MIN_OUTPUT_ROOM ? room : GYRE__MAX(gyre_buffer_size(output), MIN_OUTPUT_ROOM);
        result = gyre_buffer_extend(output, buffers.output_size, &buffers.output);
        if (result) break;
        result = CODECS[self->options.coding].encode(self, &buffers, mode);
        gyre_buffer_narrow(output, 0, gyre_buffer_size(output) - buffers.output_size);
    }
    return GYRE__MIN(result, 0);
}

size_t gyre__web_encoder_get_memory_size(const gyre__web_encoder *self) {
    const codec *operations = &CODECS[self->options.coding];
    return self->state && operations->get_memory_size ? operations->get_memory_size(self->state)
                                                      : self->allocated_size;
}
