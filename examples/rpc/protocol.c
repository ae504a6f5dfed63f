#include "protocol.h"

#include <gyre/framing.h>
#include <gyre/services.h>

enum { LENGTH_SIZE = 4, FRAME_SIZE = 4 + 1 + 8 };

int rpc_add_framing(gyre_channel *channel) {
    const gyre_framing framing = {.kind = GYRE_FRAMING_LENGTH,
                                  .max_size = LENGTH_SIZE + FRAME_SIZE};
    return gyre_framing_add(channel, &framing);
}

bool rpc_parse_frame(gyre_context *context, const gyre_buffer *data, rpc_frame *frame) {
    gyre_cursor cursor = gyre_buffer_cursor(data);
    frame->id = (uint32_t)gyre_cursor_uint(&cursor, sizeof frame->id, GYRE_BIG_ENDIAN);
    frame->code = (uint8_t)gyre_cursor_uint(&cursor, sizeof frame->code, GYRE_BIG_ENDIAN);
    frame->value = gyre_cursor_uint(&cursor, sizeof frame->value, GYRE_BIG_ENDIAN);
    if (cursor.error) gyre_context_fail(context, cursor.error);
    return !cursor.error;
}

void rpc_write_frame(gyre_channel *channel, rpc_frame frame) {
    /* Only the allocation can fail. The calls below accept NULL, and the write reports the
     * error. */
    gyre_buffer *data = gyre_buffer_new(gyre_loop_buffers(gyre_channel_loop(channel)), FRAME_SIZE);
    gyre_buffer_append_uint(data, frame.id, sizeof frame.id, GYRE_BIG_ENDIAN);
    gyre_buffer_append_uint(data, frame.code, sizeof frame.code, GYRE_BIG_ENDIAN);
    gyre_buffer_append_uint(data, frame.value, sizeof frame.value, GYRE_BIG_ENDIAN);
    gyre_channel_write_buffer(channel, data);
}
