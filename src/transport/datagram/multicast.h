/* Multicast on UDP sockets. */
#pragma once

#include <gyre/udp.h>

/* Applies gyre_udp_options.multicast_interface to `fd`, a socket of `family`. Any thread. */
[[nodiscard]] int gyre__multicast_set_interface(gyre_loop *loop, const char *function, int fd,
                                                int family, const char *interface);
