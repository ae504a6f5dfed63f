/* The pipeline handler of a WebSocket connection, which replaces the HTTP handler after the opening
 * handshake. Its state is shared by the decoder, the encoder and the control frames. Loop thread
 * only. */
#pragma once

#include "websocket/handshake/deflate_negotiation.h"
#include "websocket/reply_deadline.h"
#include "websocket/utf8.h"
#include <gyre/deadline.h>
#include <gyre/decoder.h>
#include <gyre/timer.h>

typedef struct {
    int64_t max_message;
    int64_t close_timeout;
    int64_t ping_interval; /* 0 disables keep-alive Pings */
    int64_t message_timeout;
} gyre__ws_limits;

typedef struct {
    gyre__ws_limits limits;
    gyre__ws_deflate_parameters deflate;
    gyre_http_text subprotocol; /* copied by gyre__ws_add_handler */
    bool is_client;
} gyre__ws_settings;

/* The data message that is being received. A message that arrives in one read does not use it. */
typedef struct {
    gyre_buffer *payload; /* unmasked and inflated */
    uint64_t remaining_frame_bytes;
    uint32_t masking_key;
    gyre__ws_utf8_state utf8;
    uint8_t opcode; /* 0 between messages */
    bool is_compressed;
    bool is_final_frame;
    bool has_progress; /* the message has started or grown in this run of the decoder */
} gyre__ws_inbound_message;

typedef struct {
    gyre_decoder decoder;
    gyre__ws_inbound_message inbound;
    gyre__ws_limits limits;
    gyre__ws_compression deflater, inflater;
    gyre_buffer *subprotocol;  /* NUL-terminated */
    gyre_buffer *pending_pong; /* the reply to the latest Ping, until it is written */
    gyre_buffer *masking_keys; /* a client's unused random bytes */
    gyre_timer *ping_timer;
    /* Set while a keep-alive Ping or the local Close is unanswered. */
    gyre__ws_reply_deadline *reply_deadline;
    gyre_deadline *message_deadline; /* set while a frame or message is incomplete */
    gyre_deadline *drain_deadline;   /* set while input may delay a drain */
    size_t counted_bytes;            /* reported to the memory budget */
    uint16_t peer_close_code;        /* 0 until the peer's Close */
    uint16_t failure_code;           /* the close code for the first failure, or 0 */
    bool is_client;
    bool is_ping_unanswered; /* nothing has been read since the last keep-alive Ping */
    bool is_pong_queued; /* a Pong was written while the channel was unwritable, and is unsent */
    bool is_close_sent;
    bool has_input_ended;
    bool is_shutdown_pending; /* `end_output` waits for the closing handshake */
} gyre__ws_connection;

static inline gyre__ws_connection *gyre__ws_get_connection(gyre_context *context) {
    return gyre_context_state(context);
}

/* Adds the WebSocket handler to `channel`, with its input paused until gyre__ws_start_input. */
[[nodiscard]] int gyre__ws_add_handler(gyre_channel *channel, const gyre__ws_settings *settings,
                                       gyre_context **added);

/* Adds the application's `handler`, unless it is null, and resumes input. An error fails the
 * channel. */
int gyre__ws_start_input(gyre_context *context, const gyre_handler *handler, size_t handler_size,
                         void *arg);

/* Reports the size of the incomplete message and of zlib's state to the memory budget. Returns 0,
 * or fails the channel and returns -ENOMEM. */
int gyre__ws_update_memory_count(gyre_context *context);

/* Frees the incomplete message and the inflater, when no more input will be decoded. */
void gyre__ws_free_input_state(gyre_context *context);

void gyre__ws_free_deflater(gyre_context *context);
