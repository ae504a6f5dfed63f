#include "dns/ares_driver.h"

#include "util/compiler.h"
#include <arpa/nameser.h>
#include <gyre/loop.h>
#include <gyre/services.h>
#include <gyre/watcher.h>
#include <poll.h>
#include <sys/uio.h>
#include <unistd.h>

/* Timeouts are processed on a fixed tick. ares_timeout visits every query, so calling it after each
 * event would take quadratic time. */
static constexpr int64_t TICK_INTERVAL = GYRE_MS(100);
static constexpr int64_t MAX_CONFIGURATION_AGE = GYRE_SECONDS(5);
enum { MAX_LOOKUP_COUNT = 16384 };
/* Above the number of answers that a socket's default receive buffer holds. */
enum { MAX_READS_PER_CALL = 512 };

/* The drivers of one gyre_dns on one loop, oldest first. The list is attached to the loop while it
 * has a driver. Each driver retains the gyre_dns, so the attachment's key cannot be reused. */
typedef struct gyre__ares_driver_list {
    gyre__list drivers;
    size_t lookup_count; /* of all drivers */
} driver_list;

typedef struct gyre__dns_socket {
    struct gyre__dns_socket *next;
    gyre__ares_driver *driver;
    gyre_watcher *watcher;
    int fd;
    unsigned interest;
} dns_socket;

/* These replace c-ares's socket calls, which set close-on-exec too late for a concurrent fork, and
 * can raise SIGPIPE. */

static int open_socket(int family, int type, int protocol, void *driver) {
    int fd = socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, protocol);
    if (fd < 0 && errno != EAFNOSUPPORT) ((gyre__ares_driver *)driver)->system_error = -errno;
    return fd;
}

static int close_socket(int fd, void *) {
    return close(fd);
}

static int connect_socket(int fd, const struct sockaddr *name, socklen_t size, void *) {
    return connect(fd, name, size);
}

static ssize_t receive_from_socket(int fd, void *bytes, size_t size, int flags,
                                   struct sockaddr *from, socklen_t *from_size, void *driver) {
    ssize_t result = recvfrom(fd, bytes, size, flags, from, from_size);
    /* `from` is set only for UDP. The low bits of the header's fourth byte are the RCODE. */
    int response_code = from && result >= NS_HFIXEDSZ ? ((uint8_t *)bytes)[3] & 0xf : ns_r_noerror;
    ((gyre__ares_driver *)driver)->has_received_refusal =
        response_code == ns_r_refused || response_code == ns_r_notimpl;
    return result;
}

static ssize_t send_iov(int fd, const struct iovec *iov, int count, void *) {
    struct msghdr message = {.msg_iov = (struct iovec *)iov, .msg_iovlen = (size_t)count};
    return sendmsg(fd, &message, MSG_NOSIGNAL);
}

void gyre__ares_driver_cancel_if_failed(gyre__ares_driver *driver) {
    if (driver->has_io_failed) ares_cancel(driver->channel);
    driver->has_io_failed = false;
    driver->has_received_refusal = false;
    driver->system_error = 0;
}

static void record_io_failure(gyre__ares_driver *driver, int error) {
    driver->system_error = error;
    driver->has_io_failed = true;
}

static void process_socket(ares_channel channel, int fd, bool is_readable, bool is_writable) {
#if ARES_VERSION >= 0x012200
    ares_fd_events_t event = {fd, (is_readable ? ARES_FD_EVENT_READ : 0U) |
                                      (is_writable ? ARES_FD_EVENT_WRITE : 0U)};
    ares_process_fds(channel, &event, 1, ARES_PROCESS_FLAG_SKIP_NON_FD);
#else
    ares_process_fd(channel, is_readable ? fd : ARES_SOCKET_BAD,
                    is_writable ? fd : ARES_SOCKET_BAD);
#endif
}

/* Returns false if no socket is ready. c-ares may close any socket, so each call restarts the scan.
 */
static bool process_next_socket(gyre__ares_driver *driver) {
    for (const dns_socket *entry = driver->sockets; entry; entry = entry->next) {
        struct pollfd request = {
            .fd = entry->fd, .events = entry->interest & GYRE_WRITABLE ? POLLIN | POLLOUT : POLLIN};
        if (poll(&request, 1, 0) <= 0) continue;
        process_socket(driver->channel, request.fd, request.revents & ~POLLOUT,
                       request.revents & POLLOUT);
        return true;
    }
    return false;
}

/* One call of c-ares may read a single datagram, or only the length of a TCP answer. */
static void process_ready_sockets(gyre__ares_driver *driver) {
    driver->is_reading = true;
    for (int i = 0; i < MAX_READS_PER_CALL && process_next_socket(driver); i++)
        gyre__ares_driver_cancel_if_failed(driver);
    driver->is_reading = false;
}

static void on_ready(void *arg, int status, unsigned) {
    gyre__ares_driver *driver = arg;
    if (status)
        record_io_failure(driver, status);
    else
        process_ready_sockets(driver);
    gyre__ares_driver_cancel_if_failed(driver);
}

static int watch_socket(gyre__ares_driver *driver, int fd, unsigned interest, dns_socket **link) {
    dns_socket *entry = gyre_buffer_pool_allocate(gyre_loop_buffers(driver->loop), sizeof *entry);
    if (!entry) return -ENOMEM;
    *entry = (dns_socket){.driver = driver, .fd = fd};
    *link = entry;
    return gyre_watcher_new(driver->loop, fd, interest, on_ready, driver, &entry->watcher);
}

static void unwatch_socket(dns_socket **link) {
    dns_socket *removed = *link;
    *link = removed->next;
    gyre_watcher_free(removed->watcher);
    gyre_buffer_pool_free(gyre_loop_buffers(removed->driver->loop), removed, sizeof *removed);
}

/* c-ares reports an empty interest just before it closes a socket. */
static void on_socket_state(void *arg, int fd, int readable, int writable) {
    gyre__ares_driver *driver = arg;
    unsigned interest = (readable ? GYRE_READABLE : 0U) | (writable ? GYRE_WRITABLE : 0U);
    dns_socket **link = &driver->sockets;
    while (*link && (*link)->fd != fd) link = &(*link)->next;
    int error = 0;
    if (interest)
        error = *link ? gyre_watcher_set_interest((*link)->watcher, interest)
                      : watch_socket(driver, fd, interest, link);
    if (*link) (*link)->interest = interest;
    if (*link && (error || !interest)) unwatch_socket(link);
    if (error) record_io_failure(driver, error);
}

/* ares_library_init is not thread-safe, and c-ares needs it only on Windows and Android. */
static int open_channel(ares_channel *channel, struct ares_options *options, int mask,
                        const char *servers) {
#ifdef ARES_OPT_QUERY_CACHE
    /* From 1.31 on, c-ares caches answers unless it is given this lifetime of zero. */
    if (options) mask |= ARES_OPT_QUERY_CACHE;
#endif
    int status = ares_init_options(channel, options, mask);
    if (status) return status == ARES_ENOMEM ? -ENOMEM : GYRE_EDNS;
    if (*servers) status = ares_set_servers_ports_csv(*channel, servers);
    if (!status) return 0;
    ares_destroy(*channel);
    return status == ARES_ENOMEM ? -ENOMEM : GYRE_EADDRESS;
}

int gyre__dns_validate_servers(const char *servers) {
    ares_channel channel = nullptr;
    int error = *servers ? open_channel(&channel, nullptr, 0, servers) : GYRE_EADDRESS;
    if (!error) ares_destroy(channel);
    return error;
}

/* Not `dns` itself, which the application may use as the key of its own attachment. */
static const void *get_attachment_key(const gyre_dns *dns) {
    return dns->servers;
}

static int create_driver_list(gyre_dns *dns, gyre_loop *loop, driver_list **list) {
    driver_list *new_list = gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *new_list);
    if (!new_list) return -ENOMEM;
    new_list->lookup_count = 0;
    gyre__list_init(&new_list->drivers);
    int error = gyre_loop_add_attachment(loop, get_attachment_key(dns), new_list, nullptr);
    if (error)
        gyre_buffer_pool_free(gyre_loop_buffers(loop), new_list, sizeof *new_list);
    else
        *list = new_list;
    return error;
}

static void free_driver_list_if_empty(gyre_dns *dns, gyre_loop *loop, driver_list *list) {
    if (!gyre__list_is_empty(&list->drivers)) return;
    gyre_loop_remove_attachment(loop, get_attachment_key(dns));
    gyre_buffer_pool_free(gyre_loop_buffers(loop), list, sizeof *list);
}

static void free_driver(gyre__ares_driver *driver) {
    gyre__dns_search_list_free(&driver->search_list);
    gyre__dns_hosts_file_free(&driver->hosts_file);
    gyre_buffer_pool_free(gyre_loop_buffers(driver->loop), driver, sizeof *driver);
}

static void destroy_driver(gyre__ares_driver *driver) {
    gyre_dns *dns = driver->dns;
    gyre__list_remove(&driver->link);
    free_driver_list_if_empty(dns, driver->loop, driver->list);
    gyre_timer_stop(&driver->tick_timer);
    ares_destroy(driver->channel);
    free_driver(driver);
    gyre__dns_release(dns);
}

static void on_tick(void *arg, int status) {
    gyre__ares_driver *driver = arg;
    driver->is_ticking = !status;
    driver->rank_cache.count = 0;
    if (!driver->lookup_count) {
        destroy_driver(driver);
    } else if (!status) { /* After a cancellation, each lookup's deadline ends that lookup. */
        /* After a stall, queries whose answers are waiting must not time out. */
        process_ready_sockets(driver);
        ares_process_fd(driver->channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
        gyre__ares_driver_cancel_if_failed(driver);
    }
}

static int start_driver(gyre__ares_driver *driver) {
    static const struct ares_socket_functions functions = {
        open_socket, close_socket, connect_socket, receive_from_socket, send_iov};
    struct ares_options options = {
        .timeout = 1 + (int)(gyre__dns_get_query_timeout(driver->dns) / GYRE_MS(1)),
        .tries = GYRE__DNS_ROUND_COUNT,
        .lookups =
            (char[]){"f"}, /* Only local names reach ares_getaddrinfo, which must send no query. */
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = driver};
    int error = open_channel(&driver->channel, &options,
                             ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                                 ARES_OPT_SOCK_STATE_CB,
                             driver->dns->servers);
    if (error) return error;
    ares_set_socket_functions(driver->channel, &functions, driver);
    gyre_timer_init(&driver->tick_timer, driver->loop, on_tick, driver);
    error = gyre_timer_start_fixed_delay(&driver->tick_timer, TICK_INTERVAL, TICK_INTERVAL);
    if (error) ares_destroy(driver->channel);
    return error;
}

static int create_driver(gyre_dns *dns, gyre_loop *loop, driver_list *list,
                         gyre__ares_driver **driver) {
    gyre__ares_driver *new_driver =
        gyre_buffer_pool_allocate(gyre_loop_buffers(loop), sizeof *new_driver);
    if (!new_driver) return -ENOMEM;
    *new_driver = (gyre__ares_driver){.list = list,
                                      .dns = dns,
                                      .loop = loop,
                                      .creation_time = gyre_loop_now(loop),
                                      .is_ticking = true};
    int error = gyre__dns_search_list_load(&new_driver->search_list, "/etc/resolv.conf");
    if (!error) error = start_driver(new_driver);
    if (error) {
        free_driver(new_driver);
        return error;
    }
    gyre__dns_retain(dns);
    gyre__list_append(&list->drivers, &new_driver->link);
    *driver = new_driver;
    return 0;
}

/* Returns the newest driver if its configuration is recent enough for new lookups, or null. */
static gyre__ares_driver *find_current_driver(const driver_list *list, const gyre_loop *loop) {
    if (gyre__list_is_empty(&list->drivers)) return nullptr;
    gyre__ares_driver *newest = GYRE__CONTAINER(list->drivers.prev, gyre__ares_driver, link);
    return gyre_loop_now(loop) - newest->creation_time < MAX_CONFIGURATION_AGE ? newest : nullptr;
}

int gyre__ares_driver_acquire(gyre_dns *dns, gyre_loop *loop, gyre__ares_driver **driver) {
    driver_list *list = gyre_loop_get_attachment(loop, get_attachment_key(dns));
    int error = list ? 0 : create_driver_list(dns, loop, &list);
    if (error) return error;
    if (list->lookup_count >= MAX_LOOKUP_COUNT) return GYRE_EQUEUEFULL;
    gyre__ares_driver *current = find_current_driver(list, loop);
    if (!current) error = create_driver(dns, loop, list, &current);
    if (!error && !current->lookup_count)
        error = gyre_hold_new(loop, nullptr, nullptr, &current->hold);
    if (error) {
        free_driver_list_if_empty(dns, loop, list);
        return error;
    }
    list->lookup_count++;
    current->lookup_count++;
    *driver = current;
    return 0;
}

void gyre__ares_driver_release(gyre__ares_driver *driver) {
    driver->list->lookup_count--;
    if (--driver->lookup_count) return;
    gyre_hold *hold = driver->hold;
    if (driver->request_count || !driver->is_ticking) destroy_driver(driver);
    gyre_hold_free(hold);
}
