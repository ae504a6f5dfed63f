/* A TLS server on a real socket, on a caller-run loop with a fake clock. Its client is the pair's
 * test channel, whose bytes the test moves to and from the other end of the socket. */
#pragma once

#include "support/peer_socket.h"
#include "tls/pair.h"
#include <gyre/socket.h>

typedef struct {
    tls_pair *pair;
    gyre_channel *channel;
    peer_socket remote;
    spy *read_spy; /* if set, called for each read */
    size_t received_bytes;
    bool is_active, is_closed;
    int error; /* of the `closed` callback */
} tls_socket_server;

/* Call tls_pair_open first. `self` must outlive the loop. */
void tls_socket_server_open(tls_socket_server *self, tls_pair *pair, bool is_tcp);

/* The client's output must fit in the socket's buffer. */
void tls_send_client_output(tls_socket_server *self);

/* Feeds one read to the client, and returns its size. Records EOF or an error in the peer socket's
 * state. */
size_t tls_receive_server_output(tls_socket_server *self);

/* Runs the handshake until the client's last flight is ready to be sent. */
void tls_receive_server_flight(tls_socket_server *self);

void tls_socket_server_connect(tls_socket_server *self, tls_pair *pair, bool is_tcp);

void tls_socket_server_close(tls_socket_server *self);
