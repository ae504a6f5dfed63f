/* The loopback address and listening socket that the C servers and the load generators share. */
#ifndef BENCH_LISTEN_H
#define BENCH_LISTEN_H

#include "peer.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

static inline struct sockaddr_in parse_loopback_address(const char *port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port =
                                    htons((uint16_t)parse_positive("PORT", port, UINT16_MAX)),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

static inline void enable_option(int fd, int level, int option) {
    const int enabled = 1;
    check_errno(setsockopt(fd, level, option, &enabled, sizeof enabled), "setsockopt");
}

/* Accepted sockets inherit TCP_NODELAY from the listener. */
static inline int create_listener(const char *port, int flags) {
    struct sockaddr_in address = parse_loopback_address(port);
    int fd = check_errno(socket(AF_INET, SOCK_STREAM | flags, 0), "socket");
    enable_option(fd, SOL_SOCKET, SO_REUSEADDR);
    enable_option(fd, IPPROTO_TCP, TCP_NODELAY);
    check_errno(bind(fd, (struct sockaddr *)&address, sizeof address), "bind");
    check_errno(listen(fd, 4096), "listen");
    return fd;
}

#endif
