/* A relayed WebSocket connection. */
#pragma once

#include <gyre/channel.h>

/* Finds the frame boundaries of a WebSocket stream. Zero-initialize. */
typedef struct {
    uint64_t remaining_bytes; /* of the current frame, after its length */
    uint8_t header[10];
    uint8_t header_size; /* the bytes of an incomplete header */
    bool has_close_frame;
} gyre__web_frame_scanner;

/* Consumes `bytes` up to the end of the current frame. Returns the number of consumed bytes. */
size_t gyre__web_scan_frame(gyre__web_frame_scanner *self, const uint8_t *bytes, size_t size);

static inline bool gyre__web_is_between_frames(const gyre__web_frame_scanner *self) {
    return !self->remaining_bytes && !self->header_size;
}

/* Links the channels. In a drain, `client` gets a Close frame, whose reply goes to `upstream`.
 * Returns as gyre_channel_link. */
int gyre__web_open_tunnel(gyre_channel *client, gyre_channel *upstream);
