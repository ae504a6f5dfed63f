/* Raw sockets that act as the server for a client or resolver under test. */
#pragma once

#include "support/peer_socket.h"
#include <unistd.h>

/* Returns a non-blocking socket bound to `address`, or an error. Stores the bound port in
 * `address`. */
static inline int bind_plain_socket(gyre_address *address, int type) {
    socklen_t size = 0;
    struct sockaddr_storage bound;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    int fd = gyre__os->socket(name->sa_family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (gyre__os->bind(fd, name, size)) {
        int error = -errno;
        gyre__os->close(fd);
        return error;
    }
    size = sizeof bound;
    assert_ok(gyre__os->getsockname(fd, (struct sockaddr *)&bound, &size));
    assert_ok(gyre_address_from_sockaddr(address, (struct sockaddr *)&bound, size));
    return fd;
}

typedef struct {
    int fd;
    gyre_address address;
    char text[GYRE_ADDRESS_TEXT_SIZE];
} plain_socket;

static inline plain_socket open_plain_socket(const char *address, int type) {
    plain_socket result;
    assert_ok(gyre_address_parse(&result.address, address, nullptr));
    result.fd = bind_plain_socket(&result.address, type);
    assert_true(result.fd >= 0);
    gyre_address_format(&result.address, result.text);
    return result;
}

/* Runs the loop until the future completes, and returns its status. */
static inline int run_until_complete(loop_fixture *fixture, gyre_future *future) {
    run_until(fixture, gyre_future_status(future) != GYRE_EPENDING);
    return gyre_future_status(future);
}
