#include "websocket/compression.h"

#include "util/math.h"

#define ZLIB_CONST
#include <zlib.h>

/* The range of the output space that one zlib call gets. */
static constexpr size_t MIN_CHUNK_SIZE = 256;
static constexpr size_t MAX_CHUNK_SIZE = 32 << 10;
/* A bit of z_stream.data_type. */
static constexpr int BETWEEN_BLOCKS = 128;

/* The last four bytes of the empty block that ends each message. They are not transmitted. */
static const uint8_t trailer[] = {0x00, 0x00, 0xff, 0xff};

/* zlib's free callback gets no size, so each block stores its own. */
typedef struct {
    alignas(max_align_t) size_t size;
} block_header;

static void *allocate_zlib_memory(void *arg, uInt count, uInt element_size) {
    gyre__ws_compression *self = arg;
    size_t size = sizeof(block_header) + (size_t)count * element_size;
    block_header *header = gyre_buffer_pool_allocate(self->pool, size);
    if (!header) return nullptr;
    header->size = size;
    self->allocated_bytes += (uint32_t)size;
    return header + 1;
}

static void free_zlib_memory(void *arg, void *memory) {
    gyre__ws_compression *self = arg;
    block_header *header = (block_header *)memory - 1;
    self->allocated_bytes -= (uint32_t)header->size;
    gyre_buffer_pool_free(self->pool, header, header->size);
}

/* zlib cannot deflate with 8 bits. With 9 bits, its largest distance is 250 bytes (the window minus
 * the look-ahead), which fits an 8-bit window. For the same reason, a peer that negotiated 8 may
 * use 9. */
static int get_zlib_window_bits(gyre__ws_deflate_direction parameters) {
    return GYRE__MAX(parameters.window_bits, 9);
}

static int init_deflate_stream(z_stream *zlib, int bits) {
    /* The hash table shrinks with the window: zlib's default memLevel of 8 corresponds to 15 bits.
     */
    return deflateInit2(zlib, Z_DEFAULT_COMPRESSION, Z_DEFLATED, -bits, bits - 7,
                        Z_DEFAULT_STRATEGY);
}

static int init_inflate_stream(z_stream *zlib, int bits) {
    return inflateInit2(zlib, -bits);
}

static z_stream *get_or_create_stream(gyre__ws_compression *self, gyre_buffer_pool *pool,
                                      int (*init_stream)(z_stream *zlib, int bits)) {
    if (self->zlib) return self->zlib;
    self->pool = pool;
    z_stream *zlib = allocate_zlib_memory(self, 1, sizeof *zlib);
    if (!zlib) return nullptr;
    *zlib = (z_stream){.zalloc = allocate_zlib_memory, .zfree = free_zlib_memory, .opaque = self};
    if (init_stream(zlib, get_zlib_window_bits(self->parameters)) == Z_OK) return self->zlib = zlib;
    free_zlib_memory(self, zlib);
    return nullptr;
}

static void free_stream(gyre__ws_compression *self, int (*end_stream)(z_stream *zlib)) {
    if (!self->zlib) return;
    end_stream(self->zlib);
    free_zlib_memory(self, self->zlib);
    self->zlib = nullptr;
}

void gyre__ws_deflate_free(gyre__ws_compression *self) {
    free_stream(self, deflateEnd);
}

void gyre__ws_inflate_free(gyre__ws_compression *self) {
    free_stream(self, inflateEnd);
}

static size_t clamp_chunk_size(size_t estimated_size) {
    return GYRE__MIN(GYRE__MAX(estimated_size, MIN_CHUNK_SIZE), MAX_CHUNK_SIZE);
}

/* Calls `zlib_function` once, which appends up to `capacity` bytes to `output`. Returns zlib's
 * status. */
static int call_zlib(int (*zlib_function)(z_stream *zlib, int flush), z_stream *zlib,
                     gyre_buffer *output, size_t capacity) {
    if (gyre_buffer_extend(output, capacity, &zlib->next_out)) return Z_MEM_ERROR;
    zlib->avail_out = (uInt)capacity;
    int status = zlib_function(zlib, Z_SYNC_FLUSH);
    gyre_buffer_narrow(output, 0, gyre_buffer_size(output) - zlib->avail_out);
    return status;
}

gyre_buffer *gyre__ws_deflate(gyre__ws_compression *self, gyre_buffer_pool *pool,
                              const uint8_t *bytes, size_t size) {
    z_stream *zlib = get_or_create_stream(self, pool, init_deflate_stream);
    if (!zlib) return nullptr;
    zlib->next_in = bytes;
    zlib->avail_in = (uInt)size;
    size_t chunk_size = clamp_chunk_size(size);
    gyre_buffer *payload = gyre_buffer_new(pool, chunk_size);
    int status = Z_OK;
    do status = call_zlib(deflate, zlib, payload, chunk_size);
    while (status == Z_OK && !zlib->avail_out);
    if (self->parameters.no_context_takeover) gyre__ws_deflate_free(self);
    if (status != Z_OK) {
        gyre_buffer_release(payload);
        return nullptr;
    }
    gyre_buffer_narrow(payload, 0, gyre_buffer_size(payload) - sizeof trailer);
    return payload;
}

static int inflate_all(gyre__ws_compression *self, const uint8_t *bytes, size_t size,
                       gyre_buffer *message, size_t max_size) {
    z_stream *zlib = self->zlib;
    zlib->next_in = bytes;
    zlib->avail_in = (uInt)size;
    for (;;) {
        size_t previous_size = gyre_buffer_size(message),
               chunk_size = clamp_chunk_size(previous_size + 2 * size);
        size_t capacity = GYRE__MIN(chunk_size, max_size - previous_size);
        int status = call_zlib(inflate, zlib, message, capacity);
        if (status == Z_MEM_ERROR) return -ENOMEM;
        if (status != Z_OK && status != Z_BUF_ERROR && status != Z_STREAM_END)
            return GYRE_EMALFORMED;
        self->needs_trailer = status != Z_STREAM_END;
        bool is_flushed =
            zlib->avail_out || !self->needs_trailer || zlib->data_type & BETWEEN_BLOCKS;
        /* Blocks may follow a final block and refer to earlier data, so the window is kept. Saving
         * and restoring it instead would let a peer cause a 64 KiB copy for every two bytes of
         * input. */
        if (status == Z_STREAM_END) inflateResetKeep(zlib);
        if (!zlib->avail_in && (is_flushed || !capacity)) return 0;
        /* zlib consumes input that produces no output even when `capacity` is 0, so the remaining
         * input exceeds the limit. */
        if (!capacity && status != Z_STREAM_END) return GYRE_EFRAMETOOLARGE;
    }
}

int gyre__ws_inflate(gyre__ws_compression *self, gyre_buffer_pool *pool, const uint8_t *bytes,
                     size_t size, gyre_buffer *message, size_t max_size) {
    if (!get_or_create_stream(self, pool, init_inflate_stream)) return -ENOMEM;
    return inflate_all(self, bytes, size, message, max_size);
}

int gyre__ws_inflate_finish(gyre__ws_compression *self, gyre_buffer *message, size_t max_size) {
    int error =
        self->needs_trailer ? inflate_all(self, trailer, sizeof trailer, message, max_size) : 0;
    if (!error && self->needs_trailer && !(self->zlib->data_type & BETWEEN_BLOCKS))
        error = GYRE_EMALFORMED;
    self->needs_trailer = false;
    if (self->parameters.no_context_takeover) gyre__ws_inflate_free(self);
    return error;
}
