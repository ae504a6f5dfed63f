#include "websocket/socket_endpoint.h"

void ws_endpoint_open_socket(test_connection *connection, gyre_websocket_options options) {
    endpoint = (struct ws_endpoint){.options = options};
    open_tcp_connection(connection, (gyre_channel_options){.setup = ws_set_up_without_handshake});
    endpoint.channel = connection->channel;
}

void ws_peer_send_buffer(const peer_socket *peer, gyre_buffer *bytes) {
    assert_int_equal(peer_send_bytes(peer, gyre_buffer_data(bytes), gyre_buffer_size(bytes)),
                     gyre_buffer_size(bytes));
    gyre_buffer_release(bytes);
}
