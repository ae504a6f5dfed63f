#include "testing/sim/net/syscalls.h"

#include "testing/sim/net/fd_table.h"
#include "testing/sim/net/ports.h"
#include "testing/sim/net/stream.h"
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MIN_BUFFER_SIZE = 2 << 10, DEFAULT_BUFFER_SIZE = 128 << 10, FILE_CHUNK_SIZE = 64 << 10 };
static constexpr int64_t DEFAULT_KEEPALIVE_IDLE_TIME = GYRE_HOURS(2);
#define REAL_OS (gyre__sim.hooks->real)

/* Converts a negated error to the C library's convention: -1, with errno set. */
static ssize_t to_libc_size(ssize_t result) {
    if (result >= 0) return result;
    errno = (int)-result;
    return -1;
}

static int to_libc_status(int result) {
    return (int)to_libc_size(result);
}

static size_t draw_buffer_size() {
    return gyre__sim_is_fault_enabled(GYRE_SIM_SHORT_IO)
               ? (size_t)gyre__sim_draw_log_uniform(MIN_BUFFER_SIZE, DEFAULT_BUFFER_SIZE)
               : DEFAULT_BUFFER_SIZE;
}

static int sim_socket(int family, int type, int) {
    int flags = type & (SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (type != (SOCK_STREAM | flags))
        gyre_sim_fail(
            "socket: type is %d; expected SOCK_STREAM, because UDP and handovers are not simulated",
            type & ~flags);
    int fd = gyre__sim_fd_open(family, flags);
    if (fd < 0) return to_libc_status(fd);
    gyre__sim_socket_options options = {.family = family,
                                        .keepalive_idle_time = DEFAULT_KEEPALIVE_IDLE_TIME};
    options.send_buffer_size = draw_buffer_size();
    options.receive_buffer_size = draw_buffer_size();
    gyre__sim_socket *socket = gyre__sim_socket_new(&options);
    struct sockaddr_storage unnamed = {.ss_family = (sa_family_t)family};
    gyre_address_from_sockaddr(&socket->local_address, (struct sockaddr *)&unnamed,
                               family == AF_UNIX ? sizeof(sa_family_t) : sizeof unnamed);
    gyre__sim_fd_attach(fd, socket);
    return fd;
}

static int call_with_address(int (*operation)(gyre__sim_socket *, const gyre_address *),
                             gyre__sim_socket *socket, const struct sockaddr *name,
                             socklen_t size) {
    gyre_address address;
    int error = gyre_address_from_sockaddr(&address, name, size);
    if (!error && name->sa_family != socket->options.family) error = -EAFNOSUPPORT;
    return to_libc_status(error ? error : operation(socket, &address));
}

static int sim_bind(int fd, const struct sockaddr *name, socklen_t size) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    return socket ? call_with_address(gyre__sim_bind, socket, name, size)
                  : REAL_OS->bind(fd, name, size);
}

static int sim_connect(int fd, const struct sockaddr *name, socklen_t size) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    return socket ? call_with_address(gyre__sim_connect, socket, name, size)
                  : REAL_OS->connect(fd, name, size);
}

static int sim_listen(int fd, int backlog) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    return socket ? to_libc_status(gyre__sim_listen(socket, backlog))
                  : REAL_OS->listen(fd, backlog);
}

static int copy_address(const gyre_address *address, void *name, socklen_t *size) {
    socklen_t capacity = *size;
    const struct sockaddr *source = gyre_address_sockaddr(address, size);
    if (!source) return to_libc_status(-ENOTCONN);
    memcpy(name, source, GYRE__MIN(capacity, *size));
    return 0;
}

/* Copies the options that gyre can set from the listener's real socket to the accepted one, so that
 * the program's own getsockopt calls see them. */
static void inherit_options(int listener_fd, int accepted_fd) {
    static const struct {
        int level, name, divisor; /* getsockopt reports twice the buffer size that was set */
    } inherited_options[] = {{IPPROTO_TCP, TCP_NODELAY, 1},
                             {IPPROTO_TCP, TCP_KEEPIDLE, 1},
                             {SOL_SOCKET, SO_KEEPALIVE, 1},
                             {SOL_SOCKET, SO_SNDBUF, 2},
                             {SOL_SOCKET, SO_RCVBUF, 2}};
    for (size_t i = 0; i < sizeof inherited_options / sizeof *inherited_options; i++) {
        int value = 0, level = inherited_options[i].level, name = inherited_options[i].name;
        if (REAL_OS->getsockopt(listener_fd, level, name, &value, &(socklen_t){sizeof value}))
            continue;
        value /= inherited_options[i].divisor;
        REAL_OS->setsockopt(accepted_fd, level, name, &value, sizeof value);
    }
}

static int sim_accept4(int fd, struct sockaddr *name, socklen_t *size, int flags) {
    gyre__sim_socket *listener = gyre__sim_find_socket(fd);
    if (!listener) return REAL_OS->accept4(fd, name, size, flags);
    if (listener->state != GYRE__SIM_SOCKET_LISTENING) return to_libc_status(-EINVAL);
    if (gyre__list_is_empty(&listener->backlog)) return to_libc_status(-EAGAIN);
    int accepted_fd = gyre__sim_fd_open(listener->options.family, flags);
    if (accepted_fd < 0) return to_libc_status(accepted_fd);
    gyre__sim_socket *socket = gyre__sim_accept(listener);
    gyre__sim_fd_attach(accepted_fd, socket);
    if (!gyre__sim_is_unix(socket)) inherit_options(fd, accepted_fd);
    if (name) copy_address(&socket->remote_address, name, size);
    return accepted_fd;
}

static int sim_getsockname(int fd, struct sockaddr *name, socklen_t *size) {
    const gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    return socket ? copy_address(&socket->local_address, name, size)
                  : REAL_OS->getsockname(fd, name, size);
}

static int sim_getpeername(int fd, struct sockaddr *name, socklen_t *size) {
    const gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    if (!socket) return REAL_OS->getpeername(fd, name, size);
    if (!gyre__sim_is_unix(socket) && gyre__sim_stream_is_terminated(socket))
        return to_libc_status(-ENOTCONN);
    return copy_address(&socket->remote_address, name, size);
}

static int sim_getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
    gyre__sim_socket *socket = level == SOL_SOCKET ? gyre__sim_find_socket(fd) : nullptr;
    if (socket && name == SO_PEERNAME) return copy_address(&socket->remote_address, value, size);
    if (REAL_OS->getsockopt(fd, level, name, value, size)) return -1;
    if (socket && name == SO_ERROR) *(int *)value = -gyre__sim_socket_take_error(socket);
    if (socket && name == SO_DOMAIN) *(int *)value = socket->options.family;
    if (socket && name == SO_ACCEPTCONN)
        *(int *)value = socket->state == GYRE__SIM_SOCKET_LISTENING;
    return 0;
}

static void apply_option(gyre__sim_socket *socket, int name, const void *value) {
    gyre__sim_socket_options *options = &socket->options;
    const struct linger *linger = value;
    int int_value = *(const int *)value;
    /* The kernel doubles a buffer's size; see socket(7). */
    size_t buffer_size = (size_t)GYRE__MAX(2 * (int64_t)int_value, MIN_BUFFER_SIZE);
    if (name == SO_SNDBUF) options->send_buffer_size = buffer_size;
    if (name == SO_SNDBUF) options->has_fixed_send_buffer = true;
    if (name == SO_RCVBUF) options->receive_buffer_size = buffer_size;
    if (name == SO_LINGER) options->resets_on_close = linger->l_onoff && !linger->l_linger;
    if (name == SO_KEEPALIVE) options->has_keepalive = int_value;
    if (name == SO_REUSEPORT) socket->reuses_port = int_value;
}

static int sim_setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    if (socket && level == IPPROTO_IPV6) return 0;
    if (REAL_OS->setsockopt(fd, level, name, value, size)) return -1;
    if (socket && level == SOL_SOCKET && size >= sizeof(int)) apply_option(socket, name, value);
    if (socket && level == IPPROTO_TCP && name == TCP_KEEPIDLE)
        socket->options.keepalive_idle_time = *(const int *)value * GYRE_SECONDS(1);
    return 0;
}

static ssize_t sim_recv(int fd, void *bytes, size_t size, int flags) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    return socket ? to_libc_size(gyre__sim_stream_receive(socket, bytes, size, flags & MSG_PEEK))
                  : REAL_OS->recv(fd, bytes, size, flags);
}

static ssize_t sim_sendmsg(int fd, const struct msghdr *message, int flags) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    return socket
               ? to_libc_size(gyre__sim_stream_send(socket, message->msg_iov, message->msg_iovlen))
               : REAL_OS->sendmsg(fd, message, flags);
}

static ssize_t sim_sendfile(int fd, int file_fd, off_t *offset, size_t size) {
    static char chunk[FILE_CHUNK_SIZE];
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    if (!socket) return REAL_OS->sendfile(fd, file_fd, offset, size);
    ssize_t byte_count = pread(file_fd, chunk, GYRE__MIN(size, sizeof chunk), *offset);
    if (byte_count <= 0) return byte_count;
    byte_count = gyre__sim_stream_send(socket, &(struct iovec){chunk, (size_t)byte_count}, 1);
    if (byte_count > 0) *offset += byte_count;
    return to_libc_size(byte_count);
}

static int sim_shutdown(int fd, int how) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    if (!socket) return REAL_OS->shutdown(fd, how);
    if (how == SHUT_RD && socket->state == GYRE__SIM_SOCKET_LISTENING) {
        gyre__sim_stop_listening(socket);
        return 0;
    }
    return to_libc_status(how == SHUT_WR ? gyre__sim_stream_shutdown_output(socket) : -EOPNOTSUPP);
}

static int sim_close(int fd) {
    if (gyre__sim_find_socket(fd)) gyre__sim_fd_detach(fd);
    return REAL_OS->close(fd);
}

static int sim_duplicate_fd(int fd) {
    int new_fd =
        gyre__sim_should_inject_emfile() ? to_libc_status(-EMFILE) : REAL_OS->duplicate_fd(fd);
    if (new_fd >= 0 && gyre__sim_find_socket(fd))
        gyre__sim_fd_export(new_fd, gyre__sim_find_socket(fd));
    return new_fd;
}

static size_t sim_get_queued_bytes(int fd, unsigned long request) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    if (!socket) return REAL_OS->get_queued_bytes(fd, request);
    if (request == SIOCOUTQNSD) return gyre__sim_stream_count_untransmitted(socket);
    return request == SIOCINQ ? socket->receive_queue.size
                              : gyre__sim_stream_get_send_queue_size(socket);
}

unsigned gyre__sim_poll(int fd) {
    gyre__sim_socket *socket = gyre__sim_find_socket(fd);
    if (!socket) {
        struct pollfd request = {.fd = fd, .events = POLLIN | POLLOUT};
        return poll(&request, 1, 0) > 0 ? (unsigned)request.revents : 0;
    }
    if (socket->state != GYRE__SIM_SOCKET_LISTENING) return gyre__sim_stream_poll(socket);
    return gyre__list_is_empty(&socket->backlog) && !socket->is_input_shut_down ? 0 : POLLIN;
}

void gyre__sim_install_syscalls(gyre__os_table *system) {
    system->socket = sim_socket;
    system->bind = sim_bind;
    system->listen = sim_listen;
    system->accept4 = sim_accept4;
    system->connect = sim_connect;
    system->getsockname = sim_getsockname;
    system->getpeername = sim_getpeername;
    system->getsockopt = sim_getsockopt;
    system->setsockopt = sim_setsockopt;
    system->recv = sim_recv;
    system->sendmsg = sim_sendmsg;
    system->sendfile = sim_sendfile;
    system->shutdown = sim_shutdown;
    system->close = sim_close;
    system->duplicate_fd = sim_duplicate_fd;
    system->get_queued_bytes = sim_get_queued_bytes;
}
