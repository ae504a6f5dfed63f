/** @file
 * Built-in framings. Each handler after a framing reads complete frames, and each buffer or file
 * region that it writes becomes one frame. See gyre/decoder.h for the common behaviour. Loop only.
 */
#ifndef GYRE_FRAMING_H
#define GYRE_FRAMING_H

#include <gyre/decoder.h>

/** The most bytes that a framing's `delimiter` may have. */
#define GYRE_MAX_DELIMITER 16

typedef enum gyre_framing_kind {
    /** Lines that end in LF or CRLF, or with the input. */
    GYRE_FRAMING_LINE = 1,
    /** Frames that end in `delimiter`. */
    GYRE_FRAMING_DELIMITER,
    /** Frames whose header has their length, by default as four big-endian bytes. */
    GYRE_FRAMING_LENGTH,
    /** Frames with a varint length prefix, as in Protocol Buffers. */
    GYRE_FRAMING_VARINT,
    /** Frames of `size` bytes. Writes pass unchanged. */
    GYRE_FRAMING_FIXED
} gyre_framing_kind;

/** Only `kind` is always required. Zero selects the default of each other field. */
typedef struct gyre_framing {
    gyre_framing_kind kind;
    /** The maximum size of a received frame, including its header or delimiter. See
     * gyre_decoder_options for this field and `timeout`. */
    int64_t max_size;
    int64_t timeout;
    /** Lets writes pass unchanged. */
    bool decode_only;

    /** Line: ends the lines that are written with CRLF instead of LF. */
    bool crlf;

    /** Delimiter: up to GYRE_MAX_DELIMITER bytes, which are copied. Default size: strlen. */
    const char *delimiter;
    size_t delimiter_size;

    /** Length: the field is `width` bytes (1 to 8, default 4), `offset` bytes into the frame. Its
     * value plus `adjustment` is the number of bytes that follow it. */
    int width;
    gyre_byte_order order;
    int offset;
    int adjustment;
    /** Length: how many leading bytes to remove from each received frame, or GYRE_OFF for none.
     * Default: through the end of the length field. Writes get a length field only if `offset` is 0
     * and exactly the field is stripped; otherwise they pass unchanged. */
    int strip;

    /** Fixed: required. `max_size` does not apply. */
    int size;
} gyre_framing;

/** The implementation of the inline API below. `size` lets the struct grow. */
GYRE_API int gyre_framing_insert_sized(gyre_channel *channel, gyre_place place,
                                       gyre_context *anchor, const gyre_framing *framing,
                                       size_t size, gyre_context **added);

/** Adds a framing at the end of the pipeline.
 *
 * A write that could not be read back as one frame fails the channel: with GYRE_EFRAMETOOLARGE if
 * its length does not fit the field, and with GYRE_EMALFORMED if it contains an LF or the
 * delimiter. File regions are not searched. Messages of other types pass unchanged.
 * @return As gyre_pipeline_add; -EINVAL, with a log line that names the field. */
static inline int gyre_framing_add(gyre_channel *channel, const gyre_framing *framing) {
    return gyre_framing_insert_sized(channel, GYRE_PLACE_LAST, nullptr, framing, sizeof *framing,
                                     nullptr);
}

/** As gyre_framing_add, at the position given as for gyre_pipeline_insert. */
static inline int gyre_framing_insert(gyre_channel *channel, gyre_place place, gyre_context *anchor,
                                      const gyre_framing *framing, gyre_context **added) {
    return gyre_framing_insert_sized(channel, place, anchor, framing, sizeof *framing, added);
}

#endif
