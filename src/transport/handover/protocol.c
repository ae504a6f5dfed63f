#include "transport/handover/protocol.h"

#include "base/os.h"
#include "transport/socket/socket.h"
#include <gyre/clock.h>
#include <sys/time.h>
#include <unistd.h>

#define PROTOCOL_MAGIC "gyre handover 1"
enum { HANDOVER_READY = 'R', HANDOVER_ABORTED = 'S' };

/* A listener set as a msghdr. `header` points into this struct, which therefore must not move. */
typedef struct {
    struct msghdr header;
    char magic[sizeof PROTOCOL_MAGIC];
    struct iovec iov[2];
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof((gyre__listener_set *)0)->fds)];
} fd_message;

static void init_fd_message(fd_message *self, const gyre__listener_set *listeners, size_t count) {
    *self = (fd_message){.header = {.msg_iov = self->iov,
                                    .msg_iovlen = 2,
                                    .msg_control = self->control,
                                    .msg_controllen = sizeof self->control},
                         .magic = PROTOCOL_MAGIC,
                         .iov = {{self->magic, sizeof self->magic},
                                 {(void *)listeners->names, count * sizeof *listeners->names}}};
}

void gyre__listener_set_close(gyre__listener_set *listeners) {
    for (size_t i = 0; i < listeners->count; i++)
        if (listeners->fds[i] >= 0) close(listeners->fds[i]);
    listeners->count = 0;
}

/* The receiver overwrites the field's last byte with a terminator. */
static constexpr size_t FILE_ID_OFFSET = GYRE_ADDRESS_TEXT_SIZE - 1 - sizeof(gyre__file_id);

void gyre__listener_name_set_file_id(char name[GYRE_ADDRESS_TEXT_SIZE], gyre__file_id id) {
    if (strlen(name) < FILE_ID_OFFSET) memcpy(name + FILE_ID_OFFSET, &id, sizeof id);
}

gyre__inherited_socket gyre__listener_set_take(gyre__listener_set *listeners, size_t index) {
    gyre__inherited_socket socket = {.fd = listeners->fds[index]};
    const char *name = listeners->names[index];
    if (strlen(name) < FILE_ID_OFFSET)
        memcpy(&socket.file_id, name + FILE_ID_OFFSET, sizeof socket.file_id);
    listeners->fds[index] = -1;
    return socket;
}

pid_t gyre__handover_get_peer_pid(int connection_fd) {
    struct ucred peer = {};
    getsockopt(connection_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

static int check_peer_credentials(int connection_fd) {
    struct ucred peer;
    if (getsockopt(connection_fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
        return -errno;
    return peer.uid == geteuid() || peer.uid == 0 ? 0 : -EACCES;
}

static int receive_listeners(int connection_fd, gyre__listener_set *listeners) {
    fd_message message;
    init_fd_message(&message, listeners, 1 + GYRE__HANDOVER_MAX_SERVER_COUNT);
    ssize_t size = TEMP_FAILURE_RETRY(recvmsg(connection_fd, &message.header, MSG_CMSG_CLOEXEC));
    if (size <= 0) return size ? -errno : -ECONNRESET;
    const struct cmsghdr *cmsg = CMSG_FIRSTHDR(&message.header);
    size_t count = cmsg && cmsg->cmsg_level == SOL_SOCKET && cmsg->cmsg_type == SCM_RIGHTS
                       ? (cmsg->cmsg_len - CMSG_LEN(0)) / sizeof(int)
                       : 0;
    for (size_t i = 0; i < count; i++) {
        int fd = -1;
        memcpy(&fd, CMSG_DATA(cmsg) + i * sizeof fd, sizeof fd);
        /* The padding of the control buffer has space for one extra descriptor. */
        if (i > GYRE__HANDOVER_MAX_SERVER_COUNT) {
            close(fd);
            continue;
        }
        listeners->fds[listeners->count++] = fd;
        listeners->names[i][GYRE_ADDRESS_TEXT_SIZE - 1] = '\0';
    }
    if (message.header.msg_flags & MSG_CTRUNC) return -EMFILE;
    bool is_complete =
        count && (size_t)size == sizeof PROTOCOL_MAGIC + count * sizeof *listeners->names;
    return is_complete && memcmp(message.magic, PROTOCOL_MAGIC, sizeof PROTOCOL_MAGIC) == 0
               ? 0
               : GYRE_EMALFORMED;
}

static int connect_to_old_process(int connection_fd, const gyre_address *address, int64_t timeout) {
    /* Rounded up, since zero means no limit. SO_SNDTIMEO also bounds a connect. */
    int64_t microseconds = timeout / 1000 + 1;
    struct timeval socket_timeout = {microseconds / 1000000, microseconds % 1000000};
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    if (setsockopt(connection_fd, SOL_SOCKET, SO_RCVTIMEO, &socket_timeout,
                   sizeof socket_timeout) ||
        setsockopt(connection_fd, SOL_SOCKET, SO_SNDTIMEO, &socket_timeout,
                   sizeof socket_timeout) ||
        TEMP_FAILURE_RETRY(connect(connection_fd, name, size)))
        return errno == ECONNREFUSED ? -ENOENT : -errno;
    return check_peer_credentials(connection_fd);
}

int gyre__handover_fetch_listeners(const gyre_address *address, int64_t timeout,
                                   gyre__listener_set *listeners) {
    int connection_fd = gyre__os->socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connection_fd < 0) return -errno;
    int error = connect_to_old_process(connection_fd, address, timeout);
    if (!error) error = receive_listeners(connection_fd, listeners);
    if (!error) return connection_fd;
    gyre__listener_set_close(listeners);
    close(connection_fd);
    return error == -EAGAIN ? -ETIMEDOUT : error;
}

static bool send_byte(int connection_fd, char byte) {
    return send(connection_fd, &byte, 1, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

static bool receive_expected_byte(int connection_fd, char byte, int flags) {
    char received_byte = 0;
    return TEMP_FAILURE_RETRY(recv(connection_fd, &received_byte, 1, flags)) == 1 &&
           received_byte == byte;
}

int gyre__handover_send_ready(int connection_fd) {
    return !send_byte(connection_fd, HANDOVER_READY) &&
                   receive_expected_byte(connection_fd, HANDOVER_ABORTED, 0)
               ? -ETIMEDOUT
               : 0;
}

int gyre__handover_send_listeners(int connection_fd, const gyre__listener_set *listeners) {
    int error = check_peer_credentials(connection_fd);
    if (error) return error;
    fd_message message;
    init_fd_message(&message, listeners, listeners->count);
    message.header.msg_controllen = 0;
    gyre__append_cmsg(&message.header, SOL_SOCKET, SCM_RIGHTS, listeners->fds,
                      listeners->count * sizeof *listeners->fds);
    return sendmsg(connection_fd, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

bool gyre__handover_receive_ready(int connection_fd) {
    /* After the shutdown, the new process's send fails, so both processes agree on the outcome. */
    shutdown(connection_fd, SHUT_RD);
    if (receive_expected_byte(connection_fd, HANDOVER_READY, MSG_DONTWAIT)) return true;
    send_byte(connection_fd, HANDOVER_ABORTED);
    return false;
}
