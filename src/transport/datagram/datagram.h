/* The datagram message type, and its conversion to and from struct msghdr. */
#pragma once

#include <gyre/udp.h>
#include <netinet/in.h>
#include <sys/un.h>

struct gyre_datagram {
    gyre_buffer_pool *pool;
    gyre_buffer *data;
    socklen_t peer_size; /* 0 for none */
    union {
        struct sockaddr any;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    } peer;
    sa_family_t source_family; /* AF_UNSPEC lets the kernel select a reply's source address */
    union {
        struct in_pktinfo ipv4;
        struct in6_pktinfo ipv6;
    } source;
};

/* If `bound` is a wildcard address, makes `fd` report each datagram's destination address. */
int gyre__datagram_enable_pktinfo(int fd, const gyre_address *bound);

/* Sets `peer_size` and the source address for replies from the received `header`. Returns the size
 * of each datagram if UDP_GRO has merged several, and otherwise SIZE_MAX. */
size_t gyre__datagram_read_header(gyre_datagram *datagram, struct msghdr *header);

/* Sets the destination of `header`, and appends a control message for the source address. */
void gyre__datagram_write_header(gyre_datagram *datagram, struct msghdr *header);

/* Whether both have the same destination and the same source address. */
bool gyre__datagram_has_same_addresses(const gyre_datagram *datagram, const gyre_datagram *other);
