#include "support/socket_pair.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

void pair_open(socket_pair *pair) {
    int ends[2];
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends));
    *pair = (socket_pair){.local_fd = ends[0], .peer = ends[1]};
}

void pair_watch(socket_pair *pair, gyre_loop *loop, unsigned interest, gyre_watcher_fn fn) {
    pair_open(pair);
    assert_ok(gyre_watcher_new(loop, pair->local_fd, interest, fn, pair, &pair->watcher));
}

void pair_record_event(void *pair, int status, unsigned events) {
    spy_watcher(&((socket_pair *)pair)->seen, status, events);
}

void pair_read(void *pair, int status, unsigned events) {
    socket_pair *self = pair;
    char bytes[256];
    ssize_t count = status ? 0 : read(self->local_fd, bytes, sizeof bytes);
    if (count > 0) self->bytes_read += count;
    pair_record_event(pair, status, events);
}

void pair_send(const socket_pair *pair) {
    assert_int_equal(write(pair->peer, "x", 1), 1);
}

void pair_unwatch(socket_pair *pair) {
    assert_ok(gyre_watcher_free(pair->watcher));
    pair->watcher = nullptr;
}

void pair_close(socket_pair *pair) {
    pair_unwatch(pair);
    if (pair->local_fd >= 0) close(pair->local_fd);
    if (pair->peer >= 0) close(pair->peer);
    pair->local_fd = pair->peer = -1;
}

bool is_readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}
