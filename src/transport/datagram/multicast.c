#include "transport/datagram/multicast.h"

#include "base/os.h"
#include "transport/datagram/datagram_channel.h"
#include "transport/socket/socket.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <string.h>
#include <sys/ioctl.h>

typedef union {
    struct sockaddr_storage storage;
    struct sockaddr_in ipv4;
    struct sockaddr_in6 ipv6;
} ip_address;

/* Parses an IP address without a port. The family is AF_UNSPEC if `text` is not one. */
static ip_address parse_ip_address(const char *text) {
    ip_address address = {.storage = {}};
    if (inet_pton(AF_INET, text, &address.ipv4.sin_addr) == 1)
        address.storage.ss_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &address.ipv6.sin6_addr) == 1)
        address.storage.ss_family = AF_INET6;
    return address;
}

static bool is_multicast(const ip_address *address) {
    if (address->storage.ss_family == AF_INET)
        return IN_MULTICAST(ntohl(address->ipv4.sin_addr.s_addr));
    return address->storage.ss_family == AF_INET6 &&
           IN6_IS_ADDR_MULTICAST(&address->ipv6.sin6_addr);
}

static bool is_equal_address(const struct sockaddr *candidate, const ip_address *address) {
    const void *name = candidate;
    if (!name || candidate->sa_family != address->storage.ss_family) return false;
    if (address->storage.ss_family == AF_INET)
        return ((const struct sockaddr_in *)name)->sin_addr.s_addr == address->ipv4.sin_addr.s_addr;
    return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)name)->sin6_addr,
                              &address->ipv6.sin6_addr);
}

/* This and the next three functions return the interface's index, or an error. `fd` is a socket,
 * which if_nametoindex would create for each call. */
static int find_interface_by_name(int fd, const char *name) {
    struct ifreq request = {};
    if (strlen(name) >= sizeof request.ifr_name) return -ENODEV;
    memcpy(request.ifr_name, name, strlen(name) + 1);
    return ioctl(fd, SIOCGIFINDEX, &request) ? -errno : request.ifr_ifindex;
}

/* Searches the first few IPv4 addresses, which takes a small part of the time of getifaddrs. */
static int find_interface_by_ipv4_address(int fd, const ip_address *address) {
    struct ifreq entries[32] = {};
    struct ifconf list = {.ifc_len = sizeof entries, .ifc_req = entries};
    if (ioctl(fd, SIOCGIFCONF, &list)) return -errno;
    for (size_t i = 0; i < (size_t)list.ifc_len / sizeof *entries; i++)
        if (is_equal_address(&entries[i].ifr_addr, address))
            return find_interface_by_name(fd, entries[i].ifr_name);
    return -ENODEV;
}

static int find_interface_by_address(int fd, const ip_address *address) {
    int result = address->storage.ss_family == AF_INET ? find_interface_by_ipv4_address(fd, address)
                                                       : -ENODEV;
    if (result >= 0) return result;
    struct ifaddrs *entries = nullptr;
    if (getifaddrs(&entries)) return -errno;
    const struct ifaddrs *entry = entries;
    while (entry && !is_equal_address(entry->ifa_addr, address)) entry = entry->ifa_next;
    result = entry ? find_interface_by_name(fd, entry->ifa_name) : -ENODEV;
    freeifaddrs(entries);
    return result;
}

static int find_interface(gyre_loop *loop, const char *function, int fd, const char *interface) {
    ip_address address = parse_ip_address(interface);
    int result = address.storage.ss_family == AF_UNSPEC ? find_interface_by_name(fd, interface)
                                                        : find_interface_by_address(fd, &address);
    if (result == -ENODEV)
        gyre_loop_log_limited(loop, GYRE_LOG_ERROR,
                              "%s: no network interface has the name or address \"%.120s\"",
                              function, interface);
    return result;
}

int gyre__multicast_set_interface(gyre_loop *loop, const char *function, int fd, int family,
                                  const char *interface) {
    int index = find_interface(loop, function, fd, interface);
    if (index < 0) return index;
    /* An IPv4 address also becomes the source address. */
    struct ip_mreqn request = {.imr_ifindex = index};
    inet_pton(AF_INET, interface, &request.imr_address);
    if (gyre__os->setsockopt(fd, IPPROTO_IP, IP_MULTICAST_IF, &request, sizeof request))
        return -errno;
    return family == AF_INET6 ? gyre__socket_set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_IF, index)
                              : 0;
}

/* Fills in the addresses of `request`. */
static void parse_membership(gyre__validator *validator, int fd, const char *group,
                             const char *source, struct group_source_req *request) {
    gyre__validate_not_null(validator, "group", group);
    if (!group) return;
    ip_address group_address = parse_ip_address(group);
    request->gsr_group = group_address.storage;
    if (!is_multicast(&group_address))
        gyre__validator_fail(
            validator, "group is \"%.120s\"; expected a multicast address without a port", group);
    if (request->gsr_group.ss_family == AF_INET6 &&
        gyre__socket_get_option(fd, SOL_SOCKET, SO_DOMAIN) != AF_INET6)
        gyre__validator_fail(
            validator, "group is \"%.120s\"; expected an IPv4 group for an IPv4 socket", group);
    if (!source) return;
    ip_address source_address = parse_ip_address(source);
    request->gsr_source = source_address.storage;
    if (request->gsr_source.ss_family != request->gsr_group.ss_family ||
        is_multicast(&source_address))
        gyre__validator_fail(
            validator, "source is \"%.120s\"; expected a unicast address of the family of group",
            source);
}

static int get_level(const struct group_source_req *request) {
    return request->gsr_group.ss_family == AF_INET ? IPPROTO_IP : IPPROTO_IPV6;
}

/* Uses the options of RFC 3678, which are the same for both families. */
static int set_membership(int fd, const struct group_source_req *request, bool is_member) {
    int level = get_level(request);
    struct group_req any_source_request = {.gr_interface = request->gsr_interface,
                                           .gr_group = request->gsr_group};
    int result =
        request->gsr_source.ss_family == AF_UNSPEC
            ? gyre__os->setsockopt(fd, level, is_member ? MCAST_JOIN_GROUP : MCAST_LEAVE_GROUP,
                                   &any_source_request, sizeof any_source_request)
            : gyre__os->setsockopt(fd, level,
                                   is_member ? MCAST_JOIN_SOURCE_GROUP : MCAST_LEAVE_SOURCE_GROUP,
                                   request, sizeof *request);
    return result ? -errno : 0;
}

/* Makes an existing membership accept every source. */
static int clear_source_filter(int fd, const struct group_source_req *request) {
    struct group_filter filter = {.gf_interface = request->gsr_interface,
                                  .gf_group = request->gsr_group,
                                  .gf_fmode = MCAST_EXCLUDE};
    return gyre__os->setsockopt(fd, get_level(request), MCAST_MSFILTER, &filter, sizeof filter)
               ? -errno
               : 0;
}

static int join_group(int fd, const struct group_source_req *request) {
    int error = set_membership(fd, request, true);
    /* A socket from a handover is already a member. The kernel reports a repeated source as
     * EADDRNOTAVAIL. */
    bool has_source = request->gsr_source.ss_family != AF_UNSPEC;
    if (error == -EADDRINUSE && !has_source) error = clear_source_filter(fd, request);
    if (error && !(error == -EADDRNOTAVAIL && has_source)) return error;
    /* By default a socket also receives the groups that other sockets have joined. The IPv6 option
     * fails on an IPv4 socket, and before Linux 4.20. */
    gyre__socket_set_option(fd, IPPROTO_IPV6, IPV6_MULTICAST_ALL, 0);
    return gyre__socket_set_option(fd, IPPROTO_IP, IP_MULTICAST_ALL, 0);
}

/* Returns the socket, or an error. */
static int prepare_request(gyre_channel *channel, const char *function, const char *group,
                           const char *interface, const char *source,
                           struct group_source_req *request) {
    int fd = gyre__udp_get_fd(channel, function);
    if (fd < 0) return fd;
    gyre_loop *loop = gyre__channel_get_loop(channel);
    gyre__validator validator = {.function = function};
    parse_membership(&validator, fd, group, source, request);
    int error = gyre__validator_report(&validator, loop);
    int index = error || !interface ? error : find_interface(loop, function, fd, interface);
    if (index < 0) return index;
    request->gsr_interface = (uint32_t)index;
    return fd;
}

int gyre_udp_join_group(gyre_channel *channel, const char *group, const char *interface,
                        const char *source) {
    struct group_source_req request = {};
    int fd = prepare_request(channel, __func__, group, interface, source, &request);
    return fd < 0 ? fd : join_group(fd, &request);
}

int gyre_udp_leave_group(gyre_channel *channel, const char *group, const char *interface,
                         const char *source) {
    struct group_source_req request = {};
    int fd = prepare_request(channel, __func__, group, interface, source, &request);
    return fd < 0 ? fd : set_membership(fd, &request, false);
}
