/* Writes a message in each write_mode: immediately, from a pool thread, or after a delay. */
#pragma once

#include "soak/message.h"
#include <gyre/websocket.h>

extern gyre_pool *soak_pool;

typedef struct {
    gyre_channel *channel;
    gyre_http_exchange *exchange; /* set if `payload` is an HTTP response */
    bool is_websocket;
    gyre_buffer *payload;
} write_request;

/* Call it on the channel's loop. It borrows the objects that `request` points to. */
void soak_send_message(write_request request, write_mode mode);
