#include "transport/datagram/datagram.h"

#include "buffer/buffer_pool.h"
#include "transport/socket/address.h"
#include "transport/socket/socket.h"
#include "util/math.h"
#include <netinet/udp.h>
#include <string.h>
#include <unistd.h>

/* Returns a copy of `original` whose payload is `data`. Takes ownership of `data`. */
static gyre_datagram *copy_with_data(const gyre_datagram *original, gyre_buffer *data) {
    gyre_datagram *copy = data ? gyre__block_acquire(original->pool, sizeof *copy) : nullptr;
    if (!copy) {
        gyre_buffer_release(data);
        return nullptr;
    }
    *copy = *original;
    copy->data = data;
    return copy;
}

static void destroy_datagram(void *arg) {
    gyre_datagram *self = arg;
    gyre_buffer_release(self->data);
    gyre__block_release(self->pool, self, sizeof *self);
}

static void *keep_datagram(void *self) {
    return copy_with_data(self, gyre_buffer_retain(gyre_datagram_data(self)));
}

/* Includes the struct, so that empty datagrams also count towards the limits. */
static size_t get_datagram_size(const void *self) {
    return sizeof(gyre_datagram) + gyre_buffer_size(gyre_datagram_data(self));
}

const gyre_message_type gyre_datagram_type = {.name = "datagram",
                                              .destroy = destroy_datagram,
                                              .keep = keep_datagram,
                                              .size = get_datagram_size};

const gyre_message_type gyre_datagram_error_type = {.name = "datagram error"};

gyre_buffer *gyre_datagram_data(const gyre_datagram *datagram) {
    return datagram->data;
}

void gyre_datagram_peer(const gyre_datagram *datagram, gyre_address *peer) {
    if (gyre_address_from_sockaddr(peer, &datagram->peer.any, datagram->peer_size))
        *peer = (gyre_address){};
}

gyre_message gyre_datagram_to(gyre_buffer_pool *pool, const gyre_address *peer, gyre_buffer *data) {
    gyre_datagram original = {.pool = pool};
    const struct sockaddr *name = gyre_address_sockaddr(peer, &original.peer_size);
    if (name) memcpy(&original.peer, name, original.peer_size);
    return gyre_datagram_reply(&original, data);
}

gyre_message gyre_datagram_reply(const gyre_datagram *request, gyre_buffer *data) {
    return gyre_message_of(&gyre_datagram_type, copy_with_data(request, data));
}

int gyre__datagram_enable_pktinfo(int fd, const gyre_address *bound) {
    if (!gyre__address_is_wildcard(bound)) return 0;
    bool is_ipv6 = gyre_address_get_kind(bound) == GYRE_ADDRESS_IPV6;
    int error = is_ipv6 ? gyre__socket_set_option(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, 1) : 0;
    return error ? error : gyre__socket_set_option(fd, IPPROTO_IP, IP_PKTINFO, 1);
}

/* Only the routing table identifies a subnet's broadcast address. A connect to one fails without
 * SO_BROADCAST, and a UDP connect sends nothing. */
static bool is_unicast(struct in_addr address) {
    if (IN_MULTICAST(ntohl(address.s_addr))) return false;
    struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = address};
    int probe_fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (probe_fd < 0) return false;
    bool is_connected = connect(probe_fd, (struct sockaddr *)&name, sizeof name) == 0;
    close(probe_fd);
    return is_connected;
}

/* For a broadcast or multicast, `ipi_spec_dst` is the interface's own address. It is zero if the
 * datagram was queued before IP_PKTINFO was set, while `ipi_addr` always comes from the IP header.
 */
static void read_ipv4_source(gyre_datagram *datagram, const void *cmsg_data) {
    struct in_pktinfo source;
    memcpy(&source, cmsg_data, sizeof source);
    if (!source.ipi_spec_dst.s_addr && is_unicast(source.ipi_addr))
        source.ipi_spec_dst = source.ipi_addr;
    source.ipi_ifindex = 0; /* The reply may take another route. */
    datagram->source.ipv4 = source;
    datagram->source_family = AF_INET;
}

static void read_ipv6_source(gyre_datagram *datagram, const void *cmsg_data) {
    struct in6_pktinfo source;
    memcpy(&source, cmsg_data, sizeof source);
    if (IN6_IS_ADDR_V4MAPPED(&source.ipi6_addr) || IN6_IS_ADDR_MULTICAST(&source.ipi6_addr)) return;
    if (!IN6_IS_ADDR_LINKLOCAL(&source.ipi6_addr)) source.ipi6_ifindex = 0;
    datagram->source.ipv6 = source;
    datagram->source_family = AF_INET6;
}

size_t gyre__datagram_read_header(gyre_datagram *datagram, struct msghdr *header) {
    int segment_size = 0;
    datagram->peer_size = GYRE__MIN(header->msg_namelen, (socklen_t)sizeof datagram->peer);
    datagram->source_family = AF_UNSPEC;
    for (struct cmsghdr *cmsg = CMSG_FIRSTHDR(header); cmsg; cmsg = CMSG_NXTHDR(header, cmsg)) {
        if (cmsg->cmsg_level == IPPROTO_IP && cmsg->cmsg_type == IP_PKTINFO &&
            cmsg->cmsg_len == CMSG_LEN(sizeof(struct in_pktinfo)))
            read_ipv4_source(datagram, CMSG_DATA(cmsg));
        if (cmsg->cmsg_level == IPPROTO_IPV6 && cmsg->cmsg_type == IPV6_PKTINFO &&
            cmsg->cmsg_len == CMSG_LEN(sizeof(struct in6_pktinfo)))
            read_ipv6_source(datagram, CMSG_DATA(cmsg));
        if (cmsg->cmsg_level == IPPROTO_UDP && cmsg->cmsg_type == UDP_GRO &&
            cmsg->cmsg_len == CMSG_LEN(sizeof segment_size))
            memcpy(&segment_size, CMSG_DATA(cmsg), sizeof segment_size);
    }
    return segment_size > 0 ? (size_t)segment_size : SIZE_MAX;
}

static size_t get_source_size(const gyre_datagram *datagram) {
    if (datagram->source_family == AF_UNSPEC) return 0;
    return datagram->source_family == AF_INET ? sizeof datagram->source.ipv4
                                              : sizeof datagram->source.ipv6;
}

void gyre__datagram_write_header(gyre_datagram *datagram, struct msghdr *header) {
    header->msg_name = &datagram->peer;
    header->msg_namelen = datagram->peer_size;
    if (datagram->source_family == AF_INET)
        gyre__append_cmsg(header, IPPROTO_IP, IP_PKTINFO, &datagram->source.ipv4,
                          sizeof datagram->source.ipv4);
    if (datagram->source_family == AF_INET6)
        gyre__append_cmsg(header, IPPROTO_IPV6, IPV6_PKTINFO, &datagram->source.ipv6,
                          sizeof datagram->source.ipv6);
}

bool gyre__datagram_has_same_addresses(const gyre_datagram *datagram, const gyre_datagram *other) {
    return datagram->peer_size == other->peer_size &&
           datagram->source_family == other->source_family &&
           memcmp(&datagram->peer, &other->peer, datagram->peer_size) == 0 &&
           memcmp(&datagram->source, &other->source, get_source_size(datagram)) == 0;
}
