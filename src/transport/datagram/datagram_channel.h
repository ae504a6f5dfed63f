/* Channels on datagram sockets. For the loop's thread, except where noted. */
#pragma once

#include "transport/datagram/datagram.h"
#include "transport/socket/socket_channel.h"

/* The number of headers in one recvmmsg or sendmmsg. A batch of two detects whether more than one
 * datagram was waiting. */
enum { GYRE__DATAGRAM_MIN_BATCH_SIZE = 2, GYRE__DATAGRAM_MAX_BATCH_SIZE = 32 };

/* The maximum payload of an IPv4 UDP packet, which also limits one send with UDP_SEGMENT. */
enum { GYRE__UDP_MAX_PAYLOAD_SIZE = 65507 };

typedef struct {
    int fd;                    /* non-blocking, with its socket options set */
    uint32_t max_size;         /* of a received datagram */
    uint16_t max_segment_size; /* of datagrams that are sent with UDP_SEGMENT; 0 for none */
    bool has_peer : 1, is_ip : 1;
    bool has_gro : 1;         /* one receive can return several datagrams */
    bool has_error_queue : 1; /* IP_RECVERR is set */
    /* Null unless the socket has a file or belongs to a handover. The socket has one reference. */
    struct gyre__datagram_handle *handle;
} gyre__datagram_socket;

typedef struct {
    gyre__socket_channel base;
    gyre__datagram_socket socket;
    int pending_error;   /* found by a send, and not yet reported to the handlers */
    uint8_t batch_size;  /* adapts to the load, since each slot takes up to 64 KiB */
    bool is_handed_over; /* another process reads the socket */
    bool has_input_hold; /* after a handover, until the buffered datagrams are delivered */
} gyre__datagram_channel;

static inline gyre__datagram_channel *gyre__as_datagram_channel(gyre_channel *channel) {
    return GYRE__CONTAINER(channel, gyre__datagram_channel, base.channel);
}

/* Any thread. */
void gyre__datagram_socket_close(const gyre__datagram_socket *socket);

/* Takes ownership of `socket`, on failure too. `channel` receives a reference. */
int gyre__datagram_channel_open(gyre_loop *loop, const gyre__datagram_socket *socket,
                                const gyre__channel_options *resolved_options,
                                gyre_channel **channel);

/* Stops reading the socket, and drains the channel once its buffered datagrams are delivered. */
void gyre__datagram_channel_hand_over(gyre_channel *channel);

/* Returns the descriptor of an open UDP channel for the loop-only public `function`, or else
 * GYRE_EWRONGTHREAD, GYRE_ECLOSED or -EPROTOTYPE. Any thread. */
int gyre__udp_get_fd(gyre_channel *channel, const char *function);
