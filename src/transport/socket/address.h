/* The wildcard and loopback addresses. `family` is AF_INET or AF_INET6. */
#pragma once

#include <gyre/address.h>
#include <netinet/in.h>

static inline gyre_address gyre__address_make_ipv4(in_addr_t host_order_ip, uint16_t port) {
    struct sockaddr_in name = {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(host_order_ip)}};
    gyre_address address = {};
    gyre_address_from_sockaddr(&address, (struct sockaddr *)&name, sizeof name);
    return address;
}

static inline gyre_address gyre__address_make_ipv6(struct in6_addr ip, uint16_t port) {
    struct sockaddr_in6 name = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = ip};
    gyre_address address = {};
    gyre_address_from_sockaddr(&address, (struct sockaddr *)&name, sizeof name);
    return address;
}

static inline gyre_address gyre__address_make_wildcard(int family, uint16_t port) {
    return family == AF_INET ? gyre__address_make_ipv4(INADDR_ANY, port)
                             : gyre__address_make_ipv6(in6addr_any, port);
}

static inline gyre_address gyre__address_make_loopback(int family, uint16_t port) {
    return family == AF_INET ? gyre__address_make_ipv4(INADDR_LOOPBACK, port)
                             : gyre__address_make_ipv6(in6addr_loopback, port);
}

/* Whether `address` is 0.0.0.0 or [::], with any port. */
static inline bool gyre__address_is_wildcard(const gyre_address *address) {
    gyre_address_kind kind = gyre_address_get_kind(address);
    const void *name = gyre_address_sockaddr(address, &(socklen_t){});
    if (kind == GYRE_ADDRESS_IPV4)
        return ((const struct sockaddr_in *)name)->sin_addr.s_addr == htonl(INADDR_ANY);
    return kind == GYRE_ADDRESS_IPV6 &&
           IN6_IS_ADDR_UNSPECIFIED(&((const struct sockaddr_in6 *)name)->sin6_addr);
}
