#include "support/network_namespace.h"

#include "support/test.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static void configure_interface(const char *name, unsigned long command, struct ifreq request) {
    int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    (void)snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    assert_ok(ioctl(fd, command, &request));
    close(fd);
}

static void set_interface_address(const char *name, unsigned long command, const char *address) {
    struct ifreq request = {};
    struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address)};
    memcpy(&request.ifr_addr, &ipv4, sizeof ipv4);
    configure_interface(name, command, request);
}

bool enter_network_namespace() {
    if (unshare(CLONE_NEWNET) && unshare(CLONE_NEWUSER | CLONE_NEWNET)) return false;
    configure_interface("lo", SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
    return true;
}

/* The kernel assigns the link-local address asynchronously. A UDP connect sends nothing, and fails
 * without a source address. */
static bool has_ipv6_address(const char *name) {
    struct sockaddr_in6 all_nodes = {.sin6_family = AF_INET6,
                                     .sin6_addr.s6_addr = {0xff, 0x02, [15] = 1},
                                     .sin6_scope_id = if_nametoindex(name)};
    int fd = socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool is_connected = connect(fd, (struct sockaddr *)&all_nodes, sizeof all_nodes) == 0;
    close(fd);
    return is_connected;
}

int create_tun_interface(const char *name, const char *address) {
    int fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return -1;
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    (void)snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    assert_ok(ioctl(fd, TUNSETIFF, &request));
    set_interface_address(name, SIOCSIFADDR, address);
    set_interface_address(name, SIOCSIFNETMASK, "255.255.255.0");
    configure_interface(name, SIOCSIFFLAGS,
                        (struct ifreq){.ifr_flags = IFF_UP | IFF_MULTICAST | IFF_NOARP});
    wait_until(has_ipv6_address(name));
    return fd;
}

void set_interface_mtu(const char *name, int mtu) {
    configure_interface(name, SIOCSIFMTU, (struct ifreq){.ifr_mtu = mtu});
}
