#include "transport/datagram/udp_options.h"

#include "transport/datagram/multicast.h"
#include "transport/socket/socket.h"
#include <netinet/udp.h>

enum { MAX_TTL = 255 };

void gyre__udp_validate_ip_options(gyre__validator *validator, const gyre_udp_options *options) {
    gyre__resolve_option(validator, "ttl", options->ttl, 0, 1, MAX_TTL);
    if (options->multicast_ttl && options->multicast_ttl != GYRE_OFF)
        gyre__validate_range(validator, "multicast_ttl", options->multicast_ttl, 1, MAX_TTL,
                             ", 0 for the default, or GYRE_OFF");
}

/* Returns the name of an option that is set and requires an IP socket, or null. */
static const char *find_ip_option(const gyre_udp_options *options) {
    if (options->broadcast) return "broadcast";
    if (options->report_icmp_errors) return "report_icmp_errors";
    if (options->ttl) return "ttl";
    if (options->multicast_ttl) return "multicast_ttl";
    if (options->disable_multicast_loopback) return "disable_multicast_loopback";
    return options->multicast_interface ? "multicast_interface" : nullptr;
}

/* An IPv6 socket also carries IPv4, to which only the IPv4 options apply. */
static int set_options_for_family(int fd, int family, const gyre_udp_options *options) {
    const struct {
        bool is_set;
        int ipv4_name, ipv6_name, value;
    } settings[] = {
        {options->report_icmp_errors, IP_RECVERR, IPV6_RECVERR, 1},
        {options->ttl != 0, IP_TTL, IPV6_UNICAST_HOPS, options->ttl},
        {options->multicast_ttl != 0, IP_MULTICAST_TTL, IPV6_MULTICAST_HOPS,
         options->multicast_ttl == GYRE_OFF ? 0 : options->multicast_ttl},
        {options->disable_multicast_loopback, IP_MULTICAST_LOOP, IPV6_MULTICAST_LOOP, 0},
    };
    int error = options->broadcast ? gyre__socket_set_option(fd, SOL_SOCKET, SO_BROADCAST, 1) : 0;
    for (size_t i = 0; i < sizeof settings / sizeof *settings && !error; i++) {
        if (!settings[i].is_set) continue;
        error = gyre__socket_set_option(fd, IPPROTO_IP, settings[i].ipv4_name, settings[i].value);
        if (!error && family == AF_INET6)
            error =
                gyre__socket_set_option(fd, IPPROTO_IPV6, settings[i].ipv6_name, settings[i].value);
    }
    return error;
}

bool gyre__udp_detect_error_queue(gyre__datagram_socket *socket) {
    if (socket->is_ip && !socket->has_error_queue)
        socket->has_error_queue =
            gyre__socket_get_option(socket->fd, IPPROTO_IP, IP_RECVERR) > 0 ||
            gyre__socket_get_option(socket->fd, IPPROTO_IPV6, IPV6_RECVERR) > 0;
    return socket->has_error_queue;
}

int gyre__udp_set_ip_options(gyre__datagram_socket *socket, const gyre_udp_options *options,
                             const char *function) {
    int fd = socket->fd, family = gyre__socket_get_option(fd, SOL_SOCKET, SO_DOMAIN);
    gyre__validator validator = {.function = function};
    socket->is_ip = family == AF_INET || family == AF_INET6;
    if (!socket->is_ip) {
        const char *option_name = find_ip_option(options);
        if (option_name)
            gyre__validator_fail(&validator, "%s is set; expected it only for an IP socket",
                                 option_name);
        return gyre__validator_report(&validator, options->loop);
    }
    int error = set_options_for_family(fd, family, options);
    if (!error && options->multicast_interface)
        error = gyre__multicast_set_interface(options->loop, function, fd, family,
                                              options->multicast_interface);
    gyre__udp_detect_error_queue(socket);
    return error;
}

void gyre__udp_set_up_offload(gyre__datagram_socket *socket, bool is_enabled, bool is_shared) {
    int fd = socket->fd;
    socket->has_gro =
        (is_enabled && !is_shared && gyre__socket_set_option(fd, IPPROTO_UDP, UDP_GRO, 1) == 0) ||
        gyre__socket_get_option(fd, IPPROTO_UDP, UDP_GRO) > 0;
    /* A kernel without UDP_SEGMENT would ignore the control message, and send one large datagram. A
     * positive value means that the user has the kernel split each write. */
    if (is_enabled && gyre__socket_get_option(fd, IPPROTO_UDP, UDP_SEGMENT) == 0)
        socket->max_segment_size = GYRE__UDP_MAX_PAYLOAD_SIZE / 2;
}
