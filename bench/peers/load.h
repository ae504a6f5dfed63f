/* What the load generators share. Each takes a loopback port and a duration in milliseconds as its
 * first arguments, and prints one number. They busy-poll, so that the server's CPU time does not
 * include waking them. */
#ifndef BENCH_LOAD_H
#define BENCH_LOAD_H

#include "listen.h"

#include <sys/epoll.h>

static constexpr int MAX_EVENT_COUNT = 1024;
static constexpr int MAX_CONNECTION_COUNT = 1'000'000;

static inline double parse_duration_ns(const char *milliseconds) {
    return parse_positive("MILLISECONDS", milliseconds, 3600000) * 1e6;
}

/* Returns a connected socket, registered with `epoll_fd` for EPOLLIN with `data`. */
static inline int connect_and_register(const struct sockaddr_in *address, int epoll_fd,
                                       void *data) {
    int fd = check_errno(socket(AF_INET, SOCK_STREAM, 0), "socket");
    check_errno(connect(fd, (const struct sockaddr *)address, sizeof *address), "connect");
    enable_option(fd, IPPROTO_TCP, TCP_NODELAY);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = data};
    check_errno(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
    return fd;
}

static inline void send_all(int fd, const void *bytes, size_t size) {
    require_true(send(fd, bytes, size, MSG_NOSIGNAL) == (ssize_t)size, "send failed, or was short");
}

/* Busy-polls for a message of `size` bytes. On loopback, a short message arrives in one read. */
static inline void receive_all(int fd, void *bytes, size_t size) {
    double deadline = read_wall_ns() + 10e9;
    ssize_t received_bytes;
    while ((received_bytes = recv(fd, bytes, size, MSG_DONTWAIT)) < 0 && errno == EAGAIN)
        require_true(read_wall_ns() < deadline, "the server sent no response within 10 s");
    require_true(received_bytes == (ssize_t)size,
                 "recv failed, or the response has the wrong size");
}

#endif
