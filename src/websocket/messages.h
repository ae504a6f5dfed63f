/* The private message types that the send functions write to the handler. */
#pragma once

#include <gyre/message.h>

/* A gyre_buffer that is known to be UTF-8. */
extern const gyre_message_type gyre__ws_validated_text_type;

/* A gyre_buffer that contains a complete, unmasked frame. */
extern const gyre_message_type gyre__ws_frame_type;

/* Returns a complete, unmasked frame, or null if memory runs out. */
gyre_buffer *gyre__ws_frame_new(gyre_buffer_pool *pool, int opcode, const void *payload,
                                size_t size);

/* Returns a Close frame, whose payload is empty if `code` is GYRE_WEBSOCKET_NO_CODE. `size` is at
 * most 123. */
gyre_buffer *gyre__ws_close_frame_new(gyre_buffer_pool *pool, int code, const char *reason,
                                      size_t size);
