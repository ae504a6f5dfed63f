/* A private network namespace, so that a test's multicast and broadcast traffic stays inside it. */
#pragma once

/* Moves the calling thread to a new network namespace whose loopback interface is up. Returns false
 * if the system does not allow that. */
bool enter_network_namespace();

/* Creates a TUN interface that is up, and has the IPv4 `address` in a /24 network and a link-local
 * IPv6 address. Returns its non-blocking descriptor, which yields the IP packets sent on it, or -1
 * if TUN is unavailable. Closing the descriptor removes the interface. */
int create_tun_interface(const char *name, const char *address);

void set_interface_mtu(const char *name, int mtu);
