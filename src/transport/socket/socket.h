/* Creating, configuring and binding sockets. Any thread. */
#pragma once

#include <gyre/channel.h>
#include <string.h>
#include <sys/socket.h>

/* Returns a non-blocking, close-on-exec socket with `options` applied, or an error. */
[[nodiscard]] int gyre__socket_open(int family, int type, const gyre_channel_options *options);

typedef struct {
    int type;
    bool reuse_port, reuse_address, ipv6_only;
    unsigned file_mode; /* unless 0, the mode of a Unix socket's file before the umask applies */
} gyre__bind_options;

/* As gyre__socket_open, and binds the socket. Blocks to resolve `address` if it is a host name. */
[[nodiscard]] int gyre__socket_bind(const gyre_address *address, gyre__bind_options bind_options,
                                    const gyre_channel_options *options);

/* Checks that the user's `fd` is a socket of `type`, and configures it as gyre__socket_open does.
 * Does not close `fd` on failure. */
[[nodiscard]] int gyre__socket_adopt(int fd, int type, const gyre_channel_options *options);

/* Closes `fd` with a reset, so that the peer does not mistake a failed stream for a complete one.
 */
void gyre__socket_reset(int fd);

/* Returns the option's value, or an error. */
int gyre__socket_get_option(int fd, int level, int name);

int gyre__socket_set_option(int fd, int level, int name, int value);
int gyre__socket_get_address(int fd, bool is_peer, gyre_address *address);

/* Parses `text`, which is the option `option_name` of the public `function`, and logs any error. */
[[nodiscard]] int gyre__parse_address_option(gyre_loop *loop, const char *function,
                                             const char *option_name, const char *text,
                                             gyre_address *address);

/* Appends a control message to the first `msg_controllen` bytes of `msg_control`, which must have
 * CMSG_SPACE(size) more. */
static inline void gyre__append_cmsg(struct msghdr *header, int level, int type, const void *data,
                                     size_t size) {
    struct cmsghdr *cmsg =
        memset((char *)header->msg_control + header->msg_controllen, 0, CMSG_SPACE(size));
    header->msg_controllen += CMSG_SPACE(size);
    *cmsg = (struct cmsghdr){.cmsg_len = CMSG_LEN(size), .cmsg_level = level, .cmsg_type = type};
    memcpy(CMSG_DATA(cmsg), data, size);
}
