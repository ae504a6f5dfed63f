/** @file
 * The base for handlers that decode a byte stream into frames or messages. Loop only.
 *
 * The handler supplies one function that decodes a frame from the start of its input. The base
 * buffers incomplete frames and counts them in the memory budget, enforces a size limit and a
 * timeout, and obeys pauses and the loop's time slice. It holds a draining channel until the
 * current frame is complete, and passes the remaining bytes on when the handler is removed. It
 * reports every failure with gyre_context_fail.
 *
 * The handler's state must begin with a gyre_decoder, its `added` must call gyre_decoder_configure,
 * and its gyre_handler includes GYRE_DECODER_CALLBACKS. To override one of those five callbacks,
 * list them individually, and call the base's function from the override. */
#ifndef GYRE_DECODER_H
#define GYRE_DECODER_H

#include <gyre/pipeline.h>

/** The `max_size` of a decoder or framing that sets none: 8 MiB. */
#define GYRE_DEFAULT_MAX_FRAME (8 << 20)

/** Opaque. */
typedef union gyre_decoder {
    unsigned char private_bytes[56];
    int64_t private_alignment;
} gyre_decoder;

/** The input of a decode function. The function may set only `need` and `midway`. */
typedef struct gyre_decoder_input {
    /** The unconsumed input, or a prefix of it: from 1 to `max_size` bytes. Borrowed. */
    const uint8_t *bytes;
    size_t size;
    /** The `size` of the previous call if that call returned 0, and otherwise 0. Resume a search at
     * this offset to keep it linear. */
    size_t seen;
    /** The input has ended, and these are its last bytes. */
    bool ended;
    /** The borrowed buffer that contains `bytes`, and their offset in it. */
    gyre_buffer *buffer;
    size_t offset;
    /** The handler's state. */
    void *state;
    /** For gyre_decoder_pass. */
    gyre_buffer **private_frame;

    /** When returning 0: the minimum `size` for the next call, if known. A value above `max_size`
     * fails immediately. Memory for `need` bytes is allocated only once a quarter of them have
     * arrived. */
    uint64_t need;
    /** For a message that is consumed in several calls: set `midway` in the first call and clear it
     * in the last. The timeout, a drain and the end of input then treat the message as one frame.
     */
    bool midway;
} gyre_decoder_input;

/** Decodes from the start of the input, and passes on one frame or message at most.
 * @return The number of bytes consumed; 0 to ask for more; an error, such as GYRE_EMALFORMED. */
typedef int (*gyre_decode_fn)(gyre_context *context, gyre_decoder_input *input);

/** Zero selects the default of each field. */
typedef struct gyre_decoder_options {
    /** Required. */
    gyre_decode_fn decode;
    /** The maximum input that one call of `decode` may need, above which the channel fails with
     * GYRE_EFRAMETOOLARGE. Default GYRE_DEFAULT_MAX_FRAME. The largest value is INT32_MAX, which
     * GYRE_OFF also selects. */
    int64_t max_size;
    /** How long a frame may take from its first byte, before GYRE_EFRAMETIMEOUT. The timeout stops
     * while any handler is paused, and then restarts. By default a frame has no total limit, but
     * fails after 60 s without input. GYRE_OFF disables both limits. */
    int64_t timeout;
} gyre_decoder_options;

/** The implementation of the inline API below. `size` lets the struct grow. */
GYRE_API int gyre_decoder_configure_sized(gyre_context *context,
                                          const gyre_decoder_options *options, size_t size);

/** Sets the decoder's options. Call it in `added`. To change the function or limits for another
 * part of a protocol, call it again between reads, or in a call of `decode` that consumes input. A
 * running timeout continues unchanged until its frame is complete, unless the new options disable
 * it.
 * @return 0; -EINVAL, with a log line that names the option. */
static inline int gyre_decoder_configure(gyre_context *context,
                                         const gyre_decoder_options *options) {
    return gyre_decoder_configure_sized(context, options, sizeof *options);
}

/** Passes on part of the input as a frame, without a copy. `offset` counts from `input->bytes`.
 * @return 0; -ENOMEM; -ERANGE if that is not within the input. */
GYRE_API int gyre_decoder_pass(gyre_context *context, const gyre_decoder_input *input,
                               size_t offset, size_t size);

/** Returns true if the decoder is between frames, with no buffered input. Must not be called from
 * `decode`. */
GYRE_API bool gyre_decoder_is_idle(gyre_context *context);

/** Frees the buffered input, and ignores further input. For an `error` callback that handles
 * GYRE_EMEMORYBUDGET. Must not be called from `decode`. */
GYRE_API void gyre_decoder_stop(gyre_context *context);

/** The base's callbacks. Call the first three only from a callback of the same handler. When input
 * ends within a frame, the channel fails with GYRE_ETRUNCATED. */
GYRE_API void gyre_decoder_read(gyre_context *context, gyre_buffer *data);
GYRE_API void gyre_decoder_resumed(gyre_context *context);
GYRE_API void gyre_decoder_input_ended(gyre_context *context);
GYRE_API void gyre_decoder_drain(gyre_context *context);
GYRE_API void gyre_decoder_removed(gyre_context *context);

/** The `migrate` callback of a decoder. It is not in GYRE_DECODER_CALLBACKS, because only the
 * handler knows whether the rest of its state can move. Returns 0. */
GYRE_API int gyre_decoder_migrate(gyre_context *context, gyre_migration *migration);

/** The designators are in the order of gyre_handler's fields, so in C++ put the macro after
 * `added`. */
#define GYRE_DECODER_CALLBACKS                                                                     \
    .removed = gyre_decoder_removed, .read = gyre_decoder_read,                                    \
    .input_ended = gyre_decoder_input_ended, .drain = gyre_decoder_drain,                          \
    .resumed = gyre_decoder_resumed

#endif
