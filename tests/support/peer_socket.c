#include "support/peer_socket.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { CHUNK_SIZE = 32 << 10, IDLE_TURNS = 4, MAX_TURNS = 1000 };

void run_until_idle(loop_fixture *fixture) {
    for (int turns = 0, idle_count = 0; idle_count < IDLE_TURNS; turns++) {
        assert_true(turns < MAX_TURNS);
        if (gyre_loop_run_once(fixture->loop, 0)) return;
        idle_count =
            gyre_loop_next_deadline(fixture->loop) > fixture->clock.now ? idle_count + 1 : 0;
    }
}

void assert_sleeps(loop_fixture *fixture) {
    int turns = 0;
    for (int64_t end = gyre_now() + GYRE_MS(20); gyre_now() < end; turns++)
        assert_ok(gyre_loop_run_once(fixture->loop, GYRE_MS(10)));
    assert_in_range(turns, 0, 10);
}

static uint8_t get_pattern_byte(uint64_t position) {
    return (uint8_t)(position * UINT64_C(0x9e3779b97f4a7c15) >> 56 ^ position >> 8);
}

void fill_pattern(uint8_t *bytes, uint64_t position, size_t size) {
    for (size_t i = 0; i < size; i++) bytes[i] = get_pattern_byte(position + i);
}

bool matches_pattern(const uint8_t *bytes, uint64_t position, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != get_pattern_byte(position + i)) return false;
    return true;
}

int create_pattern_file(size_t size) {
    int fd = memfd_create("pattern", MFD_CLOEXEC);
    uint8_t *bytes = malloc(size);
    if (!bytes) abort();
    fill_pattern(bytes, 0, size);
    if (write(fd, bytes, size) != (ssize_t)size) abort();
    free(bytes);
    return fd;
}

int peer_connect(peer_socket *peer, const gyre_address *address) {
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    *peer = (peer_socket){.fd = gyre__os->socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
    int error = gyre__os->connect(peer->fd, name, size) ? errno : 0;
    /* A simulated socket never blocks, but without faults it knows the outcome at once. */
    if (error == EINPROGRESS)
        gyre__os->getsockopt(peer->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (!error) return fcntl(peer->fd, F_SETFL, O_NONBLOCK);
    peer_close(peer);
    return -error;
}

const char *create_unix_address() {
    static char text[64];
    static int count;
    (void)snprintf(text, sizeof text, "unix:@gyre-test-%d-%d", (int)getpid(), count++);
    return text;
}

int peer_create_pair(peer_socket *peer, bool tcp) {
    gyre_address address;
    struct sockaddr_storage bound;
    socklen_t size = 0;
    assert_ok(gyre_address_parse(&address, tcp ? "127.0.0.1:0" : create_unix_address(), nullptr));
    const struct sockaddr *name = gyre_address_sockaddr(&address, &size);
    int listener = gyre__os->socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_ok(gyre__os->bind(listener, name, size));
    assert_ok(gyre__os->listen(listener, 1));
    size = sizeof bound;
    assert_ok(gyre__os->getsockname(listener, (struct sockaddr *)&bound, &size));
    assert_ok(gyre_address_from_sockaddr(&address, (struct sockaddr *)&bound, size));
    assert_ok(peer_connect(peer, &address));
    int local_fd = gyre__os->accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    gyre__os->close(listener);
    return local_fd;
}

bool peer_is_readable(const peer_socket *peer) {
    return gyre__os->recv(peer->fd, (char[1]){}, 1, MSG_PEEK) >= 0 || errno != EAGAIN;
}

ssize_t peer_send_bytes(const peer_socket *peer, const void *bytes, size_t size) {
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size}, .msg_iovlen = 1};
    return gyre__os->sendmsg(peer->fd, &message, MSG_NOSIGNAL);
}

static size_t get_chunk_size(uint64_t position, uint64_t total) {
    return total - position < CHUNK_SIZE ? (size_t)(total - position) : CHUNK_SIZE;
}

bool peer_send_pattern(peer_socket *peer, uint64_t total) {
    static uint8_t bytes[CHUNK_SIZE];
    while (peer->sent < total) {
        size_t size = get_chunk_size(peer->sent, total);
        fill_pattern(bytes, peer->sent, size);
        ssize_t count = peer_send_bytes(peer, bytes, size);
        if (count < 0) return false;
        peer->sent += (size_t)count;
    }
    return true;
}

bool peer_receive_pattern(peer_socket *peer, uint64_t total) {
    static uint8_t bytes[CHUNK_SIZE];
    while (peer->received < total && !peer->end) {
        ssize_t count = gyre__os->recv(peer->fd, bytes, get_chunk_size(peer->received, total), 0);
        if (count < 0 && errno == EAGAIN) break;
        if (count <= 0) peer->end = count ? -errno : PEER_EOF;
        if (count <= 0) break;
        assert_true(matches_pattern(bytes, peer->received, (size_t)count));
        peer->received += (size_t)count;
    }
    return peer->received >= total;
}

int peer_read_to_eof(peer_socket *peer) {
    peer_receive_pattern(peer, UINT64_MAX);
    return peer->end;
}

void peer_send_text(const peer_socket *peer, const char *text) {
    assert_int_equal(peer_send_bytes(peer, text, strlen(text)), strlen(text));
}

void peer_expect_text(loop_fixture *fixture, const peer_socket *peer, const char *text) {
    char received[256] = "";
    run_until(fixture, gyre__os->recv(peer->fd, received, sizeof received - 1, MSG_PEEK) >=
                           (ssize_t)strlen(text));
    assert_string_equal(received, text);
    assert_int_equal(gyre__os->recv(peer->fd, received, strlen(text), 0), strlen(text));
}

void peer_shutdown_output(const peer_socket *peer) {
    assert_ok(gyre__os->shutdown(peer->fd, SHUT_WR));
}

void peer_close(peer_socket *peer) {
    if (peer->fd >= 0) gyre__os->close(peer->fd);
    peer->fd = -1;
}

void peer_reset(peer_socket *peer) {
    struct linger reset_on_close = {.l_onoff = 1};
    assert_ok(gyre__os->setsockopt(peer->fd, SOL_SOCKET, SO_LINGER, &reset_on_close,
                                   sizeof reset_on_close));
    peer_close(peer);
}
