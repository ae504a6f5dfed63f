#include "transport/socket/socket.h"

#include "base/clock.h"
#include "base/os.h"
#include "executor/loop/thread.h"
#include "transport/socket/address.h"
#include "transport/socket/socket_file.h"
#include "util/math.h"
#include "util/validator.h"
#include <fcntl.h>
#include <gyre/services.h>
#include <gyre/socket.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

enum { MAX_KEEPALIVE_SECONDS = 32767, MAX_KEEPALIVE_PROBE_COUNT = 127 };

int gyre__socket_set_option(int fd, int level, int name, int value) {
    return gyre__os->setsockopt(fd, level, name, &value, sizeof value) ? -errno : 0;
}

int gyre__socket_get_option(int fd, int level, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    return gyre__os->getsockopt(fd, level, name, &value, &size) ? -errno : value;
}

static int set_tcp_duration(int fd, int name, int64_t duration) {
    int seconds = (int)GYRE__MIN((duration - 1) / GYRE_SECONDS(1) + 1, MAX_KEEPALIVE_SECONDS);
    return gyre__socket_set_option(fd, IPPROTO_TCP, name, seconds);
}

static int enable_keepalive(int fd, int64_t idle_time) {
    int error = set_tcp_duration(fd, TCP_KEEPIDLE, idle_time);
    return error ? error : gyre__socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

int gyre_channel_set_keepalive(gyre_channel *channel, int64_t idle_time, int64_t interval,
                               int probe_count) {
    int fd = gyre_channel_fd(channel);
    if (fd < 0) return fd;
    gyre__validator validator = {.function = __func__};
    if (idle_time != GYRE_OFF)
        gyre__validate_range(&validator, "idle_time", idle_time, 1, INT64_MAX, " or GYRE_OFF");
    gyre__validate_range(&validator, "interval", interval, 0, INT64_MAX, "");
    gyre__validate_range(&validator, "probe_count", probe_count, 0, MAX_KEEPALIVE_PROBE_COUNT, "");
    int error = gyre__validator_report(&validator, gyre_channel_loop(channel));
    if (!error && interval) error = set_tcp_duration(fd, TCP_KEEPINTVL, interval);
    if (!error && probe_count)
        error = gyre__socket_set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, probe_count);
    if (error) return error;
    return idle_time == GYRE_OFF ? gyre__socket_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 0)
                                 : enable_keepalive(fd, idle_time);
}

static int set_tcp_options(int fd, const gyre_channel_options *options) {
    int error = gyre__socket_set_option(fd, IPPROTO_TCP, TCP_NODELAY, !options->nagle);
    return error || options->keepalive <= 0 ? error : enable_keepalive(fd, options->keepalive);
}

static int call_prepare_socket(int fd, const gyre_channel_options *options) {
    int result = options->prepare_socket ? options->prepare_socket(fd, options->arg) : 0;
    if (result <= 0) return result;
    if (gyre__current_loop)
        return gyre_loop_check_result(gyre__current_loop, "prepare_socket", result);
    gyre_log((gyre_logger){}, "prepare_socket", GYRE_LOG_ERROR,
             "returned %d; expected 0 or a negative error code", result);
    return -EINVAL;
}

static int set_options(int fd, int family, int type, const gyre_channel_options *options) {
    bool is_tcp = type == SOCK_STREAM && (family == AF_INET || family == AF_INET6);
    int error = is_tcp ? set_tcp_options(fd, options) : 0;
    if (!error && options->send_buffer)
        error = gyre__socket_set_option(fd, SOL_SOCKET, SO_SNDBUF, options->send_buffer);
    if (!error && options->receive_buffer)
        error = gyre__socket_set_option(fd, SOL_SOCKET, SO_RCVBUF, options->receive_buffer);
    return error ? error : call_prepare_socket(fd, options);
}

int gyre__socket_open(int family, int type, const gyre_channel_options *options) {
    int fd = gyre__os->socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) return -errno;
    int error = set_options(fd, family, type, options);
    if (error) gyre__os->close(fd);
    return error ? error : fd;
}

void gyre__socket_reset(int fd) {
    const struct linger no_linger = {.l_onoff = 1};
    gyre__os->setsockopt(fd, SOL_SOCKET, SO_LINGER, &no_linger, sizeof no_linger);
    gyre__os->close(fd);
}

int gyre__socket_adopt(int fd, int type, const gyre_channel_options *options) {
    int actual_type = gyre__socket_get_option(fd, SOL_SOCKET, SO_TYPE);
    if (actual_type != type) return actual_type < 0 ? actual_type : -EPROTOTYPE;
    if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) || fcntl(fd, F_SETFD, FD_CLOEXEC))
        return -errno;
    return set_options(fd, gyre__socket_get_option(fd, SOL_SOCKET, SO_DOMAIN), type, options);
}

/* Unlike getpeername, SO_PEERNAME works after a reset. It fails if `*size` exceeds the size of the
 * address. */
static int get_peer_name_after_reset(int fd, struct sockaddr_storage *name, socklen_t *size) {
    *size = gyre__socket_get_option(fd, SOL_SOCKET, SO_DOMAIN) == AF_INET6
                ? sizeof(struct sockaddr_in6)
                : sizeof(struct sockaddr_in);
    return gyre__os->getsockopt(fd, SOL_SOCKET, SO_PEERNAME, name, size);
}

int gyre__socket_get_address(int fd, bool is_peer, gyre_address *address) {
    struct sockaddr_storage name;
    socklen_t size = sizeof name;
    int result = is_peer ? gyre__os->getpeername(fd, (struct sockaddr *)&name, &size)
                         : gyre__os->getsockname(fd, (struct sockaddr *)&name, &size);
    if (result && errno == ENOTCONN) result = get_peer_name_after_reset(fd, &name, &size);
    return result ? -errno : gyre_address_from_sockaddr(address, (struct sockaddr *)&name, size);
}

int gyre__parse_address_option(gyre_loop *loop, const char *function, const char *option_name,
                               const char *text, gyre_address *address) {
    const char *reason = nullptr;
    int error = gyre_address_parse(address, text, &reason);
    if (error)
        gyre_loop_log(loop, GYRE_LOG_ERROR, "%s: %s is \"%.260s\": %s", function, option_name,
                      text ? text : "", reason);
    return error;
}

static int resolve_host_name(const gyre_address *name, int type, gyre_address *address) {
    char host[GYRE_ADDRESS_TEXT_SIZE];
    struct addrinfo *results = nullptr;
    int status = getaddrinfo(gyre_address_host(name, host), nullptr,
                             &(struct addrinfo){.ai_socktype = type}, &results);
    if (status == EAI_MEMORY) return -ENOMEM;
    if (status || !results)
        return status == EAI_NONAME || status == EAI_NODATA ? GYRE_EHOSTNOTFOUND : GYRE_EDNS;
    /* "localhost" lists ::1 first, but more clients try only 127.0.0.1. */
    const struct addrinfo *selected = results;
    while (selected && selected->ai_family != AF_INET) selected = selected->ai_next;
    if (!selected) selected = results;
    int error = gyre_address_from_sockaddr(address, selected->ai_addr, selected->ai_addrlen);
    freeaddrinfo(results);
    gyre_address_set_port(address, gyre_address_port(name));
    return error;
}

static int bind_socket(int fd, const struct sockaddr *name, socklen_t size) {
    if (gyre__os->bind(fd, name, size) == 0) return 0;
    /* A simulated socket has no file. */
    bool may_be_stale =
        errno == EADDRINUSE && name->sa_family == AF_UNIX && gyre__os == &gyre__linux;
    return may_be_stale ? gyre__socket_file_replace(fd, name, size) : -errno;
}

static int set_bind_options(int fd, int family, gyre__bind_options options) {
    int error = 0;
    /* On TCP, SO_REUSEADDR only allows a restart during TIME_WAIT. On UDP it lets other sockets
     * share the port. */
    if (family != AF_UNIX && (options.type == SOCK_STREAM || options.reuse_address))
        error = gyre__socket_set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (!error && options.reuse_port)
        error = gyre__socket_set_option(fd, SOL_SOCKET, SO_REUSEPORT, 1);
    if (!error && family == AF_INET6)
        error = gyre__socket_set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, options.ipv6_only);
    /* bind creates the file with the mode of the socket's inode, less the umask. So the file never
     * has a wider mode than `file_mode`. */
    if (!error && options.file_mode && fchmod(fd, options.file_mode)) error = -errno;
    return error;
}

static int open_bound_socket(const gyre_address *address, gyre__bind_options bind_options,
                             const gyre_channel_options *options) {
    socklen_t size = 0;
    const struct sockaddr *name = gyre_address_sockaddr(address, &size);
    /* `prepare_socket` is called last, so that it can override the options that are set here. */
    gyre_channel_options options_without_callback = *options;
    options_without_callback.prepare_socket = nullptr;
    int fd = gyre__socket_open(name->sa_family, bind_options.type, &options_without_callback);
    if (fd < 0) return fd;
    int error = set_bind_options(fd, name->sa_family, bind_options);
    if (!error) error = call_prepare_socket(fd, options);
    if (!error) error = bind_socket(fd, name, size);
    if (error) gyre__os->close(fd);
    return error ? error : fd;
}

static int open_wildcard_socket(int family, uint16_t port, gyre__bind_options bind_options,
                                const gyre_channel_options *options) {
    gyre_address address = gyre__address_make_wildcard(family, port);
    return open_bound_socket(&address, bind_options, options);
}

int gyre__socket_bind(const gyre_address *address, gyre__bind_options bind_options,
                      const gyre_channel_options *options) {
    gyre_address resolved_address = *address;
    if (gyre_address_get_kind(address) == GYRE_ADDRESS_ANY) {
        uint16_t port = gyre_address_port(address);
        int fd = open_wildcard_socket(AF_INET6, port, bind_options, options);
        return fd == -EAFNOSUPPORT && !bind_options.ipv6_only
                   ? open_wildcard_socket(AF_INET, port, bind_options, options)
                   : fd;
    }
    int error = gyre_address_get_kind(address) == GYRE_ADDRESS_NAME
                    ? resolve_host_name(address, bind_options.type, &resolved_address)
                    : 0;
    return error ? error : open_bound_socket(&resolved_address, bind_options, options);
}
