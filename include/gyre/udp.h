/** @file
 * Datagram sockets as channels: UDP over IPv4 and IPv6, and Unix datagram sockets.
 *
 * Each datagram reaches a handler's `message` callback as a message of gyre_datagram_type. Each
 * write sends one datagram. A failed write does not close the channel: the error goes to the
 * write's completion, or is logged if there is none. Plain bytes can be written if the socket has a
 * peer. Closing sends the queued datagrams, and does not linger.
 *
 * Where the kernel supports it, consecutive datagrams of equal size for one peer are sent with
 * segmentation offload (UDP_SEGMENT), and received with receive offload (UDP_GRO). Handlers and
 * peers still see separate datagrams, and each write has its own result. */
#ifndef GYRE_UDP_H
#define GYRE_UDP_H

#include <gyre/server.h>

/** The payload and the peer address of one datagram. */
typedef struct gyre_datagram gyre_datagram;

/** The type of a message whose data is a gyre_datagram. Keeping such a message retains only its own
 * payload, and no larger receive buffer. */
GYRE_API const gyre_message_type gyre_datagram_type;

/** The type of an event whose data points to an `int` error: GYRE_ETRUNCATED if a received datagram
 * was dropped as too large, or the network's error for a datagram sent earlier, such as
 * -ECONNREFUSED. The channel stays open. If no handler has an `event` callback, the error is
 * logged. */
GYRE_API const gyre_message_type gyre_datagram_error_type;

/** Set `loop`, and `fd` or one or both addresses. Zero selects the default of any other field. */
typedef struct gyre_udp_options {
    gyre_loop *loop;
    /** The address to bind, as gyre_server_options.address. */
    const char *address;
    /** The address to connect the socket to: an IP address or a Unix socket. Resolve a host name
     * with gyre/dns.h first. */
    const char *peer;
    /** An open datagram socket, as GYRE_FD(fd). gyre_udp_open takes ownership, on failure too. */
    int fd;
    /** Sets SO_REUSEPORT, so that sockets on several loops can share an address. */
    bool reuse_port;
    /** The largest datagram to receive. Default 65,536, which no UDP datagram exceeds. */
    size_t max_size;
    /** Unless NULL, receives the socket's local address, with the actual port. */
    gyre_address *bound;

    /** As in gyre_server_options. A Unix socket's file is removed when the channel closes. */
    unsigned file_mode;
    bool keep_file, ipv6_only;
    /** Sets SO_REUSEADDR, so that several sockets can bind the port of a multicast group. */
    bool reuse_address;
    /** Turns off UDP_SEGMENT and UDP_GRO. gyre never changes UDP_GRO on a socket from `fd` or from
     * a handover, and splits merged datagrams if it is set. */
    bool disable_offload;

    /* The remaining options are errors on a Unix socket. */

    /** Allows sending to a broadcast address. */
    bool broadcast;
    /** Reports every ICMP error as an event, also on a socket without a `peer` (IP_RECVERR). */
    bool report_icmp_errors;
    /** Sockets on this host do not receive the multicast datagrams that this socket sends, unless
     * they are sent on the loopback interface. */
    bool disable_multicast_loopback;
    /** The TTL or hop limit of unicast datagrams, up to 255. Default: the kernel's. */
    int ttl;
    /** The same for multicast datagrams. With GYRE_OFF they do not leave this host. Default 1. */
    int multicast_ttl;
    /** The interface for sending multicast datagrams: its name, such as "eth0", or one of its IP
     * addresses. Default: the routing table selects it. */
    const char *multicast_interface;
} gyre_udp_options;

/** Called by the inline wrapper below, which passes struct sizes for ABI compatibility. */
GYRE_API int gyre_udp_open_sized(const gyre_udp_options *options, size_t size,
                                 const gyre_channel_options *channel, size_t channel_size,
                                 size_t handler_size, gyre_future **opened);

/** Opens the socket on the calling thread, and then creates its channel on the loop. Any thread.
 * `opened` is as `connected` of gyre_client_connect. Like a server's channels, a channel without a
 * `peer` stops reading while 4 MiB of its output is queued.
 * @return 0; GYRE_EADDRESS or -EINVAL, with a log line that gives the reason; the error of bind or
 * connect; -ENODEV for an unknown `multicast_interface`; -EPROTOTYPE; as gyre_loop_submit. */
static inline int gyre_udp_open(const gyre_udp_options *options,
                                const gyre_channel_options *channel, gyre_future **opened) {
    return gyre_udp_open_sized(options, sizeof *options, channel, sizeof *channel,
                               sizeof(gyre_handler), opened);
}

/** Connects a UDP channel to `peer`, as gyre_udp_options.peer does, or disconnects it if `peer` is
 * NULL. A disconnect releases a local port that the kernel selected. Loop only.
 * @return 0; -EBUSY while output is queued, which gyre_channel_flush usually sends; -EPROTOTYPE,
 * with a log line; -EAFNOSUPPORT or another error of connect; GYRE_ECLOSED; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_udp_set_peer(gyre_channel *channel, const gyre_address *peer);

/** Makes a UDP channel receive the multicast `group`, an IP address without a port. Bind the socket
 * to the group's port, on a wildcard address or the group's address. `interface` is as
 * gyre_udp_options.multicast_interface, or NULL to let the routing table select one. Unless
 * `source` is NULL, only datagrams from that IP address are received; call this again to add
 * a source, or with NULL to receive every source. Repeating a join has no effect. After its first
 * join, the channel receives no group that only other sockets have joined. Loop only, for example
 * in `setup`.
 * @return 0; -EINVAL or -EPROTOTYPE, with a log line that gives the reason; -ENODEV if there is no
 * such interface, or no route to the group; -ENOBUFS above the kernel's limit on groups or sources;
 * GYRE_ECLOSED; GYRE_EWRONGTHREAD. */
GYRE_API int gyre_udp_join_group(gyre_channel *channel, const char *group, const char *interface,
                                 const char *source);

/** Reverses a gyre_udp_join_group with the same arguments. Closing leaves all groups. Loop only.
 * @return As gyre_udp_join_group; -EADDRNOTAVAIL or -EINVAL if there was no such join. */
GYRE_API int gyre_udp_leave_group(gyre_channel *channel, const char *group, const char *interface,
                                  const char *source);

/** Stores in `peer` the address that an `event` of gyre_datagram_error_type concerns: the sender of
 * a dropped datagram or, with `report_icmp_errors`, the destination of a failed one. Otherwise the
 * kind is GYRE_ADDRESS_NONE. Call it in the `event` callback. */
GYRE_API void gyre_datagram_error_get_peer(const gyre_message *event, gyre_address *peer);

/** Returns the payload, which is borrowed from the datagram. Any thread. */
GYRE_API gyre_buffer *gyre_datagram_data(const gyre_datagram *datagram);

/** Stores in `peer` the sender of a received datagram, or the destination of a new datagram. The
 * kind is GYRE_ADDRESS_NONE if the sender is an unbound Unix socket. Any thread. */
GYRE_API void gyre_datagram_peer(const gyre_datagram *datagram, gyre_address *peer);

/** Returns a message that sends `data` to `peer`, for gyre_channel_write_message or
 * gyre_context_write_message. Takes ownership of `data`. Errors are returned by the write: -ENOMEM
 * if `data` is NULL or memory runs out, and -EDESTADDRREQ if `peer` is neither an IP address nor a
 * Unix socket. Any thread. */
GYRE_API gyre_message gyre_datagram_to(gyre_buffer_pool *pool, const gyre_address *peer,
                                       gyre_buffer *data);

/** As gyre_datagram_to, for a reply to the received datagram `request`. The reply is sent from the
 * destination address of `request`, as the peer expects, even if the socket is bound to a wildcard
 * address. */
GYRE_API gyre_message gyre_datagram_reply(const gyre_datagram *request, gyre_buffer *data);

#endif
