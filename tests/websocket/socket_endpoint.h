/* A WebSocket server endpoint on a real socket. The test acts as the client, on the peer socket. */
#pragma once

#include "support/test_connection.h"
#include "websocket/endpoint.h"

void ws_endpoint_open_socket(test_connection *connection, gyre_websocket_options options);

/* Takes ownership of `bytes`, which must fit in the socket's buffer. */
void ws_peer_send_buffer(const peer_socket *peer, gyre_buffer *bytes);

#define peer_send_frames(peer, ...)                                                                \
    ws_peer_send_buffer(peer, ws_encode_frames((const ws_frame[]){__VA_ARGS__, {}}))
