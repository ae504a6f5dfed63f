#include "transport/unix/unix_socket.h"

#include "base/os.h"
#include "transport/socket/socket.h"

int gyre__unix_get_fd(gyre_channel *channel) {
    int fd = gyre_channel_fd(channel);
    if (fd < 0) return fd;
    if (gyre__os != &gyre__linux) return -ENOTSUP;
    int family = gyre__socket_get_option(fd, SOL_SOCKET, SO_DOMAIN);
    if (family < 0) return family;
    return family == AF_UNIX ? fd : -EAFNOSUPPORT;
}

int gyre_channel_get_peer_credentials(gyre_channel *channel, gyre_peer_credentials *credentials) {
    int fd = gyre__unix_get_fd(channel);
    if (fd < 0) return fd;
    struct ucred peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer})) return -errno;
    /* The call also succeeds on a socket that has no credentials. */
    if (peer.uid == (uid_t)-1) return -ENOTCONN;
    *credentials = (gyre_peer_credentials){peer.pid, peer.uid, peer.gid};
    return 0;
}
